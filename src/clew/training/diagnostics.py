"""Compare a controller's score with that of random actions, and explain what is wrong if it is poor."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from clew.core.objective import ReachAvoid
from clew.envs.world import Task
from clew.evaluation.score import Score
from clew.planning.mdp import compute_optimal_return
from clew.training.backends.base import Backend, Baseline

_VALUE_TOLERANCE: Final = 1e-9


@dataclass(frozen=True)
class WarningConfig:
    """Thresholds that trade false warnings against missed ones."""

    # A lower success probability counts as never reaching the goal.
    min_success: float = 1e-6
    # With the same value as random actions, a controller is better if its success is higher by this much.
    min_success_gain: float = 0.05
    # Under a risk limit, a higher timeout probability means that the controller avoids risk by stalling.
    max_timeout_probability: float = 0.5


_CONFIG: Final = WarningConfig()


@dataclass(frozen=True, kw_only=True)
class Assessment(Score):
    baseline: float  # The expected return of uniformly random actions.
    property_value: float | None = None  # The value in the units and sign of the user's property.
    starts_left_out: int  # The number of cells that `--start any` skips, as no goal is reachable.
    warning: str | None
    success_rule: str | None = None  # What counts as a success, if the world marks no goal.
    # Only a family has these two fields. Its other fields are means over its worlds.
    worst: WorldScore | None = None
    worlds: list[WorldScore] | None = None


@dataclass(frozen=True, kw_only=True)
class WorldScore(Assessment):
    """The assessment of one world of a family."""

    world: str

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


def assess_score(score: Score, backend: Backend, advice: str, has_reached_goal: bool = False) -> Assessment:
    """Add the baseline and any warning to `score`.

    Args:
        advice: A sentence that is appended to the warning about a poor controller, unless none can do better.
        has_reached_goal: Whether training reached the goal, which proves that it is reachable.
    """
    task = backend.task
    objective = task.objective
    baseline = backend.compute_random_baseline()
    if score.recommended is None:
        diagnosis = _diagnose(score, task, baseline, has_reached_goal)
        if diagnosis:
            diagnosis = _explain_infeasibility(score, task) or f"{diagnosis} {advice}"
        warning = " ".join(filter(None, [backend.warning, diagnosis])) or None
    else:
        warning = None if score.recommended else _explain_rejection(score)
    property_value = objective.to_property_value(score.value) if isinstance(objective, ReachAvoid) else None
    return Assessment(
        **vars(score),
        baseline=baseline.value,
        property_value=property_value,
        starts_left_out=len(task.excluded_starts),
        warning=warning,
        success_rule=backend.success_rule,
    )


def aggregate_family_assessments(
    world_names: Sequence[str], assessments: Sequence[Assessment], advice: str
) -> Assessment:
    """Return the means of a family's `assessments`, each of which was made with this `advice`."""
    worlds = [
        WorldScore(**vars(assessment), world=name)
        for name, assessment in zip(world_names, assessments, strict=True)
    ]
    poor_worlds = [world for world in worlds if world.warning]
    warning = None
    if poor_worlds:
        example = poor_worlds[0]
        diagnosis = str(example.warning).removesuffix(advice).strip()
        warning = (
            f"It does poorly in {len(poor_worlds):,} of {len(worlds):,} worlds. "
            f"In {example.world}: {diagnosis} {advice}"
        )
    property_values = [world.property_value for world in worlds if world.property_value is not None]
    return Assessment(
        **vars(Score.aggregate(assessments)),
        baseline=statistics.fmean(world.baseline for world in worlds),
        property_value=statistics.fmean(property_values) if property_values else None,
        starts_left_out=sum(world.starts_left_out for world in worlds),
        warning=warning,
        worst=min(worlds, key=lambda world: world.value),
        worlds=worlds,
    )


def _explain_rejection(score: Score) -> str:
    """Return the warning for a score from a log that is not `recommended`."""
    low, high = (score.intervals or {})["value"]
    verdict = (
        "Not recommended: the log does not show that this controller is as good as the logging policy. "
        f"It earns {low:.4g} to {high:.4g}, and the log's episodes earn {score.logged_value:.4g}."
    )
    return " ".join([verdict, *(score.caveats or ())])


def _diagnose(score: Score, task: Task, baseline: Baseline, has_reached_goal: bool) -> str | None:
    """Return a sentence on the most serious defect of the controller, or None if it has none."""
    objective = task.objective
    if not score.is_within_risk(objective.max_risk):
        return (
            f"No controller was found within a risk of {objective.max_risk:g}: "
            f"this one fails with probability {score.risk:.4g}. See if --risk can be higher."
        )
    if objective.must_reach_goal and np.isinf(score.value):
        return "This controller is not certain to reach the goal, so the expected total is infinite."
    if score.success is not None and score.success < _CONFIG.min_success:
        is_reachable = _has_path_to_goal(task) if task.has_model else has_reached_goal or baseline.success
        if is_reachable:
            return "This controller never reaches the goal, though it can be reached."
        if task.has_model:
            qualifier = " within the step limit" if objective.step_limit else ""
            return f"This controller never reaches the goal, since no path does{qualifier}."
    if objective.max_risk is not None:
        # The baseline is not comparable, since random actions may earn more by exceeding the risk.
        if score.success is not None and score.endings["timeout"] > _CONFIG.max_timeout_probability:
            return "To keep within the risk, it mostly never arrives. See if --risk can be higher."
        return None
    if _is_better_than_random(score, baseline) or _is_optimal(score, task):
        return None
    return (
        "This controller is no better than random actions: "
        f"it earns {score.value:.4g}, and they earn {baseline.value:.4g}."
    )


def _explain_infeasibility(score: Score, task: Task) -> str | None:
    """Return the warning for a task with no step limit that no controller can solve, or else None."""
    objective = task.objective
    if not task.has_model or objective.step_limit or not score.is_within_risk(objective.max_risk):
        return None
    if objective.must_reach_goal and compute_optimal_return(task.problem) == -np.inf:
        return "No controller can be certain to reach the goal, so the expected total is infinite."
    if score.success is None or _has_path_to_goal(task):
        return None
    if task.labeling and (specification := task.labeling.specification):
        _, is_decided = task.labeling.evaluate_property(specification, task.model.initial.state)
        if is_decided.all():
            return "The property already fails in the initial state, which is neither safe nor a goal."
    return "This controller never reaches the goal, since no path does."


def _has_path_to_goal(task: Task) -> bool:
    model = task.model
    return bool(model.goal_distances[model.initial.state].min() <= task.objective.horizon)


def _is_better_than_random(score: Score, baseline: Baseline) -> bool:
    # A sampled score must exceed the baseline by more than its sampling error.
    value_lower_bound, _ = (score.intervals or {}).get("value", (score.value, score.value))
    if _exceeds(value_lower_bound, baseline.value):
        return True
    # With a discount, a distant goal adds nothing to the value, so only success distinguishes controllers.
    succeeds_more = (score.success or 0) > (baseline.success or 0) + _CONFIG.min_success_gain
    return succeeds_more and not _exceeds(baseline.value, score.value)


def _is_optimal(score: Score, task: Task) -> bool:
    return task.has_model and not _exceeds(compute_optimal_return(task.problem), score.value)


def _exceeds(value: float, other: float) -> bool:
    return value > other and not np.isclose(value, other, rtol=_VALUE_TOLERANCE, atol=_VALUE_TOLERANCE)
