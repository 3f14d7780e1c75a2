"""The headline of a result: its objective, value and bound, in the terms of the user's property."""

import math
from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from clew.core.objective import ReachAvoid
from clew.display.numbers import format_count, format_ending_probability, format_quantity
from clew.envs.world import Task
from clew.reporting.explanation_text import describe_objective, get_property
from clew.training.diagnostics import Assessment

_MAX_SIZE_ROW_COUNT: Final = 12
_MIN_SIZE_RATIO: Final = 3  # A controller is much smaller if the selected one has so many times its rules.
# It keeps most of the value if it loses at most this fraction of it, and of the gain over random actions.
_MAX_LOSS_FRACTION: Final = 0.1


def list_result_facts(task: Task, assessment: Assessment, extras: Mapping[str, Any]) -> dict[str, str]:
    """Return lines of text by title. The learner's `extras` may have an `upper_bound` and its `gap`."""
    sign = _get_value_sign(task)
    family = assessment
    assessment = select_headline(family, extras)
    specification = get_property(task)
    facts = {
        "property": specification.text.strip() if specification else "",
        "objective": describe_objective(task),
    }
    if not math.isnan(assessment.value):
        facts["value"] = (
            f"{format_quantity(sign * assessment.value)} ({_describe_precision(assessment, sign)})"
        )
    upper_bound = extras.get("upper_bound")
    if upper_bound is not None and math.isfinite(upper_bound):
        gap = format_quantity(extras["gap"], 3)
        comparison = "below" if sign < 0 else "above"
        scope = " in its worst world" if assessment is not family else ""
        facts["bound"] = (
            f"no controller is {comparison} {format_quantity(sign * upper_bound)}{scope} (gap {gap})"
        )
    if not math.isnan(assessment.baseline):
        facts["random actions"] = format_quantity(sign * assessment.baseline)
    if assessment.logged_value is not None:
        facts["the log earns"] = format_quantity(assessment.logged_value)
    if assessment.success is not None:
        facts["success"] = format_ending_probability(assessment.success) if assessment.success else "0%"
        if assessment.mean_steps is not None:
            facts["success"] += f", in {format_quantity(assessment.mean_steps, 4)} steps on average"
        facts["success means"] = assessment.success_rule or ""
    if task.objective.max_risk is not None and assessment.endings:
        facts["risk"] = format_ending_probability(assessment.risk) if assessment.risk else "0%"
    if family.worlds and family.worst:
        if assessment is family:
            facts["worlds"] = f"{len(family.worlds):,}, of which those are the means"
            facts["worst world"] = (
                f"{family.worst.world}, with the value {format_quantity(sign * family.worst.value)}"
            )
        else:
            facts["worlds"] = f"{len(family.worlds):,}; those figures are for the worst, {family.worst.world}"
            facts["mean value"] = format_quantity(sign * family.value)
    facts["size"] = f"{format_count(assessment.nodes, 'node')}, {format_count(family.rule_count, 'rule')}"
    return {title: text for title, text in facts.items() if text}


def select_headline(assessment: Assessment, extras: Mapping[str, Any]) -> Assessment:
    """Return the assessment that was optimized: the worst world's if that was the aim, or else the mean."""
    return assessment.worst if assessment.worst and extras.get("optimized") == "worst" else assessment


def list_size_rows(task: Task, value_by_size: Mapping[int, float], selected_size: int) -> list[list[str]]:
    """Return (size, value, mark) for evenly spaced sizes and the selected one. One size gives no rows."""
    if len(value_by_size) < 2:
        return []
    sizes = sorted(value_by_size)
    positions = np.linspace(0, len(sizes) - 1, _MAX_SIZE_ROW_COUNT).round().astype(int)
    listed_sizes = {sizes[position] for position in positions} | ({selected_size} & value_by_size.keys())
    sign = _get_value_sign(task)
    return [
        [
            f"{size:,}",
            format_quantity(sign * value_by_size[size]),
            "selected" if size == selected_size else "",
        ]
        for size in sorted(listed_sizes)
    ]


def find_smaller_controller(
    task: Task, assessment: Assessment, extras: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Return the smallest size in `extras["rule_sizes"]` that is much smaller and keeps most of the value."""
    headline = select_headline(assessment, extras)
    gain = math.inf if math.isnan(headline.baseline) else headline.value - headline.baseline
    min_value = headline.value - _MAX_LOSS_FRACTION * min(abs(headline.value), gain)
    sign = _get_value_sign(task)
    for size, value in sorted((extras.get("rule_sizes") or {}).items()):
        if size * _MIN_SIZE_RATIO <= assessment.rule_count and value >= min_value:
            return {
                "rule_count": size,
                "size": format_count(size, "rule"),
                "value": format_quantity(sign * value),
                "selected_value": format_quantity(sign * headline.value),
            }
    return None


def format_result_summary(task: Task, assessment: Assessment, extras: Mapping[str, Any]) -> str:
    """Return the facts as aligned lines. A warning comes before them, and a log's caveats after them."""
    facts = list_result_facts(task, assessment, extras)
    lines = [assessment.warning, *(f"{title:<16}{text}" for title, text in facts.items())]
    caveats = assessment.caveats if assessment.recommended else None
    return "\n".join(filter(None, [*lines, *(caveats or ())]))


def _get_value_sign(task: Task) -> int:
    """A minimized property's value is the negated return."""
    objective = task.objective
    return -1 if isinstance(objective, ReachAvoid) and objective.is_minimized else 1


def _describe_precision(assessment: Assessment, sign: int) -> str:
    if assessment.exact:
        return "exact"
    method = "estimated from a log" if assessment.estimated else "sampled"
    interval = (assessment.intervals or {}).get("value")
    if interval is None:
        return method
    low, high = sorted(sign * bound for bound in interval)
    return f"{method}; 95% interval {format_quantity(low)} to {format_quantity(high)}"
