"""Group the stored runs by world and learner, and summarize each group."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from clew.array_types import FloatArray
from clew.experiments.schema import Tables, read_float_column, select_rows
from clew.experiments.statistics import Estimate, estimate_mean, estimate_median

_STEP_CURVE_POINT_COUNT: Final = 200  # For each task, on a curve whose axis is steps.


class RunSummary(NamedTuple):
    """The field names are JSON keys. Estimates are means over runs, unless stated."""

    runs: int
    steps: int  # The total over all runs, as is `seconds`.
    seconds: float
    success: Estimate
    value: Estimate
    gap: Estimate
    regret: Estimate
    baseline: Estimate
    nodes: Estimate
    training_success: Estimate
    steps_to_first_goal: Estimate  # The median, in which a run that never reached the goal counts as ∞.

    def to_dict(self) -> dict[str, Any]:
        result = self._asdict()
        for name, value in result.items():
            if isinstance(value, Estimate):
                result[name] = value.to_dict("median" if name == "steps_to_first_goal" else "mean")
        return result


class LearningCurve(NamedTuple):
    axis: Literal["episodes", "steps"]
    positions: FloatArray  # (point_count,). Each point's position on the axis, accumulated over the tasks.
    # (run_count, point_count). A run that has ended keeps its last return. One with no episode has NaN.
    returns: FloatArray
    task_starts: list[float]  # The position at which each task after the first begins.


@dataclass(frozen=True)
class RunGroup:
    """The runs of one learner in one world."""

    config: dict[str, Any]  # The manifest's entry: see `RunConfig.describe`.
    tables: Tables

    @property
    def world(self) -> str:
        return str(self.config["world"])

    @property
    def learner(self) -> str:
        return str(self.config["learner"])

    @property
    def task_count(self) -> int:
        return int(self.config["tasks"])

    @property
    def warnings(self) -> list[str]:
        """The warning of each run whose controller for the last task is poor."""
        return list(select_rows(self.tables.runs, task=self.task_count)["warning"].drop_null().to_pylist())

    @cached_property
    def summary(self) -> RunSummary:
        """Scores are those of the last task. Steps, seconds and regret are summed over all tasks."""
        return self._summarize_tasks(slice(None))

    def get_column(self, column: str) -> FloatArray:
        """Return a column of `runs`, with shape (run_count, task_count), and NaN for null."""
        return read_float_column(self.tables.runs, column).reshape(-1, self.task_count)

    def summarize_task(self, task_index: int) -> RunSummary:
        """`task_index` starts from 0, whereas the tables' `task` column starts from 1."""
        return self._summarize_tasks(slice(task_index, task_index + 1))

    def compute_curve(self) -> LearningCurve:
        """Align the runs' returns by episode, or by step if training had a step budget."""
        is_by_steps = self.config["budget"] is not None
        task_positions = []
        task_returns = []
        task_offsets = []
        offset = 0.0
        for task in range(1, self.task_count + 1):
            periods = select_rows(self.tables.curves, task=task)
            period_ends = read_float_column(periods, "end_step" if is_by_steps else "end_episode")
            length = period_ends.max(initial=0)
            if is_by_steps:
                positions = np.linspace(0, length, _STEP_CURVE_POINT_COUNT + 1)[1:]
            else:
                positions = np.unique(period_ends)
            task_positions.append(offset + positions)
            task_returns.append(self._resample_returns(periods, period_ends, positions))
            task_offsets.append(offset)
            offset += length
        axis: Literal["episodes", "steps"] = "steps" if is_by_steps else "episodes"
        return LearningCurve(axis, np.concatenate(task_positions), np.hstack(task_returns), task_offsets[1:])

    def join_lengths_with_periods(self) -> tuple[pa.Table, pa.Table]:
        """Return the last task's `curves`, and its `lengths` with each period's end episode and end step."""
        curves = select_rows(self.tables.curves, task=self.task_count)
        lengths = select_rows(self.tables.lengths, task=self.task_count)
        period_ends = curves.select(["seed", "period", "end_episode", "end_step"])
        return curves, lengths.join(period_ends, ["seed", "period"])

    def _summarize_tasks(self, tasks: slice) -> RunSummary:
        def select_column(name: str) -> FloatArray:
            return self.get_column(name)[:, tasks]

        def estimate_final_mean(name: str) -> Estimate:
            return estimate_mean(select_column(name)[:, -1])

        step_counts = select_column("steps")
        steps_to_goal = select_column("steps_to_first_goal")[:, -1]
        return RunSummary(
            runs=len(step_counts),
            steps=int(step_counts.sum()),
            seconds=float(select_column("seconds").sum()),
            success=estimate_final_mean("success"),
            value=estimate_final_mean("value"),
            gap=estimate_final_mean("gap"),
            regret=estimate_mean(select_column("regret").sum(axis=1)),
            baseline=estimate_final_mean("baseline"),
            nodes=estimate_final_mean("nodes"),
            training_success=estimate_final_mean("training_success"),
            steps_to_first_goal=estimate_median(np.where(np.isnan(steps_to_goal), np.inf, steps_to_goal)),
        )

    def _resample_returns(
        self, periods: pa.Table, period_ends: FloatArray, positions: FloatArray
    ) -> FloatArray:
        """For each run and position, return the mean return of the period that contains the position."""
        seeds = np.unique(read_float_column(self.tables.runs, "seed"))
        period_seeds = read_float_column(periods, "seed")
        mean_returns = read_float_column(periods, "mean_return")
        starts = np.searchsorted(period_seeds, seeds)
        stops = np.searchsorted(period_seeds, seeds, "right")
        resampled = np.full((len(seeds), len(positions)), np.nan)
        for run_index, (start, stop) in enumerate(zip(starts, stops, strict=True)):
            if stop > start:
                # The last period's end is omitted, so that it also covers all later positions.
                period_indexes = np.searchsorted(period_ends[start : stop - 1], positions)
                resampled[run_index] = mean_returns[start + period_indexes]
        return resampled


def group_runs(manifest: dict[str, Any], tables: Tables) -> list[RunGroup]:
    """Return a group for each of the manifest's configurations that has a run in `tables`, in order."""
    groups = []
    for config in manifest["trials"]:
        group_tables = Tables(
            *(select_rows(table, world=config["world"], learner=config["learner"]) for table in tables)
        )
        if group_tables.runs.num_rows:
            groups.append(RunGroup(config, group_tables))
    return groups
