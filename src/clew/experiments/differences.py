"""Paired differences between learners, over the seeds that both have run."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from clew.array_types import FloatArray
from clew.experiments.results import RunGroup
from clew.experiments.statistics import Estimate, estimate_paired_difference

_MAX_ALL_PAIRS_COUNT: Final = 8  # With more learners than this, each is compared only with the best.
_DECIMALS: Final = 9  # Smaller differences are rounding error.


class Difference(NamedTuple):
    """The results of `learner` minus those of `against`. The field names are JSON keys."""

    world: str
    learner: str
    against: str
    runs: int  # The number of shared seeds.
    value: Estimate
    success: Estimate
    regret: Estimate
    wins: int  # The number of seeds on which `learner` has the higher value.
    losses: int

    def to_dict(self) -> dict[str, Any]:
        return {
            name: value.to_dict() if isinstance(value, Estimate) else value
            for name, value in self._asdict().items()
        }


def rank_groups(groups: Sequence[RunGroup]) -> list[RunGroup]:
    """Sort by descending mean value, and then by ascending mean regret."""

    def get_sort_key(group: RunGroup) -> tuple[float, float]:
        value = group.summary.value.point
        return np.inf if value is None else -round(value, _DECIMALS), group.summary.regret.point or 0

    return sorted(groups, key=get_sort_key)


def compute_differences(groups: Sequence[RunGroup]) -> Iterator[Difference]:
    """Compare each of one world's `groups` with those that rank above it."""
    ranked = rank_groups(groups)
    if len(ranked) <= _MAX_ALL_PAIRS_COUNT:
        pairs = list(itertools.combinations(ranked, 2))
    else:
        pairs = [(ranked[0], group) for group in ranked[1:]]
    for reference, group in pairs:
        yield compute_difference(group, reference)


def compute_difference(group: RunGroup, reference: RunGroup) -> Difference:
    """Estimate `group` minus `reference`: value and success in the last task, and regret over all tasks."""
    shared_seeds, indexes, reference_indexes = np.intersect1d(
        group.get_column("seed")[:, 0], reference.get_column("seed")[:, 0], return_indices=True
    )

    def subtract_columns(column: str, tasks: slice) -> FloatArray:
        values = group.get_column(column)[indexes, tasks].sum(axis=1)
        reference_values = reference.get_column(column)[reference_indexes, tasks].sum(axis=1)
        with np.errstate(invalid="ignore"):  # Two infinite values give NaN.
            differences: FloatArray = (values - reference_values).round(_DECIMALS)
        return differences + 0.0  # This converts -0.0 to 0.0.

    def estimate_difference(differences: FloatArray) -> Estimate:
        return estimate_paired_difference(differences) if np.isfinite(differences).all() else Estimate(None)

    last_task = slice(-1, None)
    all_tasks = slice(None)
    has_training_steps = group.summary.steps and reference.summary.steps
    value_differences = subtract_columns("value", last_task)
    regret_differences = subtract_columns("regret", all_tasks)
    return Difference(
        world=group.world,
        learner=group.learner,
        against=reference.learner,
        runs=len(shared_seeds),
        value=estimate_difference(value_differences),
        success=estimate_difference(subtract_columns("success", last_task)).clip(-1, 1),
        regret=estimate_difference(regret_differences) if has_training_steps else Estimate(None),
        wins=int((value_differences > 0).sum()),
        losses=int((value_differences < 0).sum()),
    )
