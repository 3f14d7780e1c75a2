"""`clew inspect`: analyze a world without training on it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final

from clew.api.results import PerTask, serialize_fields
from clew.envs.world import World
from clew.errors import InputError, NoFreeCellError
from clew.files import PathLike, replace_files, validate_no_overwrite
from clew.io.load import WorldLike, load_world
from clew.reporting.task_summary import TaskSummary, summarize_task
from clew.settings import PositiveFloat, convert_value
lazy from clew.agents.guided.base import Stretch
lazy from clew.asp.binding import build_symbolic_model, get_rules_text
lazy from clew.envs.grid.world_picture import draw_world
lazy from clew.io.pomdp.writer import format_pomdp

logger = logging.getLogger(__name__)

_MAX_LISTED_STATES: Final = 1000  # For each aliased observation.
_MAX_STATES_FOR_PLAN_COUNT: Final = 20_000  # Summed over tasks. Above it, plans are counted on request.


@dataclass(frozen=True)
class Inspection(PerTask[TaskSummary]):
    world: World | None = field(repr=False)  # None if the map has no free cell.
    tasks: Sequence[TaskSummary]
    written: Sequence[Path] = ()

    def _serialize_task(self, task: TaskSummary) -> dict[str, Any]:
        get_state_name = self.world.get_state_name if self.world else str
        look_alikes = {
            observation: {
                "count": len(states),
                "states": [get_state_name(state) for state in states[:_MAX_LISTED_STATES]],
            }
            for observation, states in task.look_alikes.items()
        }
        return serialize_fields(task) | {"look_alikes": look_alikes}


def inspect(
    world: WorldLike,
    *,
    seconds: float = 5.0,
    picture: PathLike | None = None,
    rules_out: PathLike | None = None,
    pomdp_out: PathLike | None = None,
    stretch: float | None = None,
    force: bool = False,
    **options: Any,
) -> Inspection:
    """Count a world's states, and find its shortest path, optimal return, aliased states and memory needs.

    Args:
        seconds: The time limit for counting subagents, after which a lower bound is reported.
        picture: A PNG file to draw the world in.
        rules_out: A file to write the map's rules in.
        pomdp_out: A file to write the last task in, in `.POMDP` format.
        stretch: Count the plans up to this multiple of the shortest length. Default: 1, on small maps.
        force: Whether to replace existing files.
        options: World options.
    """
    seconds = convert_value("seconds", seconds, PositiveFloat)
    try:
        loaded_world = load_world(world, **options)
    except NoFreeCellError as error:
        summary = TaskSummary(states=0, observations=0, actions=0, solvable=False, problem=str(error))
        return Inspection(None, [summary])
    output_paths = [Path(path) for path in (picture, rules_out, pomdp_out) if path is not None]
    validate_no_overwrite(output_paths, force)

    logger.info("Analyzing %s", loaded_world.name)
    seconds_per_task = seconds / len(loaded_world.tasks)
    summaries = [summarize_task(loaded_world, task, seconds_per_task) for task in loaded_world.tasks]
    if stretch is not None or _should_count_plans(loaded_world):
        summaries = _add_plan_counts(
            loaded_world, summaries, convert_value("stretch", stretch or 1.0, Stretch)
        )

    contents: dict[Path, str | bytes] = {}
    if rules_out is not None:
        contents[Path(rules_out)] = get_rules_text(loaded_world)[0]
    if pomdp_out is not None:
        contents[Path(pomdp_out)] = format_pomdp(loaded_world)
    if picture is not None:
        contents[Path(picture)] = _draw_last_task(loaded_world, summaries[-1])
    validate_no_overwrite(contents, force)
    replace_files(contents)
    return Inspection(loaded_world, summaries, output_paths)


def _should_count_plans(world: World) -> bool:
    if world.prior_knowledge.rules is not None or world.options.believe is not None:
        return True
    grid_states = world.grid_states
    return grid_states is not None and len(grid_states) * len(world.tasks) <= _MAX_STATES_FOR_PLAN_COUNT


def _add_plan_counts(world: World, summaries: list[TaskSummary], stretch: float) -> list[TaskSummary]:
    logger.info("Counting plans within %g times the shortest", stretch)
    updated = list(summaries)
    for task_index, summary in enumerate(summaries):
        if not summary.problem:
            graph = build_symbolic_model(world, task_index).build_plan_graph(stretch)
            updated[task_index] = replace(summary, plans=graph.count())
    return updated


def _draw_last_task(world: World, summary: TaskSummary) -> bytes:
    if world.grid_states is None:
        raise InputError(f"{world.name} is not a maze or a map, so it cannot be drawn.")
    task = world.tasks[-1]
    starts = world.get_start_cells(task)
    return draw_world(
        world.grid_states, starts, task.goals, summary.look_alikes, world.title, world.start_heading
    )
