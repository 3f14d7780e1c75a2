"""The smallest controller that follows an optimal path, in a deterministic problem with one initial state.

A backtracking search simulates a partial controller, and assigns a rule when the simulation first needs it.
A branch fails when a rule takes an action that is on no optimal path. Randomized restarts with a growing step
limit recover from bad early assignments. Each success is followed by a search with one node fewer.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.minimization import minimize_controller
from clew.core.objective import Objective
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE, RuleTable
from clew.core.spaces import Ending, Spaces
from clew.core.transitions import InitialDistribution, TransitionTable
from clew.jit.compiler import jit_kernel, to_signed
from clew.jit.enums import JitEnum
from clew.jit.random import Rng, draw_index
from clew.jit.records import Record, allocate_records
from clew.planning.almost_sure import compute_goal_distances
from clew.planning.mdp import find_optimal_actions, is_shortest_path_problem

logger = logging.getLogger(__name__)

DEFAULT_SEARCH_STEPS: Final = 3_000_000  # Enough for most mazes, and takes a fraction of a second.
_COST_TOLERANCE: Final = 1e-7  # Paths whose costs differ by no more than this are equally good.


@dataclass(frozen=True)
class RestartConfig:
    # The simulated steps in the first attempt. Fewer abandon a bad branch sooner, but also a good one.
    initial_step_limit: int = 2000
    # The increase after each attempt. Higher reaches an exhaustive proof sooner, with fewer random attempts.
    growth_percent: int = 10


CONFIG: Final = RestartConfig()


class SearchStatus(JitEnum):
    FOUND = 0
    INFEASIBLE = 1  # The search was exhaustive, so no solution exists.
    UNDECIDED = 2  # The search reached a limit, or was stopped.


class PathController(NamedTuple):
    table: RuleTable
    is_minimal: bool  # Whether it is proved that no smaller controller follows an optimal path.


class OptimalPaths(NamedTuple):
    is_optimal: BoolArray  # (state_count, action_count): whether the action begins an optimal path.
    distances: FloatArray  # (state_count,): that path's cost or length. Each optimal action decreases it.


def find_optimal_paths(problem: Problem) -> OptimalPaths | None:
    """Return None unless `problem` is deterministic, has one start, and has an optimal path to a goal."""
    model = problem.model
    outcomes = model.outcomes
    if not (model.is_deterministic and len(model.initial.state) == 1 and model.spaces.has_goal):
        return None
    reaches_goal = outcomes.ending == Ending.GOAL
    if is_shortest_path_problem(problem):
        assert problem.path_costs is not None
        costs = problem.objective.goal_reward * reaches_goal - outcomes.reward
        distances = problem.path_costs
    else:
        # Among the actions with an optimal value, take those that reach a goal in the fewest steps.
        optimal_actions = find_optimal_actions(problem)
        costs = np.where(optimal_actions.ravel(), 1.0, np.inf)
        distances = compute_goal_distances(model, optimal_actions)
        if distances[model.initial.state[0]] > problem.objective.horizon:
            return None
    terminal_distances = np.where(reaches_goal, 0, np.inf)
    is_nonterminal = outcomes.ending == Ending.CONTINUES
    next_distances = np.where(is_nonterminal, distances[outcomes.next_state], terminal_distances)
    action_distances = (costs + next_distances).reshape(-1, model.actions)
    is_optimal = (action_distances <= distances[:, None] + _COST_TOLERANCE) & model.enabled
    return OptimalPaths(is_optimal, distances)


def build_unit_cost_problem(
    spaces: Spaces,
    next_states: IntArray,
    observations: IntArray,
    endings: IntArray,
    initial_states: IntArray,
    step_limit: int,
) -> Problem:
    """Build a deterministic problem in which each step costs 1, and reaching a goal earns 1.

    Args:
        next_states: (state_count, action_count).
        observations: (state_count,). The observation that each state emits.
        endings: (state_count,). The `Ending` on entering each state.
        initial_states: They are equally probable.
    """
    next_state = next_states.ravel().astype(np.uint32)
    state_observations = observations.astype(np.uint32)
    ending = endings.astype(np.uint8)[next_state]
    outcomes = TransitionTable(
        indptr=np.arange(len(next_state) + 1, dtype=np.uint32),
        probability=np.ones(len(next_state)),
        next_state=next_state,
        observation=state_observations[next_state],
        reward=np.where(ending == Ending.GOAL, 0.0, -1.0),
        ending=ending,
    )
    initial = InitialDistribution(
        probability=np.full(len(initial_states), 1 / len(initial_states)),
        state=initial_states.astype(np.uint32),
        observation=state_observations[initial_states],
    )
    return Problem(POMDP(spaces, outcomes, initial), Objective(step_limit, goal_reward=1.0))


def find_smallest_path_controller(problem: Problem, rng: Rng, max_step_count: int) -> PathController:
    """Return the last result of `iter_path_controllers`. `find_optimal_paths` must apply to `problem`."""
    paths = find_optimal_paths(problem)
    assert paths is not None
    *_, smallest = iter_path_controllers(problem, paths, rng, max_step_count, should_stop=lambda: False)
    return smallest


def iter_path_controllers(
    problem: Problem, paths: OptimalPaths, rng: Rng, max_step_count: int, should_stop: Callable[[], bool]
) -> Iterator[PathController]:
    """Yield at least one controller that follows one of `paths`. None is larger than the one before.

    Args:
        max_step_count: The approximate limit on simulated steps in the search for each size.
        should_stop: It is polled between restarts.
    """
    path = _trace_optimal_path(problem.model, paths.is_optimal)
    smallest = build_path_controller(path, len(problem.spaces.allowed))
    while smallest.node_count > 1:
        yield PathController(smallest, is_minimal=False)
        node_count = smallest.node_count - 1
        status, table = _search_with_restarts(problem, paths, node_count, rng, max_step_count, should_stop)
        logger.debug("Backtracking search with %d nodes: %s", node_count, status.name)
        if status != SearchStatus.FOUND:
            yield PathController(smallest, is_minimal=status == SearchStatus.INFEASIBLE)
            return
        smallest = minimize_controller(table, table.action != NO_RULE)
    yield PathController(smallest, is_minimal=True)


def _trace_optimal_path(model: POMDP, is_optimal: BoolArray) -> list[tuple[int, int]]:
    """Return (observation, action) steps to a goal. Each action is repeated for as long as it is optimal."""
    outcomes = model.outcomes
    state = int(model.initial.state[0])
    observation = int(model.initial.observation[0])
    action = 0
    path = []
    while True:
        if not is_optimal[state, action]:
            action = int(is_optimal[state].argmax())
        path.append((observation, action))
        outcome = state * model.actions + action
        if outcomes.ending[outcome] == Ending.GOAL:
            return path
        state = int(outcomes.next_state[outcome])
        observation = int(outcomes.observation[outcome])


def build_path_controller(path: Sequence[tuple[int, int]], observation_count: int) -> RuleTable:
    """Build a controller that follows the (observation, action) `path`, with a new node at each conflict."""
    # The path is processed in reverse, so that each rule's next node exists already.
    reversed_nodes: list[dict[int, tuple[int, int]]] = [{}]
    for observation, action in reversed(path):
        rule = (action, len(reversed_nodes) - 1)
        if reversed_nodes[-1].setdefault(observation, rule) != rule:
            reversed_nodes.append({observation: rule})
    table = RuleTable.empty(len(reversed_nodes), observation_count)
    for node, rules in enumerate(reversed(reversed_nodes)):
        for observation, (action, reversed_target) in rules.items():
            table.action[node, observation] = action
            table.target[node, observation] = len(reversed_nodes) - 1 - reversed_target
    return minimize_controller(table, table.action != NO_RULE)


class _BacktrackFrame(Record):
    """A point where the simulation needed a new rule. A choice encodes a pair (action, target node)."""

    state: int
    observation: int
    node: int
    used_node_count: int
    first_choice: int  # The choices are tried in cyclic order from this random one.
    tried_count: int


def _search_with_restarts(
    problem: Problem,
    paths: OptimalPaths,
    node_count: int,
    rng: Rng,
    max_step_count: int,
    should_stop: Callable[[], bool],
) -> tuple[SearchStatus, RuleTable]:
    model = problem.model
    table = RuleTable.empty(node_count, len(model.spaces.allowed))
    max_depth = min(table.action.size, problem.objective.horizon)
    stack = allocate_records(_BacktrackFrame, max_depth + 1)
    stack[0] = _BacktrackFrame.create(
        state=model.initial.state[0], observation=model.initial.observation[0], used_node_count=1
    )
    status = SearchStatus.UNDECIDED
    step_limit = CONFIG.initial_step_limit
    step_count = 0
    while status == SearchStatus.UNDECIDED and step_count < max_step_count and not should_stop():
        table.action[:] = NO_RULE
        status = SearchStatus(_search_rules(model.outcomes, paths.is_optimal, table, stack, rng, step_limit))
        step_count += step_limit
        step_limit += step_limit * CONFIG.growth_percent // 100
    return status, table


@jit_kernel
def _search_rules(
    outcomes: TransitionTable,
    is_optimal: BoolArray,
    table: RuleTable,
    stack: NDArray[Any],
    rng: Rng,
    step_limit: int,
) -> int:
    """Fill the empty `table` by depth-first search from the frame `stack[0]`. Return a `SearchStatus`."""
    action_count = is_optimal.shape[1]
    stack[0].tried_count = 0
    depth = 0
    step_count = 0
    while depth >= 0 and step_count < step_limit:
        frame = stack[depth]
        state = frame.state
        observation = frame.observation
        node = frame.node
        # Unused nodes are interchangeable, so only the first of them is tried.
        target_count = min(frame.used_node_count + 1, len(table.action))
        choice_count = action_count * target_count
        if frame.tried_count == 0:
            first_action = draw_index(rng, action_count)
            first_target = node if draw_index(rng, 2) else draw_index(rng, target_count)
            frame.first_choice = first_action * target_count + first_target
        if frame.tried_count == choice_count:
            table.action[node, observation] = NO_RULE
            depth -= 1
            continue
        action, target = divmod((frame.first_choice + frame.tried_count) % choice_count, target_count)
        frame.tried_count += 1
        table.action[node, observation] = action
        table.target[node, observation] = target

        # Simulate until the goal, a missing rule or a suboptimal action.
        while action != NO_RULE and is_optimal[state, action]:
            outcome = state * action_count + action
            if outcomes.ending[outcome] == Ending.GOAL:
                return SearchStatus.FOUND
            node = to_signed(table.target[node, observation])
            state = to_signed(outcomes.next_state[outcome])
            observation = to_signed(outcomes.observation[outcome])
            action = to_signed(table.action[node, observation])
            step_count += 1
        if action == NO_RULE:
            depth += 1
            child = stack[depth]
            child.state = state
            child.observation = observation
            child.node = node
            child.used_node_count = max(frame.used_node_count, target + 1)
            child.tried_count = 0
    return SearchStatus.INFEASIBLE if depth < 0 else SearchStatus.UNDECIDED
