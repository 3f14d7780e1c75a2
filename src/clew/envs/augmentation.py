"""Data augmentation for mazes with the wall sensor: a random reflection, and a random goal cell.

The maze itself is not rebuilt. Reflecting it is equivalent to permuting its actions and observations.
"""

from dataclasses import replace

import numpy as np

from clew.array_types import IndexArray
from clew.core.problem import Problem
from clew.core.spaces import Ending, Spaces
from clew.envs.grid.layout import MOVES, SIDES
from clew.envs.grid.states import GridStates


def sample_maze_variant(problem: Problem, grid_states: GridStates, rng: np.random.Generator) -> Problem:
    """Return `problem` under a random symmetry of the square, with its goal moved to a connected cell."""
    model = problem.model
    flip_x, flip_y, transpose = map(bool, rng.integers(2, size=3))
    original_actions, new_observations = _compute_permutations(problem.spaces, flip_x, flip_y, transpose)
    original_rows = model.actions * np.arange(model.states)[:, None] + original_actions
    outcomes = model.outcomes.select_rows(original_rows.ravel())

    connected_states = np.flatnonzero(np.isfinite(model.goal_distances))
    goal_x, goal_y = grid_states.get_cell(int(rng.choice(connected_states)))
    is_new_goal = (grid_states.x == goal_x) & (grid_states.y == goal_y)
    reaches_new_goal = is_new_goal[outcomes.next_state] & (outcomes.ending != Ending.TERMINATED)
    reaches_old_goal = outcomes.ending == Ending.GOAL
    goal_reward_change = problem.objective.goal_reward * (reaches_new_goal.astype(float) - reaches_old_goal)
    ending = outcomes.ending.copy()
    ending[reaches_old_goal] = Ending.CONTINUES
    ending[reaches_new_goal] = Ending.GOAL

    outcomes = outcomes._replace(
        observation=new_observations[outcomes.observation],
        reward=outcomes.reward + goal_reward_change,
        ending=ending,
    )
    initial = model.initial._replace(observation=new_observations[model.initial.observation])
    return Problem(replace(model, outcomes=outcomes, initial=initial), problem.objective)


def _compute_permutations(
    spaces: Spaces, flip_x: bool, flip_y: bool, transpose: bool
) -> tuple[list[int], IndexArray]:
    """Return the original action for each new action, and the new observation for each original one."""

    def reflect(dx: int, dy: int) -> tuple[int, int]:
        dx = -dx if flip_x else dx
        dy = -dy if flip_y else dy
        return (dy, dx) if transpose else (dx, dy)

    if "forward" in spaces.actions:
        # Egocentric actions and observations are invariant to rotation, so only mirroring has an effect.
        original_names = {"left": "right", "right": "left"} if flip_x else {}
        bit_order = [2, 1, 0] if flip_x else [0, 1, 2]
    else:
        move_names = {step: name for name, step in MOVES.items()}
        original_names = {name: move_names[reflect(*step)] for name, step in MOVES.items()}
        bit_order = [SIDES.index(reflect(*step)) for step in SIDES]
    original_actions = [spaces.actions.index(original_names.get(name, name)) for name in spaces.actions]
    new_observations = [
        spaces.observation_index["".join(name[bit] for bit in bit_order)] for name in spaces.observations
    ]
    return original_actions, np.array(new_observations, np.uint32)
