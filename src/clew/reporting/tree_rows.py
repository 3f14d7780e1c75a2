"""Each node's tree as rows of text, as it acts in one world. The terminal and the replay page show them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from clew.core.controller import Controller
from clew.explanation.rule_usage import ExplainedRule, RuleKey
from clew.explanation.tree_paths import TreePath, iter_tree_lines
from clew.reporting.explanation_text import describe_action_changes
from clew.reporting.names import RuleNames

SIMPLIFICATION_NOTE: Final = (
    "Trees are shown as they act in this world: a test that always has one result is left out, "
    "and an action that is never enabled is replaced by the one that is taken."
)


class TreeRow(NamedTuple):
    depth: int
    test: str
    path: TreePath  # The observations that take this arm are those whose path starts with it.
    action: str | None  # None unless the row has a leaf.
    next_node: int
    share: float | None  # None unless it is known to be reached.
    note: str


class TreeRows:
    """`rules` are those that are reached. If `is_exact`, no others can be, and the trees are simplified."""

    def __init__(
        self, controller: Controller, rules: Sequence[ExplainedRule], is_exact: bool, names: RuleNames
    ) -> None:
        self._controller = controller
        self._names = names
        self._is_exact = is_exact
        self._rules = {rule.key: rule for rule in rules if rule.is_reached and controller.trees}
        self._shares: list[dict[TreePath, float]] = [defaultdict(float) for _ in controller.trees]
        for (node, path), rule in self._rules.items():
            for length in range(len(path) + 1):
                self._shares[node][tuple(map(bool, path[:length]))] += rule.share or 0

    @property
    def is_simplified(self) -> bool:
        """Whether the rows differ from the stored trees."""
        has_decided_test = self._is_exact and any(
            path and (*path[:-1], not path[-1]) not in shares for shares in self._shares for path in shares
        )
        return has_decided_test or any(rule.effective_action != rule.action for rule in self._rules.values())

    def iter_rows(self, node: int) -> Iterator[TreeRow]:
        shares = self._shares[node]
        lines = iter_tree_lines(self._controller.trees[node], shares if self._is_exact else None)
        for depth, test, path, leaf, body_path in lines:
            rule = self._rules.get(RuleKey(node, body_path))
            action = leaf.action if leaf else None
            note = ""
            if rule and leaf:
                action = rule.effective_action
                note = describe_action_changes(rule, self._names)
            next_node = node if leaf is None or leaf.node is None else leaf.node
            yield TreeRow(depth, test, path, action, next_node, shares.get(path), note)
