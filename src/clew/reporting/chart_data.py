"""The JSON data from which `charts.js` draws the report's interactive charts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Final

import numpy as np

from clew.array_types import FloatArray
from clew.experiments.differences import rank_groups
from clew.experiments.results import RunGroup

MAX_TASK_BOUNDARIES: Final = 50  # The number that are marked on a learning curve.
_MAX_UNHIGHLIGHTED_CURVE_COUNT: Final = 8  # With more, one is highlighted when the page opens.
_METRICS: Final = ("value", "success", "regret")


def compute_return_statistics(returns: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and standard deviation over runs of `returns`, of shape (run_count, point_count).

    NaN entries are ignored. The results are masked at the points where no run has a value.
    """
    masked_returns = np.ma.masked_invalid(returns)
    return masked_returns.mean(axis=0), masked_returns.std(axis=0)


def build_curve_data(groups: Sequence[RunGroup]) -> list[dict[str, Any]]:
    """Return the learning curve of each of one world's `groups` that trained."""
    curves = []
    for group_index, group in enumerate(groups):
        if not group.tables.curves.num_rows:
            continue
        curve = group.compute_curve()
        mean, std = compute_return_statistics(curve.returns)
        curves.append(
            {
                "learner": group.learner,
                "groupIndex": group_index,  # Selects the color, and the row of the summary table.
                "timeUnit": curve.axis,
                "taskBoundaries": curve.task_starts[:MAX_TASK_BOUNDARIES],
                "times": curve.positions.tolist(),
                "mean": mean.round(4).tolist(),
                "std": std.round(4).tolist(),
            }
        )
    return curves


def choose_highlighted_group(groups: Sequence[RunGroup], curves: Sequence[dict[str, Any]]) -> int | None:
    """Return the index of the best of the `groups` that have `curves`, or None if there are few curves."""
    if len(curves) <= _MAX_UNHIGHLIGHTED_CURVE_COUNT:
        return None
    index_by_learner: dict[str, int] = {curve["learner"]: curve["groupIndex"] for curve in curves}
    best_group = rank_groups([group for group in groups if group.learner in index_by_learner])[0]
    return index_by_learner[best_group.learner]


def build_parameter_data(groups: Sequence[RunGroup]) -> Iterator[dict[str, Any]]:
    """Yield a chart for each parameter that varies among one learner's groups.

    A chart has a line for each combination of the other varying parameters. Each point has the parameter's
    value as `x`, and [mean, low, high] for each metric.
    """
    groups_by_learner = defaultdict(list)
    for group in groups:
        groups_by_learner[group.config["class"]].append(group)
    for learner, learner_groups in groups_by_learner.items():
        settings = [group.config["parameters"] for group in learner_groups]
        varying_names = [
            name for name in settings[0] if len({str(setting[name]) for setting in settings}) > 1
        ]
        for parameter in varying_names:
            points_by_label = defaultdict(list)
            for setting, group in zip(settings, learner_groups, strict=True):
                label = " ".join(f"{name}={setting[name]}" for name in varying_names if name != parameter)
                estimates = {metric: getattr(group.summary, metric) for metric in _METRICS}
                points_by_label[label].append({"x": setting[parameter], **estimates})
            yield {"learner": learner, "parameter": parameter, "lines": list(points_by_label.items())}
