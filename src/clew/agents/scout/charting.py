"""Charting: map the world as a deterministic grid, and find the smallest controller for a shortest path.

It needs only one visit to each position, and ends at the first contradiction. Its steps stay in the replay
buffer, for the model-based loop to use.
"""

import logging
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.agents.base import Brief, RemainingBudget, RolloutRequest
from clew.agents.scout.frontier_explorer import ActionScript, FrontierExplorer
from clew.agents.scout.odometric_map import START_STATE, OdometricMap
from clew.agents.scout.prior import MapPrior
from clew.agents.scout.replay_buffer import ReplayBuffer
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.core.spaces import Ending
from clew.model_learning.inverse_actions import compute_displacements
from clew.planning.deterministic import (
    DEFAULT_SEARCH_STEPS,
    build_unit_cost_problem,
    find_smallest_path_controller,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChartingConfig:
    # The steps for finding inverse actions, and for all of charting. More maps larger worlds, and delays the
    # model-based loop where charting cannot succeed.
    max_probe_steps: int = 3000
    max_steps: int = 400_000
    # The episodes that search for a trigger once the map is complete and has a path to the goal.
    # More finds more shortcuts, and costs steps.
    trigger_search_episodes: int = 30


_DEFAULT_CONFIG: Final = ChartingConfig()


def run_charting(
    brief: Brief,
    budget: RemainingBudget,
    buffer: ReplayBuffer,
    submit_controller: Callable[[RuleTable], bool],
    prior: MapPrior | None,
    config: ChartingConfig = _DEFAULT_CONFIG,
) -> Generator[RolloutRequest, None, bool]:
    """Yield the episodes that map the world.

    Args:
        buffer: Receives every step.
        submit_controller: Called with each better controller. Returns whether it was accepted.
        prior: A map to try first, which may be wrong.

    Returns:
        Whether the map was completed and its final controller was accepted.
    """
    if brief.spaces.allowed.all() or not brief.spaces.has_goal:
        return False  # If blocked moves are unknown, a move cannot be distinguished from a collision.
    explorer = FrontierExplorer(brief, budget, buffer)

    def request_episode(script: ActionScript) -> RolloutRequest:
        explorer.script = script
        return RolloutRequest(explorer, 1)

    inverse_actions = (prior and prior.inverse_actions) or explorer.eliminator.get_inverses()
    while not inverse_actions:
        yield request_episode(explorer.probe_inverses())
        if explorer.has_failed or explorer.total_step_count > config.max_probe_steps:
            logger.info("Charting found no inverse actions in %d steps", explorer.total_step_count)
            return False
        inverse_actions = explorer.eliminator.get_inverses()
    grid_map = explorer.create_map(compute_displacements(inverse_actions))

    def submit_shortest_path(search_steps: int) -> bool:
        problem = _build_problem(grid_map, brief)
        return submit_controller(find_smallest_path_controller(problem, brief.rng, search_steps).table)

    verified_length: int | None = None  # Of the shortest path that has reached the goal.
    trigger_search_count = 0
    should_follow_prior = True
    while not explorer.has_failed and explorer.total_step_count < config.max_steps:
        path = grid_map.find_path(START_STATE, grid_map.is_goal, brief.max_steps)
        if path is not None and (verified_length is None or len(path) < verified_length):
            yield request_episode(explorer.follow_path(grid_map, path))
            if explorer.last_ending == Ending.GOAL and not explorer.has_failed:
                verified_length = len(path)
                logger.info("Charting reached the goal in %d steps", verified_length)
                submit_shortest_path(search_steps=0)
        elif prior and prior.goal_positions and should_follow_prior:
            yield request_episode(explorer.follow_prior(grid_map, prior))
            should_follow_prior = explorer.last_ending == Ending.TIMED_OUT
        elif grid_map.find_path(START_STATE, grid_map.is_unvisited, brief.max_steps) is not None:
            yield request_episode(explorer.explore_frontier(grid_map))
        else:
            if verified_length is not None:
                trigger_search_count += 1
                if trigger_search_count == config.trigger_search_episodes:
                    return submit_shortest_path(DEFAULT_SEARCH_STEPS)
                if trigger_search_count == 1:
                    submit_shortest_path(DEFAULT_SEARCH_STEPS)
            yield request_episode(explorer.search_for_trigger(grid_map))
    logger.info("Charting stopped without a complete map, after %d steps", explorer.total_step_count)
    return False


def _build_problem(grid_map: OdometricMap, brief: Brief) -> Problem:
    """Return the shortest-path problem on the visited positions. A move to any other is a self-loop."""
    reachable_states = (state for state, _ in grid_map.search_breadth_first(START_STATE, brief.max_steps))
    states = [state for state in reachable_states if not grid_map.is_unvisited(state)]
    state_indexes = {state: index for index, state in enumerate(states)}
    next_states = np.arange(len(states)).repeat(brief.actions).reshape(-1, brief.actions)
    for index, state in enumerate(states):
        for action, successor in grid_map.iter_successors(state):
            next_states[index, action] = state_indexes.get(successor, index)
    observations = np.array([grid_map.get_observation(state) for state in states])
    endings = np.array([grid_map.endings[state.position] for state in states])
    start_states = np.array([state_indexes[START_STATE]])
    return build_unit_cost_problem(
        brief.spaces, next_states, observations, endings, start_states, brief.max_steps
    )
