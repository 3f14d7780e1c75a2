"""The sawtooth upper bound on the value of beliefs (Hauskrecht, 2000).

The optimal value function is convex. So upper bounds at the corners of the belief simplex, and at a set of
interior points, bound it everywhere. The sawtooth approximation interpolates with one point p at a time:

    U(b) = corners(b) - max over p of ratio(b, p) * (corners(p) - U(p))

where corners(b) interpolates the corner values linearly, and ratio(b, p) = min over s of b(s) / p(s).
The result is also capped by the fast informed bound.
"""

from typing import Final, NamedTuple

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.jit.compiler import jit_kernel, jit_struct
from clew.jit.records import Record
from clew.planning import cost_model
from clew.planning.fsc.factored_model import FactoredModel
from clew.planning.point_based.beliefs import BeliefStack

_MAX_POINT_COUNT: Final = 50_000
_MAX_ENTRY_COUNT: Final = 4_000_000
_NO_POINT: Final = -1
_MIN_RELATIVE_IMPROVEMENT: Final = 1e-10
_SAME_BELIEF_RATIO: Final = 1 - 1e-13  # With a higher ratio(b, p), b and p count as the same belief.


class _SawtoothScalars(Record):
    cost: float
    best_point: int  # The maximizing point in the last call of `evaluate`, or _NO_POINT.
    best_ratio: float  # That point's ratio.


@jit_struct
class SawtoothBound(NamedTuple):
    model: FactoredModel
    informed_q: FloatArray  # (state_count, action_count): the fast informed bound.
    corner_values: FloatArray  # (state_count,): the bound at the belief that is certain of each state.
    # Tighter corner values from backups. They would invalidate `point_gaps`, so only `prune` applies them.
    pending_corner_values: FloatArray
    points: BeliefStack  # U(p) is each header's `upper_bound`.
    point_gaps: FloatArray  # corners(p) - U(p)
    # For each state, a linked list of the points in which it is the most probable. A point's ratio is zero
    # unless the belief contains that state, so `evaluate` scans only the lists of the belief's support.
    list_heads: IntArray
    next_point: IntArray
    scalars: _SawtoothScalars
    dense_belief: FloatArray  # Scratch space, which is zero between calls.
    action_scratch: FloatArray

    @classmethod
    def create(cls, model: FactoredModel, informed_q: FloatArray, corner_values: FloatArray) -> SawtoothBound:
        return cls(
            model=model,
            informed_q=informed_q,
            corner_values=corner_values.copy(),
            pending_corner_values=corner_values.copy(),
            points=BeliefStack.create(_MAX_POINT_COUNT, _MAX_ENTRY_COUNT),
            point_gaps=np.empty(_MAX_POINT_COUNT),
            list_heads=np.full(model.state_count, _NO_POINT),
            next_point=np.empty(_MAX_POINT_COUNT, np.int64),
            scalars=_SawtoothScalars.create(),
            dense_belief=np.zeros(model.state_count),
            action_scratch=np.zeros(model.action_count),
        )

    @property
    def has_pending_corners(self) -> bool:
        return bool((self.pending_corner_values < self.corner_values).any())

    def prune(self) -> SawtoothBound:
        """Return a copy with the pending corner values and no dominated points. Kernels cannot call this."""
        pruned = SawtoothBound.create(self.model, self.informed_q, self.pending_corner_values)
        _insert_newest_first(pruned, self.points)
        return pruned

    def evaluate(self, beliefs: BeliefStack, index: int) -> float:
        """Return the bound at belief `index`, and store it in that belief's `upper_bound`."""
        belief = beliefs.headers[index]
        points = self.points
        scalars = self.scalars
        corner_bound = beliefs.compute_expectation(index, self.corner_values)
        informed_bound = -np.inf
        for action in range(self.model.action_count):
            action_bound = beliefs.compute_expectation(index, self.informed_q[:, action])
            informed_bound = max(informed_bound, action_bound)
        for entry in range(belief.start, belief.end):
            self.dense_belief[beliefs.states[entry]] = beliefs.weights[entry]

        reduction = max(corner_bound - informed_bound, 0.0)
        scalars.best_point = _NO_POINT
        point_count = 0
        point_entry_count = 0
        for entry in range(belief.start, belief.end):
            point = self.list_heads[beliefs.states[entry]]
            while point != _NO_POINT:
                required_ratio = reduction / self.point_gaps[point]
                ratio = 1.0
                for point_entry in range(points.headers[point].start, points.headers[point].end):
                    belief_weight = self.dense_belief[points.states[point_entry]]
                    ratio = min(ratio, belief_weight / points.weights[point_entry])
                    point_entry_count += 1
                    if ratio <= required_ratio:
                        break
                if ratio > required_ratio:
                    reduction = ratio * self.point_gaps[point]
                    scalars.best_point = point
                    scalars.best_ratio = ratio
                point_count += 1
                point = self.next_point[point]

        for entry in range(belief.start, belief.end):
            self.dense_belief[beliefs.states[entry]] = 0
        scalars.cost += cost_model.estimate_sawtooth_lookup(
            belief.end - belief.start, self.model.action_count, point_count, point_entry_count
        )
        belief.upper_bound = corner_bound - reduction
        return corner_bound - reduction

    def evaluate_mean(self, successors: BeliefStack) -> float:
        """Return the probability-weighted sum of the bound over `successors`."""
        total = 0.0
        for index in range(successors.get_size()):
            total += successors.headers[index].probability * self.evaluate(successors, index)
        return total

    def backup(self, beliefs: BeliefStack, index: int, successors: BeliefStack) -> int:
        """Apply a Bellman backup at belief `index`, given its `successors` under every available action.

        Return the available action with the highest upper bound.
        """
        model = self.model
        action_values = self.action_scratch
        for action in range(model.action_count):
            action_values[action] = beliefs.compute_expectation(index, model.reward[:, action])
        for successor_index in range(successors.get_size()):
            successor = successors.headers[successor_index]
            value = self.evaluate(successors, successor_index)
            action_values[successor.action] += model.discount * successor.probability * value

        best_action = 0
        best_value = -np.inf
        # The point also bounds beliefs whose observation offers other actions, so it must cover those too.
        unavailable_bound = -np.inf
        for action in range(model.action_count):
            if not model.action_mask[beliefs.headers[index].observation, action]:
                action_bound = beliefs.compute_expectation(index, self.informed_q[:, action])
                unavailable_bound = max(unavailable_bound, action_bound)
            elif action_values[action] > best_value:
                best_action = action
                best_value = action_values[action]
        self.insert_point(beliefs, index, max(best_value, unavailable_bound))
        return best_action

    def insert_point(self, beliefs: BeliefStack, index: int, value: float) -> None:
        """Record that `value` bounds belief `index`, if it improves the bound and there is capacity."""
        if value >= self.evaluate(beliefs, index) - _MIN_RELATIVE_IMPROVEMENT * abs(value):
            return
        belief = beliefs.headers[index]
        support_size = belief.end - belief.start
        if support_size == 1:
            state = beliefs.states[belief.start]
            self.pending_corner_values[state] = min(value, self.pending_corner_values[state])
        if self.scalars.best_point != _NO_POINT and self.scalars.best_ratio > _SAME_BELIEF_RATIO:
            point = self.scalars.best_point
        elif self.points.has_capacity(support_size):
            point = self.append_point(beliefs, index)
        else:
            return
        self.points.headers[point].upper_bound = value
        self.point_gaps[point] = beliefs.compute_expectation(index, self.corner_values) - value

    def append_point(self, beliefs: BeliefStack, index: int) -> int:
        """Copy belief `index` to `points`, link it into its list, and return its index there."""
        points = self.points
        point = points.get_size()
        points.push(beliefs, index, 0.0)
        start = points.headers[point].start
        # The most probable state goes first, since it most often ends the scan for the ratio.
        for entry in range(start + 1, points.headers[point].end):
            if points.weights[entry] > points.weights[start]:
                points.swap_entries(entry, start)
        self.next_point[point] = self.list_heads[points.states[start]]
        self.list_heads[points.states[start]] = point
        return point


@jit_kernel
def _insert_newest_first(bound: SawtoothBound, points: BeliefStack) -> None:
    """Newer points tend to be tighter, so in this order `insert_point` rejects most dominated points."""
    for index in range(points.get_size() - 1, -1, -1):
        bound.insert_point(points, index, points.headers[index].upper_bound)
