"""Format an explanation for the terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Final

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from clew.core.controller import Controller
from clew.display.numbers import format_count, format_ending_probability, format_quantity, format_share
from clew.explanation.analysis import Analysis
from clew.explanation.rule_usage import ExplainedRule
from clew.reporting.explanation_text import (
    REWARD_HEADER,
    describe_action_changes,
    describe_belief,
    describe_ending_causes,
    describe_forced_action,
    describe_method,
    describe_worst_steps,
    format_reward_row,
)
from clew.reporting.names import RuleNames
from clew.reporting.rule_printing import RulePrinter
from clew.reporting.terminal import build_plain_table, build_plain_text
from clew.reporting.tree_rows import SIMPLIFICATION_NOTE, TreeRows

_MAX_RULE_COUNT: Final = 30
_MAX_NODE_COUNT: Final = 12
_MAX_COST_COUNT: Final = 4  # For each rule, the cheapest actions.
_COST_LEGEND: Final = (
    "A cost is the expected loss if one such decision takes that action instead, and all else stays. "
    "A negative cost is a gain."
)


class ExplanationPrinter:
    def __init__(self, controller: Controller, names: RuleNames, side_letters: str, show_all: bool) -> None:
        self._rule_printer = RulePrinter(controller, names, side_letters)
        self._names = names
        self._show_all = show_all

    def iter_blocks(
        self, analysis: Analysis, facts: Mapping[str, str], notes: Sequence[str]
    ) -> Iterator[RenderableType]:
        """Yield `facts`, then the rules, nodes, endings and rewards of `analysis`, and then `notes`."""
        if facts:
            grid = Table.grid(padding=(0, 2))
            grid.add_column(style="bold", no_wrap=True)
            grid.add_column(overflow="fold")
            for title, text in facts.items():
                grid.add_row(build_plain_text(title), build_plain_text(text))
            yield grid
        yield from self._iter_rule_blocks(analysis)
        if analysis.method and len(analysis.nodes) > 1:
            yield self._build_node_table(analysis)
        if analysis.endings:
            yield self._build_ending_table(analysis)
        if analysis.worst_steps:
            heading, details = describe_worst_steps(analysis.worst_steps, self._names)
            yield _join_lines([f"{heading}: {details['how often']}."])
        if analysis.rewards:
            rows = [format_reward_row(reward, self._names) for reward in analysis.rewards]
            yield build_plain_table(REWARD_HEADER, rows)
        if notes:
            yield _join_lines(notes, "yellow")

    def _iter_rule_blocks(self, analysis: Analysis) -> Iterator[RenderableType]:
        is_unused_shown = self._show_all or analysis.method is None
        rules = [rule for rule in analysis.rules if rule.is_reached or is_unused_shown]
        columns = {"cost of other actions": self._format_costs, "note": self._format_note}
        view = self._rule_printer.build_list(rules, None if self._show_all else _MAX_RULE_COUNT, columns)
        yield from view.tables
        legend = list(view.legend)
        if analysis.method:
            legend.append(describe_method(analysis))
        is_exact = analysis.method == "exact"
        if TreeRows(self._rule_printer.controller, rules, is_exact, self._names).is_simplified:
            legend.append(SIMPLIFICATION_NOTE)
        if any(rule.costs for rule in rules):
            legend.append(_COST_LEGEND)
        for forced in analysis.forced_actions:
            legend.append(f"The world leaves no choice but {describe_forced_action(forced, self._names)}.")
        omissions = []
        if view.omitted_count:
            omissions.append(format_count(view.omitted_count, "more rule"))
        if unused_count := len(analysis.rules) - len(rules):
            verb = "never fired" if analysis.episode_count else "cannot fire here"
            omissions.append(f"{format_count(unused_count, 'rule')} that {verb}")
        if omissions:
            legend.append(f"--all also lists {', and '.join(omissions)}.")
        if legend:
            yield _join_lines(legend, "dim")

    def _format_costs(self, rule: ExplainedRule) -> str:
        if rule.is_indifferent:
            return "the action does not matter"
        if rule.has_choice is False:
            return "no choice"
        costs = [
            f"{self._names.format_action(action)} {format_quantity(cost, 3)}"
            for action, cost in (rule.costs or {}).items()
        ]
        if not self._show_all and len(costs) > _MAX_COST_COUNT:
            costs[_MAX_COST_COUNT - 1 :] = [f"{len(costs) - _MAX_COST_COUNT + 1} more"]
        return ", ".join(costs)

    def _format_note(self, rule: ExplainedRule) -> str:
        if rule.is_reached is False:
            return "never fires"
        # The column of costs says "no choice".
        return describe_action_changes(replace(rule, has_choice=None), self._names)

    def _build_node_table(self, analysis: Analysis) -> Table:
        nodes = sorted(analysis.nodes, key=lambda node: -(node.share or 0))
        rows = (
            [
                self._names.format_node(node.node),
                format_share(node.share or 0),
                _join_lines(describe_belief(node) or ["no variable stands out" if node.share else ""]),
            ]
            for node in nodes
        )
        max_rows = len(nodes) if self._show_all else _MAX_NODE_COUNT
        return build_plain_table(["node", "share", "what it means"], rows, max_rows)

    def _build_ending_table(self, analysis: Analysis) -> Table:
        rows = []
        for ending in analysis.endings:
            causes = describe_ending_causes(ending, self._names)
            details = _join_lines(f"{title}: {text}" for title, text in causes.items())
            rows.append([format_ending_probability(ending.probability), ending.description, details])
        return build_plain_table(["probability", "an episode", ""], rows)


def _join_lines(lines: Iterable[str], style: str = "") -> Text:
    return Text("\n", style).join(map(build_plain_text, lines))
