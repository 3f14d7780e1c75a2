"""The output of `clew inspect`."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Final

from rich.table import Table
from rich.text import Text

from clew.api.inspect import Inspection
from clew.cli.console import console, format_excluded_starts, format_number, show_facts, show_task_heading
from clew.display.colors import get_color
from clew.envs.world import World
from clew.errors import format_list
from clew.reporting.names import format_descriptions
from clew.reporting.task_summary import TaskSummary
from clew.reporting.terminal import ALIAS_GROUP_LETTERS, build_plain_table, format_maze

_MAX_DRAWN_CELLS: Final = 80  # Along either side of the map.
_MAX_DETAILED_TASKS: Final = 4  # With more, the tasks share one table, and only the last is detailed.
_MAX_EXAMPLE_STATES: Final = 4
_MIN_SCIENTIFIC_COUNT: Final = 10**15


def show_inspection(inspection: Inspection) -> None:
    world = inspection.world
    if world is None:
        console.print(inspection.problem, soft_wrap=True)
        return
    _show_map(inspection, world)
    numbered_tasks = list(enumerate(inspection.tasks, 1))
    if len(numbered_tasks) > _MAX_DETAILED_TASKS:
        console.print(_build_task_table(inspection.tasks))
        numbered_tasks = numbered_tasks[-1:]
    for task_number, summary in numbered_tasks:
        show_task_heading(task_number, len(inspection.tasks))
        show_facts(_build_summary_facts(summary))
    show_facts({"wrote": format_list(inspection.written) or None})
    if inspection.look_alikes:
        console.print("", _build_aliasing_table(world, inspection.look_alikes), sep="\n")


def _show_map(inspection: Inspection, world: World) -> None:
    grid_states = world.grid_states
    if not grid_states:
        return
    if max(grid_states.grid.free.shape) <= _MAX_DRAWN_CELLS:
        console.print(format_maze(grid_states, world.tasks[-1], inspection.look_alikes), soft_wrap=True)
        if grid_states.heading is not None and inspection.look_alikes:
            console.print("The letters are for facing north.", style="dim")
    elif not inspection.written:
        console.print("Too large to draw here; use --picture FILE.png.")


def _build_task_table(summaries: Sequence[TaskSummary]) -> Table:
    rows = []
    for task_number, summary in enumerate(summaries, 1):
        values = (summary.shortest_path, summary.shortest_cost, summary.optimal_return)
        rows.append([task_number, *(format_number(value) or "none" for value in values)])
    return build_plain_table(
        ["task", "shortest path", "shortest cost", "best return if fully observed"], rows
    )


def _build_aliasing_table(world: World, aliased_states: dict[str, list[int]]) -> Table:
    """Return a row for each aliased observation, with the letter that marks it on the map."""
    rows = (
        [
            Text(ALIAS_GROUP_LETTERS[index : index + 1], get_color(index)),
            observation,
            len(states),
            format_list(map(world.get_state_name, states), _MAX_EXAMPLE_STATES, "  "),
        ]
        for index, (observation, states) in enumerate(aliased_states.items())
    )
    return build_plain_table(["", "looks alike", "states", "such as"], rows)


def _build_summary_facts(summary: TaskSummary) -> dict[str, object]:
    observation_count = summary.observations
    unsolvable_reason = summary.problem or f"not from every start within {summary.max_steps} steps"
    best_return = format_number(summary.optimal_return)
    has_unit_costs = summary.shortest_cost == summary.shortest_path
    facts: dict[str, object] = {
        "states": "unknown" if summary.states is None else f"{summary.states:,}",
        "observations": "discovered while learning"
        if observation_count is None
        else f"{observation_count:,}",
        "features": format_descriptions(summary.features or {}) or None,
        "state variables": format_descriptions(summary.state_variables or {}) or None,
        "actions": summary.actions,
        "step limit": summary.max_steps or "none",
        "discount": summary.discount if summary.discount < 1 else None,
        "solvable": {True: "yes", False: f"no: {unsolvable_reason}", None: summary.problem}[summary.solvable],
        "starts left out": format_excluded_starts(summary.starts_left_out),
        "shortest path": format_number(summary.shortest_path),
        "shortest cost": None if has_unit_costs else format_number(summary.shortest_cost),
        "best return": None if best_return is None else f"{best_return}, if the whole state were observed",
        "plans": None if summary.plans is None else _format_plan_count(summary.plans),
    }
    if summary.subagents_at_least is not None:
        facts["without memory"] = {True: "yes", False: "no", None: "not settled in time"}[summary.memoryless]
        facts["fewest subagents"] = summary.fewest_subagents or f"at least {summary.subagents_at_least}"
    return facts


def _format_plan_count(count: int) -> str:
    """The count can exceed the range of a float."""
    return f"{count:,}" if count < _MIN_SCIENTIFIC_COUNT else f"{Decimal(count):.3e}"
