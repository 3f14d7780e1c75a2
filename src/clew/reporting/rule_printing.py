"""Format a controller's rules for the terminal, most used first."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from rich.table import Table
from rich.text import Text

from clew.core.controller import Controller
from clew.core.table_nodes import WILDCARD
from clew.display.colors import get_color
from clew.display.numbers import format_share
from clew.explanation.rule_usage import ExplainedRule
from clew.reporting.names import RuleNames, ShortNames, shorten_observations
from clew.reporting.terminal import DEFAULT_MAX_ROWS, build_plain_table, build_plain_text
from clew.reporting.tree_rows import SIMPLIFICATION_NOTE, TreeRows

_NODES_PER_GRID: Final = 6
_MAX_GRID_COUNT: Final = 3
_MAX_TREE_LINES: Final = 60
_MAX_UNWRAPPED_LENGTH: Final = 55

type ExtraColumns = Mapping[str, Callable[[ExplainedRule], str]]
"""A function that formats a cell, by column title."""


class RuleView(NamedTuple):
    tables: list[Table]
    legend: list[str]
    omitted_count: int = 0


class RulePrinter(NamedTuple):
    controller: Controller
    names: RuleNames
    side_letters: str  # A letter for each bit of the wall sensor.

    def build_overview(self, rules: Sequence[ExplainedRule], is_exact: bool) -> RuleView:
        """Show `rules` as trees or as grids. If those would be large, list the first rules.

        `is_exact` says that no other rule can fire.
        """
        view = self._build_trees(rules, is_exact) if self.controller.trees else self._build_grids(rules)
        return view or self.build_list(rules, DEFAULT_MAX_ROWS, {})

    def build_list(
        self, rules: Sequence[ExplainedRule], max_rows: int | None, columns: ExtraColumns
    ) -> RuleView:
        """Return a row for each of the first rules. If `max_rows` is None, all are listed in full."""
        shown = rules[:max_rows]
        conditions = [rule.condition for rule in shown]
        is_shortened = max_rows is not None and not self.controller.trees
        short_names = shorten_observations(conditions) if is_shortened else ShortNames({}, [])
        cells: dict[str, Sequence[str | Text]] = {
            "share": [_format_optional_share(rule.share) for rule in shown],
            "node": [self._format_node(rule.node) for rule in shown]
            if len(self.controller.nodes) > 1
            else [],
            "when" if self.controller.trees else "sees": [
                self._annotate_walls(short_names.by_name.get(name, name)) for name in conditions
            ],
            "does": [self._format_rule(rule) for rule in shown],
            **{title: [format_cell(rule) for rule in shown] for title, format_cell in columns.items()},
        }
        cells = {title: column for title, column in cells.items() if any(column)}
        table = build_plain_table(list(cells), zip(*cells.values(), strict=True), len(shown))
        return RuleView([table], self._list_legend(shown) + short_names.legend, len(rules) - len(shown))

    def _build_grids(self, rules: Sequence[ExplainedRule]) -> RuleView | None:
        """Return tables with a row for each observation and a column for each node, if they are small."""
        nodes = sorted({rule.node for rule in rules})
        if len(nodes) > _NODES_PER_GRID * _MAX_GRID_COUNT or len(rules) > len(nodes) * DEFAULT_MAX_ROWS:
            return None
        short_names = shorten_observations(rule.condition for rule in rules)
        tables = []
        for grid_nodes in itertools.batched(nodes, _NODES_PER_GRID, strict=False):
            rows: dict[str, dict[int, ExplainedRule]] = defaultdict(dict)
            for rule in rules:
                if rule.node in grid_nodes:
                    rows[rule.condition][rule.node] = rule
            if len(rows) > DEFAULT_MAX_ROWS:
                return None
            tables.append(self._build_grid(grid_nodes, rows, short_names.by_name))
        return RuleView(tables, self._list_legend(rules) + short_names.legend)

    def _build_grid(
        self,
        nodes: Sequence[int],
        rows: Mapping[str, Mapping[int, ExplainedRule]],
        short_names: Mapping[str, str],
    ) -> Table:
        shares = {name: _sum_shares(row.values()) for name, row in rows.items()}
        has_shares = any(share is not None for share in shares.values())
        cells: list[list[str | Text]] = [
            [
                self._annotate_walls(short_names[name]),
                *(self._format_rule(rows[name][node]) if node in rows[name] else "" for node in nodes),
                *([_format_optional_share(shares[name])] if has_shares else []),
            ]
            for name in sorted(rows, key=lambda name: (-round(shares[name] or 0, 12), name == WILDCARD, name))
        ]
        titles = [self._format_node(node, "node ") for node in nodes]
        header: list[str | Text] = ["sees", *titles, *(["share"] if has_shares else [])]
        return build_plain_table(header, cells)

    def _build_trees(self, rules: Sequence[ExplainedRule], is_exact: bool) -> RuleView | None:
        """Return a table for each node, with its tree as nested conditions, if they are short."""
        tree_rows = TreeRows(self.controller, rules, is_exact, self.names)
        has_shares = any(rule.share is not None for rule in rules)
        tables = []
        line_count = 0
        for node in range(len(self.controller.trees)):
            cells: list[list[str | Text]] = []
            for row in tree_rows.iter_rows(node):
                line_count += 1
                if line_count > _MAX_TREE_LINES:
                    return None
                text = build_plain_text(f"{'  ' * row.depth}{row.test} " if row.test else "")
                share = ""
                if row.action is not None:
                    text += self._format_action(node, row.action, row.next_node)
                    share = format_share(row.share or 0)
                cells.append([text, share, row.note] if has_shares else [text])
            titles: list[str | Text] = [
                self._format_node(node, "node "),
                *(["share", ""] if has_shares else []),
            ]
            table = build_plain_table(titles, cells, len(cells))
            # A wrapped condition would lose its indentation, so the notes wrap first.
            table.columns[0].no_wrap = max(len(row_cells[0]) for row_cells in cells) <= _MAX_UNWRAPPED_LENGTH
            tables.append(table)
        return RuleView(tables, self._list_legend(rules) + [SIMPLIFICATION_NOTE] * tree_rows.is_simplified)

    def _list_legend(self, rules: Sequence[ExplainedRule]) -> list[str]:
        legend = []
        if any(rule.share is not None for rule in rules):
            legend.append("A share is a fraction of all decisions.")
        if any(rule.next_node != rule.node for rule in rules):
            legend.append(f"It starts in node {self.names.format_node(0)}, and → names the next node.")
        if any(rule.condition == WILDCARD for rule in rules):
            legend.append("* is any other observation.")
        if any(self._annotate_walls(rule.condition) != rule.condition for rule in rules):
            legend.append("Letters are the sides that are blocked.")
        if self.controller.availability is not None:
            legend.append("If an action is not enabled, the first one that is takes its place.")
        return [" ".join(legend)] if legend else []

    def _format_node(self, node: int, prefix: str = "") -> Text:
        return Text(build_plain_text(prefix + self.names.format_node(node)).plain, get_color(node))

    def _format_rule(self, rule: ExplainedRule) -> Text:
        return self._format_action(rule.node, rule.effective_action or rule.action, rule.next_node)

    def _format_action(self, node: int, action: str, next_node: int | None) -> Text:
        """A rule that leaves `node` has the color of its next node."""
        style = "" if next_node is None or next_node == node else get_color(next_node)
        return Text(build_plain_text(self.names.format_rule(node, action, next_node)).plain, style)

    def _annotate_walls(self, observation: str) -> str:
        """Append the letters of the blocked sides, as in `1010 N·S·`. Other observations are unchanged."""
        if len(observation) != len(self.side_letters) or set(observation) - {"0", "1"}:
            return observation
        pairs = zip(self.side_letters, observation, strict=True)
        return f"{observation} {''.join(letter if bit == '1' else '·' for letter, bit in pairs)}"


def _sum_shares(rules: Iterable[ExplainedRule]) -> float | None:
    shares = [rule.share for rule in rules if rule.share is not None]
    return sum(shares) if shares else None


def _format_optional_share(share: float | None) -> str:
    return "" if share is None else format_share(share)
