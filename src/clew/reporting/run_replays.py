"""A comparison's replays: an episode of each learner's best, median and worst controller, in each task."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from clew.core.controller import Controller
from clew.envs.world import Task, World
from clew.experiments.results import RunGroup
from clew.experiments.schema import select_rows
from clew.experiments.statistics import Estimate
from clew.reporting.replay import MAX_FRAMES, build_replay

logger = logging.getLogger(__name__)

MAX_DISPLAYED_TASKS: Final = 10  # Only this many tasks, the last ones, have their own table and replay.
MAX_REPLAYS: Final = 400
RANKS: Final = ("best", "median", "worst")
_MAX_TOTAL_FRAMES: Final = 200_000  # Divided equally among the replays.
_VALUE_TOLERANCE: Final = 1e-9


class _SelectedRun(NamedTuple):
    group: RunGroup
    row: dict[str, Any]  # Of the table `runs`.
    ranks: list[str]  # Those of RANKS that it stands for.


class ReplayLink(NamedTuple):
    """The report's template reads the fields by name."""

    replay_index: int
    seed: int
    score: str
    ending: str  # Of the replayed episode.
    has_failed: bool


def build_run_replays(groups: Sequence[RunGroup], worlds: Mapping[str, World]) -> Iterator[dict[str, Any]]:
    """Yield the entries of `replays.json`. `worlds` maps each group's world name to that world."""
    runs = _limit_runs(
        [
            run
            for group in groups
            for task_index in range(group.task_count)[-MAX_DISPLAYED_TASKS:]
            for run in _select_runs(group, task_index)
        ]
    )
    logger.info("Recording up to %d replays", len(runs))
    for group, row, ranks in runs:
        world = worlds[group.world]
        task = _get_final_phase(world.tasks[row["task"] - 1], row["episodes"])
        controller = Controller.from_json(row["controller"])
        max_frames = min(MAX_FRAMES, _MAX_TOTAL_FRAMES // len(runs))
        if replay := build_replay(controller, world, task, row["success"], max_frames):
            yield {
                **replay,
                "world": group.world,
                "learner": group.learner,
                "seed": row["seed"],
                "task": row["task"] if len(world.tasks) > 1 else None,
                "ranks": ranks,
                "run_value": row["value"] if math.isfinite(row["value"]) else None,
            }


def build_replay_rows(replays: Sequence[dict[str, Any]]) -> dict[str, dict[str, ReplayLink]]:
    """Return, for each learner in each world and task, a link for each of RANKS that has a replay.

    An entry without `ranks` and `run_value` is from a directory that stores only the median.
    """
    has_several_worlds = len({replay["world"] for replay in replays}) > 1
    rows: dict[str, dict[str, ReplayLink]] = {}
    for index, replay in enumerate(replays):
        title = f"{replay['learner']} in {replay['world']}" if has_several_worlds else replay["learner"]
        if replay.get("task"):
            title += f", task {replay['task']}"
        scores = []
        if "run_value" in replay:
            scores.append(f"value {Estimate(replay['run_value']).format('z,.2f', 'not finite')}")
        if replay.get("success") is not None:
            scores.append(f"success {replay['success']:.1%}")
        link = ReplayLink(
            index, replay["seed"], ", ".join(scores), replay["ending"], bool(replay.get("failed"))
        )
        rows.setdefault(title, {}).update(dict.fromkeys(replay.get("ranks", ["median"]), link))
    return rows


def _select_runs(group: RunGroup, task_index: int) -> list[_SelectedRun]:
    """Rank the runs that stored a controller by value. The median also stands for a rank that it ties."""
    runs = select_rows(group.tables.runs, task=task_index + 1)
    runs = runs.filter(runs["controller"].is_valid())
    if not runs.num_rows:
        return []
    runs = runs.sort_by([("value", "ascending"), ("seed", "descending")])
    best, median, worst = runs.take([runs.num_rows - 1, runs.num_rows // 2, 0]).to_pylist()
    selected: dict[int, _SelectedRun] = {}
    for rank, row in zip(RANKS, (best, median, worst), strict=True):
        if math.isclose(row["value"], median["value"], abs_tol=_VALUE_TOLERANCE):
            row = median
        selected.setdefault(row["seed"], _SelectedRun(group, row, [])).ranks.append(rank)
    return list(selected.values())


def _limit_runs(runs: list[_SelectedRun]) -> list[_SelectedRun]:
    """Return at most MAX_REPLAYS of `runs`, in order. Medians have priority."""
    indexes = sorted(range(len(runs)), key=lambda index: "median" not in runs[index].ranks)
    return [runs[index] for index in sorted(indexes[:MAX_REPLAYS])]


def _get_final_phase(task: Task, episode_count: int) -> Task:
    """Return the task as it was in the last of `episode_count` episodes, after any door changes."""
    reached_phases = [phase for first_episode, phase in task.changes if first_episode < episode_count]
    return reached_phases[-1] if reached_phases else task
