"""The output of `clew evaluate`. `clew solve` prints its scores with the same functions."""

import json
import math
from collections.abc import Callable, Iterable
from typing import Final

from rich.table import Table

from clew.cli.console import (
    console,
    format_excluded_starts,
    format_number,
    format_probability,
    show_block,
    show_facts,
    show_task_heading,
)
from clew.reporting.terminal import build_plain_table, build_plain_text
from clew.training.diagnostics import Assessment
lazy from clew.api.evaluate import Evaluation, Sweep
lazy from clew.api.unmatched_rules import describe_unmatched_rules

_MAX_LISTED_WORLDS: Final = 8
_MIN_LISTED_PROBABILITY: Final = 1e-9
_ROUNDS_TO_CERTAIN: Final = 0.99995  # This probability is printed as 100.00%.


def show_evaluation(evaluation: Evaluation) -> None:
    task_count = len(evaluation.tasks)
    for task_number, assessment in enumerate(evaluation.tasks, 1):
        if task_count > 1:
            show_task_heading(task_number, task_count)
        show_family_worlds(assessment)
        show_score(assessment, build_score_facts(assessment, evaluation.inherited.get("risk")))
    if evaluation.inherited:
        options = [f"{name} {json.dumps(value)}" for name, value in evaluation.inherited.items()]
        show_facts({"from the controller": ", ".join(options).replace('"', "")})
    if evaluation.not_inherited:
        show_facts({"not inherited": f"{', '.join(evaluation.not_inherited)}, given for another world"})


def show_sweep(sweep: Sweep) -> None:
    assessments = [evaluation.tasks[-1] for evaluation in sweep.evaluations]
    rows = zip(sweep.values, assessments, strict=True)
    show_block(_build_score_table(sweep.option, rows, max_rows=len(assessments)))
    show_facts({"picture": sweep.picture or "none; to plot it, pass --picture FILE.png"})
    if description := describe_unmatched_rules(sweep.evaluations[0].unmatched_rules):
        console.print("", build_plain_text(description), sep="\n", style="bold yellow")


def show_family_worlds(assessment: Assessment) -> None:
    """Print the worlds with the lowest values, if `assessment` is a family's."""
    if assessment.worlds:
        rows = [(world.world, world) for world in sorted(assessment.worlds, key=lambda world: world.value)]
        show_block(_build_score_table("worst first", rows, _MAX_LISTED_WORLDS))


def show_score(assessment: Assessment, facts: dict[str, object]) -> None:
    """Print `facts` and any warning. The warning comes first if a log does not recommend the controller."""
    if assessment.recommended is False:
        console.print(build_plain_text(assessment.warning), "", sep="\n", style="bold yellow")
        show_facts(facts)
        return
    show_facts(facts)
    show_warning(assessment)
    for caveat in assessment.caveats or ():
        console.print("", build_plain_text(caveat), sep="\n")


def show_warning(assessment: Assessment) -> None:
    if assessment.warning:
        console.print("", build_plain_text(assessment.warning), sep="\n", style="bold yellow")


def build_score_facts(assessment: Assessment, max_risk: float | None = None) -> dict[str, object]:
    """Return the lines of a score, for `show_facts`. A controller that was not scored has only its size."""
    if math.isnan(assessment.value):
        return {"nodes": assessment.nodes}
    has_failures = not (assessment.success is None and assessment.property_value is None and max_risk is None)
    value_text = _format_with_interval(assessment, "value", format_number)
    facts: dict[str, object] = {
        "nodes": assessment.nodes,
        "rules": f"{assessment.rule_count:,}" if assessment.rule_count else None,
        "success": _format_with_interval(assessment, "success", format_probability),
        "success means": assessment.success_rule,
        "mean steps": _format_with_interval(assessment, "mean_steps", format_number),
        "property value": format_number(assessment.property_value),
        "value": f"{value_text} ({_describe_method(assessment)})",
        "without a model": _format_interval(assessment, "model_free_value", format_number),
        "logged value": format_number(assessment.logged_value),
        "recommended": {True: "yes", False: "no", None: None}[assessment.recommended],
        "random actions": None if math.isnan(assessment.baseline) else format_number(assessment.baseline),
        "endings": _format_endings(assessment.endings, has_failures),
        "risk": None
        if max_risk is None
        else f"{format_probability(assessment.risk)} (limit {format_probability(max_risk)})",
        "starts left out": format_excluded_starts(assessment.starts_left_out),
    }
    if assessment.worlds and assessment.worst:
        worst = assessment.worst
        facts["worlds"] = f"{len(assessment.worlds):,}, of which those are the means"
        facts["worst world"] = f"{worst.world}: {format_value_and_success(worst.value, worst.success)}"
    return facts


def format_value_and_success(value: float, success: float | None) -> str:
    text = f"value {format_number(value)}"
    return text if success is None else f"{text}, success {format_probability(success)}"


def _format_with_interval(
    assessment: Assessment, field_name: str, format_value: Callable[[float | None], str | None]
) -> str | None:
    text = format_value(getattr(assessment, field_name))
    interval_text = _format_interval(assessment, field_name, format_value)
    return f"{text} {interval_text}" if interval_text else text


def _format_interval(
    assessment: Assessment, name: str, format_value: Callable[[float | None], str | None]
) -> str | None:
    interval = (assessment.intervals or {}).get(name)
    return None if interval is None else f"[{format_value(interval[0])}, {format_value(interval[1])}]"


def _describe_method(assessment: Assessment) -> str:
    if assessment.exact:
        return "exact"
    method = "an estimate from held-out episodes" if assessment.estimated else "sampled"
    return f"{method}, with 95% intervals"


def _format_endings(endings: dict[str, float], has_failures: bool) -> str | None:
    """Return None if every episode reaches the goal, or every episode times out."""
    if endings["goal"] >= _ROUNDS_TO_CERTAIN or endings["timeout"] >= 1:
        return None
    titles = {"no_rule": "no rule", "failure": "failure" if has_failures else "terminated"}
    return ", ".join(
        f"{format_probability(probability)} {titles.get(name, name)}"
        for name, probability in endings.items()
        if probability > _MIN_LISTED_PROBABILITY
    )


def _build_score_table(key_title: str, rows: Iterable[tuple[object, Assessment]], max_rows: int) -> Table:
    cells = (
        [
            key,
            format_probability(assessment.success) or "",
            format_number(assessment.mean_steps) or "",
            format_number(assessment.value),
        ]
        for key, assessment in rows
    )
    return build_plain_table([key_title, "success", "mean steps", "value"], cells, max_rows)
