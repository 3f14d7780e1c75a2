"""The page's section on what a tree controller does: all of its rules, or a summary if it has many."""

from collections.abc import Sequence
from typing import Any, Final

from clew.core.tree import Branch, Tree, list_subtrees
from clew.display.numbers import format_share
from clew.explanation.rule_usage import ExplainedRule
from clew.explanation.study import ControllerStudy
from clew.reporting.explanation_text import describe_action_changes
from clew.reporting.names import RuleNames
lazy from clew.explanation.action_summary import fit_action_summary

_MAX_LISTED_RULE_COUNT: Final = 40  # A controller that reaches more rules is summarized.
_MIN_COMMON_SHARE: Final = 0.001
_MIN_COLLAPSED_RULE_COUNT: Final = 4  # Fewer rare rules are listed with the others.


def list_all_rules(study: ControllerStudy, names: RuleNames) -> dict[str, Any] | None:
    """Return the reached rules by node, with rare ones apart. Return None for tables or many rules."""
    rules = sorted(study.analysis.rules, key=lambda rule: rule.node)
    if not study.controller.trees or not 0 < len(rules) <= _MAX_LISTED_RULE_COUNT:
        return None
    rare_rules = [rule for rule in rules if (rule.share or 0) < _MIN_COMMON_SHARE]
    if len(rare_rules) < _MIN_COLLAPSED_RULE_COUNT:
        rare_rules = []
    return {
        "header": ["node", "when", "does", "share", ""],
        "rows": [_format_rule_row(rule, names) for rule in rules if rule not in rare_rules],
        "rare_rows": [_format_rule_row(rule, names) for rule in rare_rules],
    }


def _format_rule_row(rule: ExplainedRule, names: RuleNames) -> list[str]:
    return [
        names.format_node(rule.node),
        rule.condition,
        names.format_rule(rule.node, rule.effective_action or rule.action, rule.next_node),
        format_share(rule.share or 0),
        describe_action_changes(rule, names),
    ]


def summarize_rules(study: ControllerStudy, names: RuleNames) -> dict[str, Any] | None:
    """Return the rules of a small tree that approximates the controller, if it has too many to list."""
    if not study.controller.trees or len(study.analysis.rules) <= _MAX_LISTED_RULE_COUNT:
        return None
    summary = fit_action_summary(study.controller, study.task, study.exact or study.sampled)
    if summary is None:
        return None
    rows = [
        [
            rule.condition,
            names.format_action(rule.action),
            format_share(rule.share),
            format_share(rule.match_fraction),
        ]
        for rule in summary.rules
    ]
    return {
        "match": format_share(summary.match_fraction),
        "header": ["when", "mostly does", "share", "matches the controller"],
        "rows": rows,
    }


def describe_row_count(study: ControllerStudy) -> str:
    """Return a parenthesis on why the page's count of rules differs from `rule_count`, or else ""."""
    if not study.controller.trees:
        return ""
    leaf_count = _count_leaves(study.controller.trees)
    reached_count = len(study.analysis.rules)
    parts = []
    if leaf_count != study.controller.rule_count:
        parts.append(f"{leaf_count:,} with shared subtrees written out")
    if study.exact and reached_count != leaf_count:
        parts.append(f"{reached_count:,} can fire in this world")
    return f" ({', of which '.join(parts)})" if parts else ""


def _count_leaves(trees: Sequence[Tree]) -> int:
    """Count the paths to a leaf, without enumerating them."""
    count_by_id: dict[int, int] = {}
    for subtree in list_subtrees(trees):
        children = (subtree.if_true, subtree.if_false) if isinstance(subtree, Branch) else ()
        count_by_id[id(subtree)] = sum(count_by_id[id(child)] for child in children) or 1
    return sum(count_by_id[id(tree)] for tree in trees)
