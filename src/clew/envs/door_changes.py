"""Nonstationary mazes, whose door probabilities change between episodes."""

from collections.abc import Mapping
from dataclasses import replace

from clew.envs.gridworld import build_grid_world
from clew.envs.options import WorldOptions
from clew.envs.world import Task, World
from clew.errors import InputError
from clew.settings import Fraction, PositiveInt, convert_value


def change_doors(world: World, changes: Mapping[int, Mapping[int, float]], task: int = 0) -> World:
    """Return a world in which door probabilities change during one task. Learners are not notified.

    `change_doors(world, {500: {3: 0.0}})` closes door 3 after 500 episodes.

    Args:
        changes: Maps an episode count to the new probability that `open` succeeds, by door number.
        task: The index of the task whose episodes are counted. The changes persist in later tasks.
    """
    changes = convert_value("door changes", changes, dict[PositiveInt, dict[int, Fraction]])
    if world.grid_states is None or not 0 <= task < len(world.tasks):
        raise InputError(f"{world.name} has no maze with doors as its task {task}.")
    if any(later_task.changes for later_task in world.tasks[task:]):
        raise InputError("Give each task's door changes once, in the order of the tasks.")
    grid = world.grid_states.grid

    def rebuild_task(original: Task, door_probabilities: dict[int, float]) -> Task:
        overrides = WorldOptions(door=door_probabilities, max_steps=original.objective.step_limit)
        rebuilt = build_grid_world(world.name, grid, overrides.fill_defaults(original.options)).tasks[0]
        if len(rebuilt.model.spaces.observations) != len(world.spaces.observations):
            raise InputError("Doors cannot change in a world whose observations differ between tasks.")
        return rebuilt._replace(error=None)  # A change may legitimately make the goal unreachable.

    door_probabilities: dict[int, float] = {}
    phases = []
    for episode_count, new_probabilities in sorted(changes.items()):
        door_probabilities = {**door_probabilities, **new_probabilities}
        phases.append((episode_count, rebuild_task(world.tasks[task], door_probabilities)))
    changing_task = world.tasks[task]._replace(changes=tuple(phases))
    later_tasks = [rebuild_task(original, door_probabilities) for original in world.tasks[task + 1 :]]
    return replace(world, tasks=(*world.tasks[:task], changing_task, *later_tasks))
