"""The deterministic model that rules define, and its plans of at most L × the shortest length.

The plans are represented as a subgraph, so the cost does not depend on their number. An edge from u to v is
on a plan if distance(start, u) + 1 + distance(v, goal) is within that start's length limit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

import numpy as np

from clew.algorithms.csr import build_indptr
from clew.algorithms.shortest_paths import PredecessorIndex, compute_shortest_distances
from clew.array_types import BoolArray, FloatArray, IndexArray, IntArray

NO_INDEX: Final = -1  # In place of the index of a state or an observation.
UNREACHABLE: Final = 2**40  # The distance of a state that has no path to a goal.
_ROUNDING_TOLERANCE: Final = 1e-9  # Keeps 1.15 × 20 from rounding down to 22.


@dataclass(frozen=True, eq=False)
class SymbolicModel:
    """One task according to the rules. Its states are those of the rules, and may differ from the world's."""

    state_names: list[str]
    # (state_count, action_count): NONE where the rules do not allow the action, and in every goal.
    next_state: IntArray
    next_state_with_goals: IntArray  # The same, but including the transitions out of goals.
    hard_constraints: BoolArray  # (observation_count, action_count): True where the action is prohibited.
    observation: IntArray  # (state_count,): NONE if the world has no matching observation.
    starts: IntArray  # The indexes of the initial states that are not goals.
    goals: BoolArray  # (state_count,)
    source: str  # The name of the rules in error messages.
    # (state_count,): proximity to a wall of the believed map, from 0 to 1. None without a metric map.
    inflation_costs: FloatArray | None = None
    _plan_graphs: dict[float, PlanGraph] = field(default_factory=dict)  # A cache, by stretch.

    @cached_property
    def goal_distances(self) -> IntArray:
        """(state_count,): the length of the shortest plan from each state, or UNREACHABLE."""
        predecessors = PredecessorIndex.from_successors(*self.build_successor_lists())
        return _to_integer_distances(
            compute_shortest_distances(predecessors, np.where(self.goals, 0, np.inf))
        )

    @cached_property
    def plan_lengths(self) -> IntArray:
        """(state_count, action_count): the length of the shortest plan that begins with each pair.

        It is more than UNREACHABLE if there is no such plan.
        """
        return np.where(self.next_state == NO_INDEX, UNREACHABLE, self.goal_distances[self.next_state]) + 1

    def build_successor_lists(self) -> tuple[IndexArray, IndexArray]:
        """Return the transitions in CSR form: `indptr` by state, and the next state of each edge."""
        states, actions = np.nonzero(self.next_state != NO_INDEX)
        indptr = build_indptr(states, len(self.next_state))
        return indptr.astype(np.uint32), self.next_state[states, actions].astype(np.uint32)

    def build_plan_graph(self, stretch: float = 1.0) -> PlanGraph:
        """Return the plans of at most `stretch` times the shortest length. The result is cached."""
        if stretch not in self._plan_graphs:
            self._plan_graphs[stretch] = PlanGraph(self, stretch)
        return self._plan_graphs[stretch]


class PlanGraph:
    """A set of plans. A plan is a sequence of actions from a start that ends on first reaching a goal.

    Attributes:
        starts: The model's initial states from which a goal is reachable.
        length_limits: (state_count,). The maximum length of a plan from each state, or 0 if it has none.
        max_length: The largest length limit among `starts`.
        is_on_plan: (state_count, action_count). True for the pairs that are on some plan.
    """

    def __init__(self, model: SymbolicModel, stretch: float) -> None:
        self.model = model
        self.stretch = stretch
        has_plan = model.goal_distances < UNREACHABLE
        self.starts = model.starts[has_plan[model.starts]]
        stretched_distances = np.floor(model.goal_distances * stretch + _ROUNDING_TOLERANCE)
        self.length_limits = np.where(has_plan, stretched_distances, 0).astype(np.int64)
        self.max_length = int(self.length_limits[self.starts].max(initial=0))
        self.is_on_plan: BoolArray = model.plan_lengths <= self._compute_remaining_steps()[:, None]

    def _compute_remaining_steps(self) -> IntArray:
        """Return, for each state, the maximum over starts of the length limit minus the distance to it."""
        # Successor lists are the predecessor lists of the reversed graph, so this searches from the starts.
        indptr, next_states = self.model.build_successor_lists()
        reversed_graph = PredecessorIndex(indptr, np.arange(len(next_states), dtype=np.uint32), next_states)
        start_costs = np.full(len(self.length_limits), np.inf)
        start_costs[self.starts] = -self.length_limits[self.starts]
        return -_to_integer_distances(compute_shortest_distances(reversed_graph, start_costs))

    def count(self) -> int:
        """Return the exact number of plans, by dynamic programming with arbitrary-precision integers."""
        model = self.model
        plan_count = 0
        # path_counts[i] partial plans have reached states[i] with `remaining_steps` left.
        states = np.zeros(0, np.int64)
        path_counts = np.zeros(0, object)
        for remaining_steps in range(self.max_length, 0, -1):
            new_starts = self.starts[self.length_limits[self.starts] == remaining_steps]
            states = np.append(states, new_starts)
            path_counts = np.append(path_counts, np.ones(len(new_starts), object))

            sources, actions = np.nonzero(model.plan_lengths[states] <= remaining_steps)
            edge_path_counts = path_counts[sources]
            states, targets = np.unique(model.next_state[states[sources], actions], return_inverse=True)
            path_counts = np.zeros(len(states), object)
            np.add.at(path_counts, targets, edge_path_counts)
            plan_count += sum(path_counts[model.goals[states]])
        return plan_count

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        """Yield the actions of each plan, lazily and depth first."""
        model = self.model
        for start in self.starts:
            stack: list[tuple[int, tuple[int, ...]]] = [(start, ())]
            while stack:
                state, plan = stack.pop()
                if model.goals[state]:
                    yield plan
                remaining_steps = self.length_limits[start] - len(plan)
                actions = np.flatnonzero(model.plan_lengths[state] <= remaining_steps).tolist()
                stack += ((model.next_state[state, action], (*plan, action)) for action in reversed(actions))

    def compute_action_mask(self, observation_count: int) -> BoolArray:
        """Return a mask of shape (observation_count, action_count), True for the pairs on some plan."""
        observations = self.model.observation
        states, actions = np.nonzero(self.is_on_plan & (observations != NO_INDEX)[:, None])
        mask = np.zeros((observation_count, self.is_on_plan.shape[1]), bool)
        mask[observations[states], actions] = True
        return mask

    def map_observations_to_states(self, observation_count: int) -> IntArray:
        """Return, for each observation, a non-goal state that emits it and can reach a goal, or NONE.

        Among aliased states, one that is on a plan is preferred.
        """
        model = self.model
        is_candidate = (model.observation != NO_INDEX) & (model.goal_distances < UNREACHABLE) & ~model.goals
        candidates = np.flatnonzero(is_candidate)
        is_on_plan = self.is_on_plan[candidates].any(axis=1)
        candidates = candidates[np.argsort(~is_on_plan, kind="stable")]
        observations, first_indexes = np.unique(model.observation[candidates], return_index=True)
        states = np.full(observation_count, NO_INDEX)
        states[observations] = candidates[first_indexes]
        return states


def _to_integer_distances(distances: FloatArray) -> IntArray:
    return np.asarray(np.minimum(distances, UNREACHABLE), np.int64)
