"""A compiled environment that samples the transitions of a known model."""

from typing import NamedTuple

import numpy as np

from clew.array_types import BoolArray, FloatArray
from clew.core.lazy import cache_weakly
from clew.core.objective import sum_remaining_discounts
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.spaces import Ending
from clew.core.transitions import InitialDistribution, TransitionTable
from clew.jit.compiler import jit_inline, jit_struct, to_signed, to_unsigned
from clew.jit.intrinsics import likely
from clew.jit.random import Rng, draw_bits, draw_uniform
from clew.jit.records import Record
from clew.simulation.sampling_table import BUCKET_SHIFT, NO_DELTA, SamplingTable


class _Scalars(Record):
    state: int
    failure_step_reward: float
    discount: float


@jit_struct
class Simulator(NamedTuple):
    outcomes: TransitionTable
    sampling_table: SamplingTable
    initial: InitialDistribution
    initial_cdf: FloatArray
    action_count: int
    rng: Rng
    # Initial states have their own stream, so that skipping the draws of cached options cannot change them.
    start_rng: Rng
    visited: BoolArray | None
    scalars: _Scalars

    @classmethod
    def from_problem(cls, problem: Problem, rng: Rng, visited: BoolArray | None = None) -> Simulator:
        """Create a simulator that draws from `rng`.

        If `visited` is given, with shape (state_count,), it marks each state in which an action is taken.
        """
        model = problem.model
        objective = problem.objective
        sampling_table, initial_cdf = _build_sampling_tables(model)
        return cls(
            outcomes=model.outcomes,
            sampling_table=sampling_table,
            initial=model.initial,
            initial_cdf=initial_cdf,
            action_count=model.actions,
            rng=rng,
            start_rng=Rng.create(state=draw_bits(rng)),
            visited=visited,
            scalars=_Scalars.create(
                failure_step_reward=objective.failure_step_reward, discount=objective.discount
            ),
        )

    def reset(self) -> int:
        low = 0
        high = len(self.initial_cdf) - 1
        draw = draw_uniform(self.start_rng) if high > 0 else 0.0
        while low < high:
            middle = (low + high) // 2
            if self.initial_cdf[middle] <= draw:
                low = middle + 1
            else:
                high = middle
        self.scalars.state = self.initial.state[low]
        return self.initial.observation[low]  # type: ignore[no-any-return]

    def step(self, action: int, steps_left: int) -> tuple[int, float, int, int]:
        table = self.sampling_table
        outcomes = self.outcomes
        scalars = self.scalars
        state = to_unsigned(scalars.state)
        _mark_visited(self.visited, state)
        draw = to_signed(draw_bits(self.rng) >> np.uint64(32))

        # The fast path looks the outcome up by the draw's band.
        band_offset = table.band_offsets[to_unsigned(draw >> BUCKET_SHIFT)]
        if likely(band_offset >= 0):
            delta = table.deltas[np.uint64(table.pattern_offsets[state] + band_offset + action)]
            if likely(delta != NO_DELTA):
                packed = (state << table.state_shift) + delta
                scalars.state = packed >> table.state_shift
                return to_unsigned(packed & table.observation_mask), table.common_reward, Ending.CONTINUES, 1

        outcome = table.find_outcome(outcomes, to_unsigned(state * self.action_count + action), draw)
        scalars.state = outcomes.next_state[outcome]
        reward = outcomes.reward[outcome]
        ending = to_signed(outcomes.ending[outcome])
        if ending == Ending.TERMINATED and scalars.failure_step_reward:
            reward += scalars.failure_step_reward * sum_remaining_discounts(scalars.discount, 1, steps_left)
        return outcomes.observation[outcome], reward, ending, 1


@cache_weakly
def _build_sampling_tables(model: POMDP) -> tuple[SamplingTable, FloatArray]:
    """Return the table for transitions, and the cumulative probabilities of the initial states."""
    return SamplingTable.from_model(model), model.initial.probability.cumsum()


@jit_inline
def _mark_visited(visited: BoolArray | None, state: int) -> None:
    """Numba removes the test for None at compile time only if it is on a function's argument."""
    if visited is not None:
        visited[state] = True
