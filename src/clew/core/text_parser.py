"""Parse the text that `text_format` writes, as a person may have edited it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Final

from clew.core.condition_parser import ConditionParser
from clew.core.features import Feature, FeatureKind
from clew.core.text_tokens import TEXT_HEADER, TEXT_VERSION, TokenReader
from clew.core.tree import Leaf
from clew.errors import InputError, make_unknown_name_error
from clew.settings import convert_value

_FIRST_WORDS: Final = re.compile(rf"(?m)^[ \t]*(?:{TEXT_HEADER}|node .*:)")
_SECTION_KEYWORDS: Final = ("features", "node", "subtree", "available")
_TAB_WIDTH: Final = 4


class LineError(InputError):
    """An error whose message begins with its line number."""


@dataclass
class _Line:
    """A line that is not blank, with the lines that are indented under it."""

    number: int
    indent: int
    tokens: TokenReader
    children: list[_Line] = field(default_factory=list)

    @contextmanager
    def read(self) -> Iterator[TokenReader]:
        """Yield the tokens, and add this line's number to any error that has none."""
        try:
            yield self.tokens
        except LineError:
            raise
        except ValueError as error:
            raise LineError(f"line {self.number}: {error}") from error

    def expect_end(self) -> None:
        """Validate that no token remains, and that no line is indented under this one."""
        self.tokens.expect_end()
        if self.children:
            raise LineError(f"line {self.children[0].number}: Unexpected indentation.")


def is_controller_text(text: str) -> bool:
    """Return whether `text` is meant as the text format, and not as JSON."""
    return not text.lstrip().startswith("{") and _FIRST_WORDS.search(text) is not None


def parse_controller_text(text: str, metadata_types: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of the `Controller` in `text`. `metadata_types` has the type of each key."""
    header, *lines = _nest_lines(text)
    with header.read() as tokens:
        if tokens.tokens[:-1] != TEXT_HEADER.split():
            raise InputError(f"The first line must be `{TEXT_HEADER} {TEXT_VERSION}`.")
        tokens.index = len(tokens.tokens) - 1
        if (version := tokens.read_number()) != TEXT_VERSION:
            raise InputError(f"This clew reads version {TEXT_VERSION} of the text format, not {version}.")
        header.expect_end()
    parser = _ControllerParser({key: value for key, value in metadata_types.items() if key != "node_names"})
    for line in lines:
        parser.add_section(line)
    return parser.parse_sections()


def _nest_lines(text: str) -> list[_Line]:
    """Return the outermost lines of `text`, with the others as their descendants."""
    root = _Line(0, -1, TokenReader(""))
    ancestors = [root]
    for number, content in enumerate(text.split("\n"), 1):
        tokens = TokenReader(content)
        if not tokens.peek():
            continue
        indent = len(content.removesuffix(content.lstrip()).expandtabs(_TAB_WIDTH))
        while ancestors[-1].indent >= indent:
            ancestors.pop()
        siblings = ancestors[-1].children
        if siblings and siblings[-1].indent != indent:
            raise LineError(
                f"line {number}: The indentation differs from that of line {siblings[-1].number}."
            )
        siblings.append(_Line(number, indent, tokens))
        ancestors.append(siblings[-1])
    if not root.children:
        raise InputError("The text has only comments.")
    return root.children


class _ControllerParser:
    """Collects the sections first, so that a rule can refer to a node or a subtree that comes later."""

    def __init__(self, metadata_types: Mapping[str, Any]) -> None:
        self._metadata_types = metadata_types
        self._metadata: dict[str, Any] = {}
        self._features: dict[str, Feature] = {}
        self._sections: dict[tuple[str, str], _Line] = {}  # By (keyword, name).
        self._node_indexes: dict[str, int] = {}
        self._subtrees: dict[str, Any] = {}  # None while that subtree is being parsed.
        self._availability_subtree_names: set[str] = set()
        self._is_in_availability = False

    def add_section(self, line: _Line) -> None:
        """Parse one outermost line, up to any rules."""
        with line.read() as tokens:
            if tokens.peek() in ("if", "elif", "else", "on", "use"):
                raise InputError("A rule must be indented under its `node` line.")
            keyword = tokens.read_name("a section, such as `node 0:`")
            if keyword not in (*_SECTION_KEYWORDS, *self._metadata_types):
                raise make_unknown_name_error("section", keyword, (*_SECTION_KEYWORDS, *self._metadata_types))
            name = tokens.read_name("a name") if keyword in ("node", "subtree") else ""
            tokens.expect(":")
            first_line = self._sections.setdefault((keyword, name), line)
            if first_line is not line:
                raise InputError(f"`{f'{keyword} {name}'.strip()}` is already on line {first_line.number}.")
            if keyword == "node":
                self._node_indexes[name] = len(self._node_indexes)
            elif keyword == "features":
                tokens.expect_end()
                for child in line.children:
                    self._add_features(child)
            elif keyword in self._metadata_types:
                self._add_metadata(keyword, line)

    def parse_sections(self) -> dict[str, Any]:
        node_lines = [self._sections["node", name] for name in self._node_indexes]
        if not node_lines:
            raise InputError("The text has no `node` section.")
        arguments = self._metadata | {"features": tuple(self._features.values())}
        if any(name != str(index) for name, index in self._node_indexes.items()):
            arguments["node_names"] = tuple(self._node_indexes)
        if not self._features and any(map(_is_table, node_lines)):
            for (keyword, _), line in self._sections.items():
                if keyword in ("subtree", "available"):
                    raise LineError(
                        f"line {line.number}: `{keyword}` applies to trees, but the nodes are tables."
                    )
            return arguments | {
                "nodes": [self._parse_table(line, node) for node, line in enumerate(node_lines)]
            }
        if availability_line := self._sections.get(("available", "")):
            self._is_in_availability = True
            arguments["availability"] = self._parse_body(availability_line)
            self._availability_subtree_names = set(self._subtrees)
            self._is_in_availability = False
        arguments["nodes"] = [self._parse_body(line) for line in node_lines]
        for (keyword, name), line in self._sections.items():
            if keyword == "subtree" and name not in self._subtrees:
                raise LineError(
                    f"line {line.number}: No node uses the subtree {name!r}. Use it or delete it."
                )
        return arguments

    def _add_metadata(self, key: str, line: _Line) -> None:
        tokens = line.tokens
        try:
            value = json.loads(" ".join(tokens.tokens[tokens.index :]))
        except json.JSONDecodeError as error:
            raise InputError(f"The value of `{key}` is not valid JSON: {error.msg}.") from error
        tokens.index = len(tokens.tokens)
        line.expect_end()
        self._metadata[key] = convert_value(key, value, self._metadata_types[key])

    def _add_features(self, line: _Line) -> None:
        with line.read() as tokens:
            names = tokens.read_feature_names()
            tokens.expect(":")
            kind = FeatureKind(tokens.expect(*FeatureKind))
            categories: list[Any] = []
            if kind == FeatureKind.CATEGORICAL and tokens.peek() == "(":
                categories = tokens.read_parenthesized_list(tokens.read_value)
            if None in categories:
                raise InputError("`absent` is not a category. Write `or absent` after the parentheses.")
            is_optional = bool(tokens.accept("or") and tokens.expect("absent"))
            line.expect_end()
            for name in names:
                if name in self._features:
                    raise InputError(f"The feature {name!r} is listed twice.")
                self._features[name] = Feature(name, kind, tuple(categories), is_optional)

    def _parse_table(self, node_line: _Line, node: int) -> dict[str, tuple[str, int]]:
        with node_line.read() as tokens:
            tokens.expect_end()
        rules: dict[str, tuple[str, int]] = {}
        for line in node_line.children:
            with line.read() as tokens:
                is_wildcard = tokens.expect("on", "else") == "else"
                names = ["*"] if is_wildcard else tokens.read_list(lambda: tokens.read_name("an observation"))
                tokens.expect(":")
                leaf = self._parse_leaf(tokens)
                line.expect_end()
                for name in names:
                    if name in rules:
                        raise InputError(f"This node already has a rule for {name!r}.")
                    rules[name] = (leaf.action, node if leaf.node is None else leaf.node)
        return rules

    def _parse_body(self, line: _Line) -> Any:
        """Return the tree after the colon of `line`: on the same line, or in the lines under it."""
        with line.read() as tokens:
            if tokens.peek():
                return self._parse_statement(line)
            if not line.children:
                raise InputError("Expected a rule after the colon, or indented under this line.")
        first, *others = line.children
        if first.tokens.peek() in ("if", "elif", "else", "on"):
            return self._parse_chain(line.children)
        statement = self._parse_statement(first)
        if others:
            raise LineError(f"line {others[0].number}: This line is never reached, since it follows a rule.")
        return statement

    def _parse_chain(self, lines: Sequence[_Line]) -> Any:
        cases = []
        for index, line in enumerate(lines):
            with line.read() as tokens:
                if (tokens.expect("elif", "else") if index else tokens.expect("if")) == "else":
                    tokens.expect(":")
                    tree = self._parse_body(line)
                    break
                build_branch = ConditionParser(tokens, self._features).parse_expression()
                tokens.expect(":")
                cases.append((build_branch, self._parse_body(line)))
        else:
            raise LineError(f"line {lines[0].number}: This `if` has no `else`, which every tree needs.")
        if line is not lines[-1]:
            raise LineError(
                f"line {lines[index + 1].number}: This line is never reached, since it follows `else`."
            )
        for build_branch, if_true in reversed(cases):
            tree = build_branch(if_true, tree)
        return tree

    def _parse_statement(self, line: _Line) -> Any:
        """Parse the rest of `line` as `use NAME`, a rule, or a list of available actions."""
        with line.read() as tokens:
            if tokens.accept("use"):
                statement = self._resolve_subtree(tokens.read_name("a subtree"))
            elif self._is_in_availability:
                statement = tuple(tokens.read_list(lambda: self._parse_action(tokens)))
            else:
                statement = self._parse_leaf(tokens)
            line.expect_end()
            return statement

    def _resolve_subtree(self, name: str) -> Any:
        if ("subtree", name) not in self._sections:
            names = [name for keyword, name in self._sections if keyword == "subtree"]
            raise make_unknown_name_error("subtree", name, names)
        if name in self._availability_subtree_names:
            raise InputError(f"The subtree {name!r} lists available actions, so a node cannot use it.")
        if name not in self._subtrees:
            self._subtrees[name] = None
            self._subtrees[name] = self._parse_body(self._sections["subtree", name])
        if self._subtrees[name] is None:
            raise InputError(f"The subtree {name!r} uses itself.")
        return self._subtrees[name]

    def _parse_leaf(self, tokens: TokenReader) -> Leaf:
        action = self._parse_action(tokens)
        if not tokens.accept("->", "→"):
            return Leaf(action)
        name = tokens.read_name("a node")
        if name not in self._node_indexes:
            raise make_unknown_name_error("node", name, self._node_indexes)
        return Leaf(action, self._node_indexes[name])

    def _parse_action(self, tokens: TokenReader) -> str:
        action = tokens.read_name("an action")
        world_actions = self._metadata.get("world_actions")
        if world_actions and action not in world_actions:
            raise make_unknown_name_error("action", action, world_actions)
        return action


def _is_table(node_line: _Line) -> bool:
    if node_line.children:
        return node_line.children[0].tokens.peek() in ("on", "else")
    return not node_line.tokens.peek()
