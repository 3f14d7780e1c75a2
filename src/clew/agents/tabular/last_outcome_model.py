"""The deterministic model of textbook Dyna-Q, which stores the last outcome of each state-action pair.

Planning updates are limited by memory bandwidth, so an outcome is packed into eight bytes. That covers the
common case: a step that is not terminal and pays the default reward. Other rewards are in a separate array.
"""

from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.agents.action_values import compute_row_max
from clew.agents.base import Brief
from clew.agents.tabular.q_table import QTable
from clew.agents.update_rules import interpolate, is_terminal
from clew.array_types import FloatArray, IndexArray
from clew.jit.compiler import jit_struct, to_unsigned
from clew.jit.intrinsics import likely
from clew.jit.random import advance_lcg, draw_bits, scale_to_range
from clew.jit.records import Record, allocate_records

_STORED_REWARD_FLAG: Final = 2**31  # Added to the next state if the reward is in `rewards`.
_TERMINAL_CODE: Final = 2**32 - 1  # Replaces the next state after a terminal step. It includes the flag.


class _PackedOutcome(Record):
    state_action: np.uint32  # state * action_count + action
    next_state_code: np.uint32


class _LastOutcomeScalars(Record):
    pair_count: int  # The number of pairs visited.
    default_reward: float  # The first reward that was recorded.


@jit_struct
class LastOutcomeModel(NamedTuple):
    pair_numbers: IndexArray  # (state_count, action_count): 1 + the index in `outcomes`, or 0 if unvisited.
    outcomes: NDArray[Any]  # _PackedOutcome records.
    rewards: FloatArray  # Parallel to `outcomes`.
    scalars: _LastOutcomeScalars

    @classmethod
    def create(cls, brief: Brief) -> LastOutcomeModel:
        """Allocate an empty model whose states are the observations of `brief`."""
        pair_capacity = brief.observations * brief.actions
        return cls(
            pair_numbers=np.zeros((brief.observations, brief.actions), np.uint32),
            outcomes=allocate_records(_PackedOutcome, pair_capacity),
            rewards=np.zeros(pair_capacity),
            scalars=_LastOutcomeScalars.create(),
        )

    def record_step(self, state: int, action: int, reward: float, next_state: int, ending: int) -> None:
        scalars = self.scalars
        pair = (to_unsigned(state), to_unsigned(action))
        if not likely(self.pair_numbers[pair] != 0):
            if scalars.pair_count == 0:
                scalars.default_reward = reward
            scalars.pair_count += 1
            self.pair_numbers[pair] = scalars.pair_count

        index = to_unsigned(self.pair_numbers[pair] - 1)
        outcome = self.outcomes[index]
        outcome.state_action = state * self.pair_numbers.shape[1] + action
        outcome.next_state_code = next_state
        if is_terminal(ending) or reward != scalars.default_reward:
            outcome.next_state_code = (
                _TERMINAL_CODE if is_terminal(ending) else next_state + _STORED_REWARD_FLAG
            )
            self.rewards[index] = reward

    def update_random_pairs(self, q_table: QTable, update_count: int) -> None:
        """Update `update_count` pairs of `q_table`, sampled uniformly from the visited ones.

        `q_table` must have no argmax cache.
        """
        # With no updates, the random sequence stays the same as Q-learning's.
        random_bits = draw_bits(q_table.rng) if update_count else np.uint64(0)
        flat_q = q_table.rows.view(np.float64)
        # Read once, because the compiler would reload record fields after each store to `flat_q`.
        pair_count = self.scalars.pair_count
        default_reward = self.scalars.default_reward
        alpha = q_table.rates.alpha
        gamma = q_table.rates.gamma

        for _ in range(update_count):
            random_bits = advance_lcg(random_bits)
            index = to_unsigned(scale_to_range(random_bits, pair_count))
            state_action = self.outcomes[index].state_action
            code = self.outcomes[index].next_state_code
            if likely(code < _STORED_REWARD_FLAG):
                target = default_reward + gamma * compute_row_max(q_table.rows[code])
            else:
                next_state = to_unsigned(code - _STORED_REWARD_FLAG)
                target = q_table.compute_target(self.rewards[index], next_state, code == _TERMINAL_CODE)
            flat_q[state_action] = interpolate(flat_q[state_action], target, alpha)
