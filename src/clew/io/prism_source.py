"""Read the declarations of a PRISM file that Storm does not expose, and rewrite the file for Storm's parser.

Storm's grammar is stricter than PRISM's about the order of declarations. Each rewrite preserves line numbers,
so that Storm's errors refer to the user's file.
"""

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Final, NamedTuple

from clew.errors import InputError
from clew.files import read_text

# In the rewritten file, each observable is a formula, and its name has this prefix.
OBSERVABLE_PREFIX: Final = "clew_observable_"
UNNAMED_REWARD_PREFIX: Final = "clew_reward_"  # In the rewritten file, it precedes the structure's number.

_COMMENT: Final = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_MODEL_TYPE: Final = re.compile(
    r'(?<![\w"])(dtmc|ctmc|mdp|pomdp|pta|popta|smg|probabilistic|nondeterministic|stochastic)(?![\w"])'
    r"|\A\s*(ma|ctmdp|lts|csg)\b"
)
_MODEL_TYPE_SYNONYMS: Final = {"probabilistic": "dtmc", "nondeterministic": "mdp", "stochastic": "ctmc"}
_SUPPORTED_MODEL_TYPES: Final = ("pomdp", "mdp", "dtmc")
_OBSERVABLES_BLOCK: Final = re.compile(r"\bobservables\b([\w\s,]*?)\bendobservables\b")
_OBSERVABLE: Final = re.compile(r'\bobservable\s*"(\w+)"\s*=')
_DEFINITION: Final = re.compile(r'(?<![\w"])(?:const|formula|observable|label)(?=[\s"])[^;]*;')
_REWARD_HEADER: Final = re.compile(r'(?<![\w"])rewards(?!\w)(?:\s*"(\w+)"|(?!"))')
# A pattern for each construct that Storm lacks → (its name, what to write instead).
_UNSUPPORTED_CONSTRUCTS: Final = {
    r"\bunif\s*\(": ("`unif`", "List the outcomes, as in 1/2:(s'=0) + 1/2:(s'=1)"),
    r"\bfunc\s*\(": ("`func`", "Call the function by its name, as in min(a, b)"),
    r"\bsystem\b(?!\")": ("`system ... endsystem`", "Remove it, and synchronize by action names"),
    r"\bhole\s+\w+\s+\w+\s+in\b": ("PAYNT's `hole`", "Declare a `const`, and set it with --const"),
    r"(?:->|\+)\s*\[": ("an interval of probabilities", "Give each probability one value"),
}


class PrismSource(NamedTuple):
    """A PRISM file and its declarations."""

    text: str  # The file, rewritten for Storm.
    is_partially_observable: bool
    observed_variables: tuple[str, ...]  # From `observables ... endobservables`.
    observables: tuple[str, ...]  # The name of each `observable "name" = ...;`, in the file's order.
    # In the file's order. An unnamed structure is "" if it is the first, and otherwise its number from 1.
    reward_names: tuple[str, ...]


def is_prism_file(path: Path) -> bool:
    """Return whether the file at `path` has a PRISM module. PRISM models share `.pomdp` with Cassandra's."""
    text = read_text(path)
    return "endmodule" in text and re.search(r"(?m)^[^#\n]*\bendmodule\b", text) is not None


def list_definitions(text: str, format_constant: Callable[[str], str]) -> list[str]:
    """Return the observables and labels in `text`, with the formulas and constants that they depend on.

    A constant is given with its value, which `format_constant` returns for its name.
    """
    declarations = [" ".join(match.split()) for match in _DEFINITION.findall(_COMMENT.sub(" ", text))]
    selected = [line for line in declarations if line.startswith(("observable", "label"))]
    by_name = {
        line.partition("=")[0].split()[-1].rstrip(";"): line for line in declarations if line not in selected
    }
    for line in selected:  # The list grows while it is traversed.
        selected.extend(
            by_name.pop(name) for name in re.findall(r"\w+", line.partition("=")[2]) if name in by_name
        )
    definitions = [line for line in declarations if line in selected]
    for index, line in enumerate(definitions):
        if line.startswith("const"):
            name = line.partition("=")[0].rstrip("; ").split()[-1]
            definitions[index] = f"const {name} = {format_constant(name)};"
    return definitions


def parse_prism_source(text: str, path: Path) -> PrismSource:
    """Parse the declarations in `text`. Errors name `path`."""
    text = _COMMENT.sub(_replace_with_spaces, text)
    if not re.search(r"\bmodule\b", text):
        raise InputError(f"{path}: it has no `module`, so it is not a PRISM model.")
    observed_variables = tuple(dict.fromkeys(re.findall(r"\w+", " ".join(_OBSERVABLES_BLOCK.findall(text)))))
    observables = _OBSERVABLE.findall(text)
    _validate_distinct(path, "observable", observables)
    model_type = _parse_model_type(text, path, has_observables=bool(observed_variables or observables))
    reward_names = [
        name or ("" if number == 1 else str(number))
        for number, name in enumerate(_REWARD_HEADER.findall(text), 1)
    ]
    _validate_distinct(path, "reward structure", reward_names)

    text = _MODEL_TYPE.sub(_replace_with_spaces, text, count=1)
    text = _OBSERVABLES_BLOCK.sub(_replace_with_spaces, text)
    # Storm rejects an observable that is real, or that has the name of a variable. A formula may be either.
    text = _OBSERVABLE.sub(rf"formula {OBSERVABLE_PREFIX}\1 =", text)
    text = _add_reward_structure_names(text)
    block = f"observables {','.join(observed_variables)} endobservables " if observed_variables else ""
    return PrismSource(
        text=f"{model_type} {block}{text}\n",
        is_partially_observable=model_type == "pomdp",
        observed_variables=observed_variables,
        observables=tuple(observables),
        reward_names=tuple(reward_names),
    )


def validate_constructs(source: PrismSource, path: Path) -> None:
    """Raise InputError if `source` uses a construct that Storm lacks. Call it once Storm has failed."""
    for pattern, (name, advice) in _UNSUPPORTED_CONSTRUCTS.items():
        if match := re.search(pattern, source.text):
            line_number = source.text.count("\n", 0, match.end()) + 1
            raise InputError(
                f"{path}, line {line_number}: Storm, which builds PRISM models, lacks {name}. {advice}."
            )


def _parse_model_type(text: str, path: Path, has_observables: bool) -> str:
    match = _MODEL_TYPE.search(text)
    if match is None:
        return "pomdp" if has_observables else "mdp"  # PRISM's default.
    keyword = match[0].strip()
    model_type = _MODEL_TYPE_SYNONYMS.get(keyword, keyword)
    if model_type not in _SUPPORTED_MODEL_TYPES:
        raise InputError(f"{path}: its type is {keyword}. clew reads {', '.join(_SUPPORTED_MODEL_TYPES)}.")
    if model_type == "mdp" and has_observables:
        raise InputError(
            f"{path}: its type is {keyword}, but it has observables. PRISM reads that as a POMDP, and Storm "
            "as fully observed. Write `pomdp` for the first, or remove the observables for the second."
        )
    return model_type


def _add_reward_structure_names(text: str) -> str:
    """Name each unnamed reward structure but the first structure. Storm builds only one that has no name."""
    numbers = itertools.count(1)

    def name_structure(header: re.Match[str]) -> str:
        number = next(numbers)
        return header[0] if header[1] or number == 1 else f'rewards "{UNNAMED_REWARD_PREFIX}{number}" '

    return _REWARD_HEADER.sub(name_structure, text)


def _validate_distinct(path: Path, kind: str, names: list[str]) -> None:
    for index, name in enumerate(names):
        if name in names[:index]:
            raise InputError(f"{path}: the {kind} {name!r} is declared twice.")


def _replace_with_spaces(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0])
