"""The sentences at the top of a report: what was run in a world, and which learner did best."""

from collections.abc import Iterator, Sequence
from typing import Final

from clew.errors import format_list
from clew.experiments.differences import compute_difference, rank_groups
from clew.experiments.results import RunGroup
from clew.reporting.tables import has_negative_regret

_MAX_LISTED_LEARNERS: Final = 5
_MAX_LISTED_TIES: Final = 3


def describe_runs(groups: Sequence[RunGroup]) -> str:
    """Describe one world's `groups`, as in "q-learning, dyna-q: 10 runs each, of 200 episodes."."""
    task_count = groups[0].config["tasks"]
    clauses = [_describe_run_counts(groups)]
    limits = {(group.config["episodes"], group.config["budget"]) for group in groups}
    if len(limits) == 1:
        [(episode_count, step_budget)] = limits
        if episode_count:
            clauses.append(f"of {episode_count:,} episodes{' a task' if task_count > 1 else ''}")
        elif step_budget:
            clauses.append(f"of {step_budget:,} steps")
    if task_count > 1:
        clauses.append(f"on {task_count:,} tasks in turn")
    return f"{_describe_learners(groups)}: {', '.join(clauses)}."


def describe_results(groups: Sequence[RunGroup]) -> Iterator[str]:
    """Yield which of one world's `groups` has the highest final value, and which has the lowest regret."""
    best, *others = rank_groups(groups)
    predicate = "has the best final controller, which" if others else "ends with a controller that"
    value = best.summary.value.format("z,.2f", "no finite value")
    success = best.summary.success.point
    success_clause = "" if success is None else f", and arrives {success:.1%} of the time"
    yield f"{best.learner} {predicate} earns {value}{success_clause}.{_describe_ties(best, others, 'value')}"

    trained = [group for group in groups if group.summary.steps and group.summary.regret.point is not None]
    if len(trained) > 1:
        best, *others = sorted(trained, key=lambda group: group.summary.regret.point or 0)
        regret = best.summary.regret.format("z,.0f")
        finding = f"{best.learner} has the lowest regret while it learns: {regret}"
        if has_negative_regret(best):
            finding += ", so it earned more than the optimum does on average"
        yield f"{finding}.{_describe_ties(best, others, 'regret')}"


def _describe_learners(groups: Sequence[RunGroup]) -> str:
    if len(groups) > _MAX_LISTED_LEARNERS:
        class_names = dict.fromkeys(group.config["class"] for group in groups)
        return f"{len(groups):,} settings of {format_list(class_names)}"
    names = [group.learner for group in groups]
    separator = "; " if any(" " in name for name in names) else ", "
    return format_list(names, _MAX_LISTED_LEARNERS, separator)


def _describe_run_counts(groups: Sequence[RunGroup]) -> str:
    min_count = min(group.summary.runs for group in groups)
    max_count = max(group.summary.runs for group in groups)
    count_range = f"{min_count:,}" if min_count == max_count else f"{min_count:,} to {max_count:,}"
    noun = "runs" if max_count > 1 else "run"
    return f"{count_range} {noun} each" if len(groups) > 1 else f"{count_range} {noun}"


def _describe_ties(best: RunGroup, others: Sequence[RunGroup], metric: str) -> str:
    """A learner is tied with `best` unless the confidence interval of their difference excludes 0."""
    tied_learners = []
    for other in others:
        difference = getattr(compute_difference(other, best), metric)
        if difference.low is None or difference.low <= 0 <= difference.high:
            tied_learners.append(other.learner)
    if tied_learners:
        return f" These runs cannot tell it from {format_list(tied_learners, _MAX_LISTED_TIES, '; ')}."
    return " Its lead is clear." if others else ""
