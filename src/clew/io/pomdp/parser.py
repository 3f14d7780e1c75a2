"""Parse the `T:`, `O:` and `R:` statements of a `.POMDP` file into sparse tables."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from clew.core.transitions import validate_outcome_count
from clew.envs.arrays import normalize_rows
from clew.envs.world import PomdpFileTables
from clew.io.pomdp.assignments import WILDCARD_INDEX, AssignmentTable
from clew.io.pomdp.preamble import NameSet, Preamble
from clew.io.pomdp.syntax import Statement, Tokenizer


class PomdpFile:
    """A parsed `.POMDP` file, whose wildcards are not yet expanded.

    Args:
        text: The file's content.
        source_name: The file's name in error messages.

    Attributes:
        rewards: The values of `R:`, indexed by [action, state, next_state, observation].
    """

    def __init__(self, text: str, source_name: str) -> None:
        self.source_name = source_name
        self._tokenizer = Tokenizer(text, source_name)
        statements = list(self._tokenizer.iterate_statements())
        self.preamble = Preamble(statements, self._tokenizer)

        actions = self.preamble.actions
        states = self.preamble.states
        observations = self.preamble.observations
        axes = {
            "T": (actions, states, states),
            "O": (actions, states, observations),
            "R": (actions, states, states, observations),
        }
        self._tables = {
            keyword: AssignmentTable(source_name, tuple(axis.size for axis in table_axes))
            for keyword, table_axes in axes.items()
        }
        self.rewards = self._tables["R"]
        for statement in statements:
            if statement.keyword == "O" and self.preamble.is_fully_observed:
                self._tokenizer.raise_statement_error(statement, "there is no `observations:`")
            if statement.keyword in axes:
                self._apply_statement(statement, axes[statement.keyword])

    def build_tables(self) -> PomdpFileTables:
        """Expand the transition and emission tables, after validating that their product is not too large."""
        preamble = self.preamble
        state_count = preamble.states.size
        action_count = preamble.actions.size
        emissions_per_state = (
            1 if preamble.is_fully_observed else self._tables["O"].estimate_nonzero_counts() / state_count
        )
        outcomes_per_action = self._tables["T"].estimate_nonzero_counts() * emissions_per_state
        validate_outcome_count(self.source_name, int(outcomes_per_action.sum()))

        transitions = self._build_stochastic_matrix("T")
        if preamble.is_fully_observed:
            # Each state emits its own index.
            row_count = state_count * action_count
            indptr = np.arange(row_count + 1)
            emissions = csr_array((np.ones(row_count), indptr[:-1] // action_count, indptr))
        else:
            emissions = self._build_stochastic_matrix("O")
        return PomdpFileTables(
            state_names=preamble.states.names,
            start=preamble.start,
            transitions=transitions,
            emissions=emissions,
            is_fully_observed=preamble.is_fully_observed,
        )

    def _apply_statement(self, statement: Statement, axes: Sequence[NameSet]) -> None:
        """Record a statement that assigns an entry, a row or a matrix of the table with these `axes`."""
        keyword = statement.keyword
        table = self._tables[keyword]
        has_probabilities = keyword != "R"
        # POMDPFiles.jl also writes a colon before an entry's value. An MDP's reward names no observation.
        is_mdp_reward = keyword == "R" and self.preamble.is_fully_observed
        if not statement.data and len(statement.indexes) > len(axes) - is_mdp_reward:
            statement = statement._replace(indexes=statement.indexes[:-1], data=statement.indexes[-1:])
        min_index_count = 1 if has_probabilities or self.preamble.is_fully_observed else 2
        if not min_index_count <= len(statement.indexes) <= len(axes):
            self._tokenizer.raise_statement_error(
                statement, f"expected from {min_index_count} to {len(axes)} names between colons"
            )
        prefix = [
            axis.resolve_index(token, statement) for axis, token in zip(axes, statement.indexes, strict=False)
        ]
        block_shape = table.shape[len(prefix) :]
        if not block_shape:
            (value,) = self._tokenizer.parse_numbers(statement, 1, has_probabilities)
            table.assign(prefix, value)
            return

        shorthand = statement.data[0] if has_probabilities and len(statement.data) == 1 else None
        if shorthand == "uniform":
            table.assign(prefix, 1 / block_shape[-1])
        elif shorthand == "identity" and len(block_shape) == 2 and block_shape[0] == block_shape[1]:
            diagonal = np.arange(block_shape[0])
            table.assign_block(prefix, [diagonal, diagonal], np.ones(len(diagonal)))
        elif shorthand == "reset" and keyword == "T":
            start_states = np.flatnonzero(self.preamble.start)
            row_prefix = prefix if len(prefix) == 2 else [*prefix, WILDCARD_INDEX]
            table.assign_block(row_prefix, [start_states], self.preamble.start[start_states])
        else:
            values = self._tokenizer.parse_numbers(statement, math.prod(block_shape), has_probabilities)
            block = np.reshape(values, block_shape)
            table.assign_block(prefix, np.nonzero(block), block[block != 0])

    def _build_stochastic_matrix(self, keyword: str) -> csr_array:
        """Return the table of `T` or `O` with normalized rows, indexed by `state * action_count + action`."""
        table = self._tables[keyword]
        action_count, state_count, column_count = table.shape
        row_count = action_count * state_count
        indexes, values = table.expand_nonzeros()
        indptr = np.searchsorted(indexes, np.arange(row_count + 1) * column_count).astype(np.int32)
        # Convert the flat indexes to columns in place, to limit peak memory.
        indexes = np.remainder(indexes, column_count, out=indexes).astype(np.int32)
        state_major_rows = np.arange(row_count, dtype=np.int32).reshape(action_count, state_count).T.ravel()
        matrix = csr_array((values, indexes, indptr), shape=(row_count, column_count))[state_major_rows]
        return normalize_rows(f"{self.source_name}, {keyword}", matrix, self._describe_row)

    def _describe_row(self, row: int) -> str:
        state, action = divmod(row, self.preamble.actions.size)
        return (
            f" for action {self.preamble.actions.names[action]}, state {self.preamble.states.names[state]},"
        )
