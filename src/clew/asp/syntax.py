"""Parse rules with clingo, and index each statement's atoms. Unsupported statements are rejected here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple, NoReturn

from clingo import ast
from clingo.ast import AST, ASTType

from clew.errors import InputError

type Signature = tuple[str, int]  # Name and arity. Classical negation is part of the name: ("-pos", 3).

# No token contains this character, so it is a syntax error except in comments and strings.
_INVALID_CHARACTER: Final = "`"
_KINDS_WITH_BODY: Final = (ASTType.Rule, ASTType.External, ASTType.Minimize, ASTType.Edge, ASTType.ShowTerm)


class Atom(NamedTuple):
    signature: Signature
    arguments: Sequence[AST]
    is_positive: bool  # False if the statement applies when the atom is false, as under `not` in a body.
    is_nested: bool  # Whether it is inside an aggregate, a choice, a disjunction or a condition.


class Statement(NamedTuple):
    node: AST
    kind: ASTType
    head: list[Atom]  # The atoms that it can derive.
    body: list[Atom]  # The atoms that it reads.
    comparisons: list[AST]  # The comparisons that must hold for it to apply.

    @property
    def line(self) -> int:
        return _get_line(self.node)

    @property
    def atoms(self) -> list[Atom]:
        return self.head + self.body

    @property
    def is_constraint(self) -> bool:
        return self.kind == ASTType.Rule and not self.head


class Diagnostic(NamedTuple):
    line: int | None  # None if the message is not about the user's text.
    text: str


def parse_rules(text: str, source: str) -> list[Statement]:
    """Parse `text`, omitting comments. `source` names it in error messages."""
    # clingo's parser opens included files, and garbles its error message for a non-ASCII character.
    # Parsing a masked copy first turns both into ordinary syntax errors.
    masked_text = re.sub(r"#(?=include)|[^\x00-\x7f]", _INVALID_CHARACTER, text)
    nodes = _parse_nodes(masked_text, text, source)
    if masked_text != text:
        nodes = _parse_nodes(text, text, source)
    if "@" in text or "&" in text:  # Traversing every fact of a large map is slow.
        _reject_script_calls_and_theory_atoms(nodes, source)
    statements = (_build_statement(node, source) for node in nodes)
    return [statement for statement in statements if statement.kind not in (ASTType.Comment, ASTType.Program)]


def parse_diagnostic(message: str) -> Diagnostic:
    """Split a message from clingo into its line number and its text."""
    location = re.match(r"<string>:(\d+):", message)
    text = re.sub(r"<\w+>:[\d:-]+ (error|note|info): ", "", message).replace("[#inc_base];", "")
    return Diagnostic(int(location[1]) if location else None, " ".join(text.split()))


def raise_at_line(source: str, line: int, cause: str) -> NoReturn:
    raise InputError(f"{source}, line {line}: {cause}.")


def format_signature(signature: Signature) -> str:
    name, arity = signature
    return f"{name}/{arity}"


def make_signature(name: str, arity: int, is_negated: bool) -> Signature:
    return f"-{name}" if is_negated else name, arity


def collect_head_signatures(statements: Iterable[Statement]) -> set[Signature]:
    return {atom.signature for statement in statements for atom in statement.head}


def walk_ast(node: AST) -> Iterator[AST]:
    """Yield `node` and all its descendants."""
    yield node
    for child in _iter_children(node):
        yield from walk_ast(child)


def _iter_children(node: AST) -> Iterator[AST]:
    for key in node.child_keys:
        child = getattr(node, key)
        if isinstance(child, AST):
            yield child
        elif child is not None:
            yield from child


def _get_line(node: AST) -> int:
    return int(node.location.begin.line)


def _parse_nodes(text: str, original_text: str, source: str) -> list[AST]:
    """Parse `text`. An error message quotes `original_text`, of which `text` may be a masked copy."""
    nodes: list[AST] = []
    messages: list[str] = []
    try:
        ast.parse_string(text, nodes.append, logger=lambda _, message: messages.append(message))
    except RuntimeError as error:
        _raise_syntax_error(messages[0] if messages else str(error), original_text, source)
    return nodes


def _raise_syntax_error(message: str, text: str, source: str) -> NoReturn:
    line, cause = parse_diagnostic(message)
    lines = text.split("\n")
    line = min(line or 1, len(lines))
    if masked := re.match(rf"<string>:\d+:(\d+).*unexpected {_INVALID_CHARACTER}", message):
        column = int(masked[1])
        unexpected_text = lines[line - 1][column - 1 :]
        if unexpected_text.startswith("#include"):
            cause = "#include is not allowed: rules never read other files"
        else:
            cause = f"clingo allows {unexpected_text[:1]!r} only in comments and quoted strings"
    raise_at_line(source, line, cause)


def _reject_script_calls_and_theory_atoms(nodes: Sequence[AST], source: str) -> None:
    for root in nodes:
        for node in walk_ast(root):
            if node.ast_type == ASTType.Function and node.external:
                raise_at_line(
                    source, _get_line(node), f"@{node.name} calls a script, and rules never run code"
                )
            if node.ast_type == ASTType.TheoryAtom:
                raise_at_line(source, _get_line(node), "a theory atom needs a solver that clew does not have")


def _build_statement(node: AST, source: str) -> Statement:
    statement = Statement(node, node.ast_type, head=[], body=[], comparisons=[])
    match statement.kind:
        case ASTType.Script:
            raise_at_line(source, statement.line, "#script is not allowed: rules never run code")
        case ASTType.TheoryDefinition:
            raise_at_line(source, statement.line, "#theory needs a solver that clew does not have")
        case ASTType.Program if node.name != "base" or node.parameters:
            cause = f"only the base part is grounded, so the rules after #program {node.name} have no effect"
            raise_at_line(source, statement.line, cause)
        case ASTType.Rule:
            _collect_atoms(node.head, statement, is_head=True)
        case ASTType.External:
            statement.head.extend(_expand_atom(node.atom, is_positive=True, is_nested=False))
    if statement.kind in _KINDS_WITH_BODY:
        for literal in node.body:
            _collect_atoms(literal, statement, is_head=False)
    return statement


def _collect_atoms(node: AST, statement: Statement, is_head: bool, is_nested: bool = False) -> None:
    """Append the atoms and comparisons under `node` to the lists of `statement`."""
    kind = node.ast_type
    if kind == ASTType.Literal:
        _collect_literal(node, statement, is_head, is_nested)
    elif kind == ASTType.ConditionalLiteral:
        _collect_atoms(node.literal, statement, is_head, is_nested=True)
        for literal in node.condition:
            _collect_atoms(literal, statement, is_head=False, is_nested=True)
    else:
        for child in _iter_children(node):
            _collect_atoms(child, statement, is_head, is_nested=True)


def _collect_literal(literal: AST, statement: Statement, is_head: bool, is_nested: bool) -> None:
    atom = literal.atom
    kind = atom.ast_type
    sign = literal.sign
    is_negated = sign == ast.Sign.Negation
    if kind == ASTType.Comparison:
        if not is_negated and not is_head:
            statement.comparisons.append(atom)
    elif kind != ASTType.SymbolicAtom:
        _collect_atoms(atom, statement, is_head, is_nested)
    elif is_head and sign == ast.Sign.NoSign:
        statement.head.extend(_expand_atom(atom, is_positive=True, is_nested=is_nested))
    else:
        # A head literal with `not` derives nothing. It acts as a body literal of the opposite sign.
        is_positive = is_negated if is_head else not is_negated
        statement.body.extend(_expand_atom(atom, is_positive, is_nested))


def _expand_atom(atom: AST, is_positive: bool, is_nested: bool) -> Iterator[Atom]:
    """Yield one `Atom` for each alternative of a pool such as `p(1; 2, 3)`."""
    term = atom.symbol
    alternatives = [term] if term.ast_type == ASTType.Function else term.unpool()
    for alternative in alternatives:
        is_negated = alternative.ast_type == ASTType.UnaryOperation
        function = alternative.argument if is_negated else alternative
        arguments = function.arguments
        yield Atom(
            make_signature(function.name, len(arguments), is_negated), arguments, is_positive, is_nested
        )
