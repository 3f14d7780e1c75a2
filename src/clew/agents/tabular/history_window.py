"""A sliding window of recent steps, which maps a history and an observation to a row of a Q-table.

A history is encoded as an integer with one digit for each step, most recent last. The digit of a step is
1 + observation * action_count + action, so the empty history is 0. A context is a history and the current
observation. The first rows are the contexts with an empty history; the others are assigned on first use.
"""

from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.hash_table import NOT_FOUND, HashTable, insert_keys
from clew.array_types import IntArray
from clew.core.minimization import remove_unreachable_nodes
from clew.core.rule_table import RuleTable
from clew.errors import InputError
from clew.jit.compiler import jit_struct, to_signed
from clew.jit.records import Record

_EMPTY_HISTORY: Final = 0
_MAX_CONTEXT_KEY: Final = 2**62


class _WindowState(Record):
    history: int


@jit_struct
class HistoryWindow(NamedTuple):
    observation_count: int
    action_count: int
    oldest_digit_weight: int  # base ** (length - 1), or 0 if the length is 0.
    contexts: HashTable  # The keys are history * observation_count + observation.
    state: _WindowState

    @classmethod
    def create(
        cls, length: int, observation_count: int, action_count: int, max_context_count: int
    ) -> HistoryWindow:
        """Allocate an empty window.

        Args:
            length: The number of steps in a full history.
            max_context_count: The limit on contexts with a nonempty history. Any further context shares the
                row of its observation with an empty history.
        """
        base = observation_count * action_count + 1
        history_count = base**length
        if history_count * observation_count >= _MAX_CONTEXT_KEY:
            raise InputError(
                f"Bad sarsa-lambda parameter window: {length} is too long for "
                f"{observation_count:,} observations."
            )
        return cls(
            observation_count,
            action_count,
            oldest_digit_weight=history_count // base,
            contexts=HashTable.create(min(max_context_count, (history_count - 1) * observation_count)),
            state=_WindowState.create(),
        )

    @property
    def row_count(self) -> int:
        """The number of rows that the Q-table needs."""
        return self.observation_count + len(self.contexts.keys)

    def copy_from(self, source: HistoryWindow, length: int) -> None:
        """Fill this empty window from `source`, which has fewer observations. Kernels cannot call this.

        Both hold `length` steps. Contexts keep their order, and digits keep their values in the larger base.
        """
        source_base = source.observation_count * self.action_count + 1
        base = self.observation_count * self.action_count + 1
        positions = np.arange(length)

        def convert_histories(histories: IntArray) -> IntArray:
            digits = histories[:, None] // source_base**positions % source_base
            return np.asarray(digits @ base**positions)

        source_keys = source.contexts.keys[: source.contexts.get_size()]
        histories, observations = np.divmod(source_keys, source.observation_count)
        keys = convert_histories(histories) * self.observation_count + observations
        insert_keys(self.contexts, keys, np.empty_like(keys))
        self.state.history = convert_histories(np.array([source.state.history]))[0]

    def clear_history(self) -> None:
        self.state.history = _EMPTY_HISTORY

    def append_step(self, observation: int, action: int) -> None:
        self.state.history = self.compute_next_history(self.state.history, observation, action)

    def compute_next_history(self, history: int, observation: int, action: int) -> int:
        """Drop the oldest digit of `history`, and append a step. From Python, it also takes arrays."""
        if self.oldest_digit_weight == 0:
            return history
        base = self.observation_count * self.action_count + 1
        return history % self.oldest_digit_weight * base + observation * self.action_count + action + 1

    def find_row(self, observation: int) -> int:
        """Return the row of the current history and `observation`, assigning one if the context is new."""
        history = self.state.history
        if history == _EMPTY_HISTORY:
            return to_signed(observation)
        context = self.contexts.insert(history * self.observation_count + observation)
        return to_signed(observation) if context == NOT_FOUND else self.observation_count + context

    def build_controller(self, best_actions: IntArray) -> RuleTable:
        """Return a controller with a node for each history, given `best_actions` of shape (row_count,).

        A context that has no row takes the action of its observation with an empty history.
        """
        keys = self.contexts.keys[: self.contexts.get_size()]
        context_histories, context_observations = np.divmod(keys, self.observation_count)
        node_histories = np.union1d([_EMPTY_HISTORY], context_histories)
        context_nodes = np.searchsorted(node_histories, context_histories)

        table = RuleTable.empty(len(node_histories), self.observation_count)
        table.action[:] = best_actions[: self.observation_count]
        table.action[context_nodes, context_observations] = best_actions[self.observation_count :][
            : len(keys)
        ]

        observations = np.arange(self.observation_count)
        next_histories = self.compute_next_history(node_histories[:, None], observations, table.action)  # type: ignore[arg-type]
        has_node = np.isin(next_histories, node_histories)
        table.target[:] = np.where(has_node, np.searchsorted(node_histories, next_histories), 0)
        return remove_unreachable_nodes(table)[0]
