"""Parse a reachability property in Storm's PCTL syntax, and evaluate its state formulas."""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

from clew.envs.property_file import PropertyFile, is_property_selector
from clew.errors import InputError

_SYNTAX_HINT: Final = (
    'Write Pmax=? [F "goal"], Pmax=? ["safe" U "goal"] or R{"name"}min=? [F "goal"], with min or max.'
)
_PROPERTY_PATTERN: Final = re.compile(
    r"""
    ("[^"]*"\s*:)? \s*                                # An optional name.
    (?P<operator>[A-Za-z]+?) \s*
    (\{\s*(?P<reward_before>"[^"]*"|[0-9]+)\s*\})? \s*  # R{"name"}min or R{2}min
    (?P<direction>min|max)? \s*
    (\{\s*(?P<reward_after>"[^"]*"|[0-9]+)\s*\})? \s*   # Rmin{"name"}
    (?P<query>[<>=][^[]*)
    \[(?P<path_formula>.*)\]
    """,
    re.VERBOSE | re.DOTALL,
)
_CONSTANT: Final = re.compile(r"const\s+(?:(?:int|double|bool)\s+)?(\w+)\s*(=.*)?")
_MACRO: Final = re.compile(r'(?:label\s*("[^"]+")|formula\s+(\w+))\s*=(.*)')
_MAX_PROPERTY_LENGTH: Final = 900  # Characters. It also bounds the recursion depth of `evaluate_formula`.


class Property(NamedTuple):
    """The probability of the path formula `safe U goal`, or the expected reward until `goal`."""

    text: str
    has_rewards: bool  # True for the operator R, and false for P.
    reward: str | int | None  # A reward model's name or its number from 1, or None for the default.
    has_direction: bool  # Whether it says min or max, which only a model with no choices can do without.
    is_minimized: bool
    safe_formula: str  # A state formula. `F goal` is parsed as `true U goal`.
    goal_formula: str  # A state formula.
    constants: dict[str, str]  # The declaration of each constant that precedes the property, by name.

    @classmethod
    def parse(cls, text: str) -> Property:
        """Parse one property and the declarations before it, whose labels and formulas are expanded.

        Raise InputError if `text` is malformed, or uses a bound or an unsupported operator.
        """
        if is_property_selector(text):
            raise InputError(
                f"--property {text}: there is no such file. To select from a file by name or number, pass "
                f"--property FILE:{text}, or put it beside a PRISM or DRN model, with the suffix .props."
            )
        file = PropertyFile.parse(text)
        if len(file.properties) != 1:
            raise InputError(
                f"There are {len(file.properties)} properties: {file.format_choices()}. Select one by name "
                "or number, as in --property 1 for the .props file beside the model, or --property FILE:1."
            )
        [statement] = file.properties
        match = _PROPERTY_PATTERN.fullmatch(statement) if len(statement) <= _MAX_PROPERTY_LENGTH else None
        if not match:
            raise InputError(f"Cannot read the property {statement[:200]!r}. {_SYNTAX_HINT}")
        if match["operator"] not in ("P", "R"):
            raise InputError(f"Unknown operator {match['operator']!r} in the property. {_SYNTAX_HINT}")
        if "".join(match["query"].split()) != "=?":
            raise InputError(
                f"The property has a bound, where clew needs =?. {_SYNTAX_HINT} See also --risk."
            )
        has_rewards = match["operator"] == "R"
        reward = match["reward_before"] or match["reward_after"] or ""
        if reward and not has_rewards:
            raise InputError(f"The operator P takes no reward name, but got {reward}. {_SYNTAX_HINT}")
        safe, goal = _parse_path_formula(match["path_formula"].strip())
        if has_rewards and safe != "true":
            raise InputError(f"The operator R needs F, and takes no U. {_SYNTAX_HINT}")
        return cls(
            text=text,
            has_rewards=has_rewards,
            reward=int(reward) if reward.isdigit() else reward.strip('"') or None,
            has_direction=bool(match["direction"]),
            # With no direction, R is minimized, so that it is +∞ if the goal may be missed, as in Storm.
            is_minimized=match["direction"] == "min" if match["direction"] else has_rewards,
            safe_formula=_expand_macros(safe, file.declarations),
            goal_formula=_expand_macros(goal, file.declarations),
            constants={
                constant[1]: constant[0]
                for constant in map(_CONSTANT.fullmatch, file.declarations)
                if constant
            },
        )

    def validate_direction(self, has_choices: bool) -> None:
        """Raise InputError if the model `has_choices`, and the property says neither min nor max."""
        if has_choices and not self.has_direction:
            raise InputError(f"The model has choices, so the property must say min or max. {_SYNTAX_HINT}")

    def list_atoms(self) -> list[str]:
        """Return the distinct quoted labels, and expressions over variables, in the state formulas."""
        atoms: dict[str, int] = {}
        for formula in (self.safe_formula, self.goal_formula):
            evaluate_formula(formula, lambda atom: atoms.setdefault(atom, 0))
        return [atom for atom in atoms if atom not in ("true", "false")]

    def select_constants(self, names: Sequence[str]) -> list[str]:
        """Return the declarations of the constants that are in `names`, or that the formulas depend on."""
        text = " ".join([*names, self.safe_formula, self.goal_formula])
        declarations = []
        for name, declaration in reversed(self.constants.items()):
            if re.search(_make_identifier_pattern(name), text):
                declarations.append(declaration)
                text += f" {declaration}"
        return declarations[::-1]


def evaluate_formula(formula: str, evaluate_atom: Callable[[str], Any]) -> Any:
    """Evaluate a state formula by recursive descent.

    Args:
        formula: Atoms joined by `=>`, `<=>`, `|`, `&` and `!`, in increasing order of precedence.
        evaluate_atom: Evaluates a quoted label, or a subformula that contains no label, such as `true`.
            Its results must support `~`, `&` and `|`.
    """
    formula = formula.strip()
    if re.fullmatch(r'"[^"]+"|[^"]+', formula):
        return evaluate_atom(formula)
    if len(_split_at_top_level(formula, r"\?")) > 1:
        raise InputError(f"Cannot read {formula!r} in the property. Put each `a ? b : c` in parentheses.")
    for pattern, combine in _BINARY_OPERATORS.items():
        operands = _split_at_top_level(formula, pattern)
        if len(operands) > 2 and combine is _evaluate_implication:
            raise InputError(f"{formula!r} in the property is ambiguous. Group its `=>` with parentheses.")
        if len(operands) > 1:
            return functools.reduce(
                combine, (evaluate_formula(operand, evaluate_atom) for operand in operands)
            )
    if formula.startswith("!"):
        return ~evaluate_formula(formula[1:], evaluate_atom)
    if formula.startswith("(") and formula.endswith(")"):
        return evaluate_formula(formula[1:-1], evaluate_atom)
    raise InputError(f"Cannot read {formula!r} in the property. Labels are quoted, and joined by !, & and |.")


def _evaluate_implication(premise: Any, conclusion: Any) -> Any:
    return ~premise | conclusion


def _evaluate_equivalence(left: Any, right: Any) -> Any:
    return (left & right) | (~left & ~right)


_BINARY_OPERATORS: Final[dict[str, Callable[[Any, Any], Any]]] = {
    "(?<!<)=>": _evaluate_implication,
    "<=>": _evaluate_equivalence,
    r"\|": operator.or_,
    "&": operator.and_,
}


def _expand_macros(formula: str, declarations: Sequence[str]) -> str:
    """Substitute the `label` and `formula` declarations. Each may refer to those before it."""
    for declaration in reversed(declarations):
        if macro := _MACRO.fullmatch(declaration):
            label, name, definition = macro.groups()
            pattern = re.escape(label) if label else _make_identifier_pattern(name)
            formula = f"({definition.strip()})".join(re.split(pattern, formula))
        elif not _CONSTANT.fullmatch(declaration):
            raise InputError(f"Cannot read the declaration {declaration[:200]!r} before the property.")
        if len(formula) > _MAX_PROPERTY_LENGTH:
            raise InputError(
                f"With its labels expanded, the property has over {_MAX_PROPERTY_LENGTH} characters."
            )
    return formula


def _make_identifier_pattern(name: str) -> str:
    return rf'(?<![\w"]){name}(?![\w"])'


def _parse_path_formula(formula: str) -> tuple[str, str]:
    """Return the state formulas (safe, goal) of `safe U goal` or `F goal`."""
    operands = _split_at_top_level(formula, r"\bU\b")
    while len(operands) == 1 and formula.startswith("(") and formula.endswith(")"):
        formula = formula[1:-1].strip()
        operands = _split_at_top_level(formula, r"\bU\b")
    if re.match(r"F\b", formula):
        operands = ["true", formula.removeprefix("F")] if len(operands) == 1 else []
    has_nested_temporal_operator = any(re.match(r"\s*[FGX]\b\s*[\"(!]", operand) for operand in operands)
    if len(operands) != 2 or has_nested_temporal_operator:
        raise InputError(f"Unknown operator in [{formula}]. clew solves F and U. {_SYNTAX_HINT}")
    safe, goal = operands
    if re.match(r"\s*[<>=[{^]", goal):
        raise InputError(f"The property has a step bound, but is solved with no limit. {_SYNTAX_HINT}")
    return safe.strip(), goal.strip()


def _split_at_top_level(text: str, operator_pattern: str) -> list[str]:
    """Split `text` at each match of `operator_pattern` that is outside quotes and parentheses."""
    operands = []
    depth = 0
    operand_start = 0
    for token in re.finditer(rf'"[^"]*"|[()]|(?P<operator>{operator_pattern})', text):
        if token[0] == "(":
            depth += 1
        elif token[0] == ")":
            depth -= 1
        elif token["operator"] and depth == 0:
            operands.append(text[operand_start : token.start()])
            operand_start = token.end()
    return [*operands, text[operand_start:]]
