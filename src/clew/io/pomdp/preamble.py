"""Parse the preamble of a `.POMDP` file: its discount, its names and its initial distribution."""

import re
from collections.abc import Iterable, Sequence
from typing import Final

import numpy as np
from scipy.sparse import csr_array

from clew.array_types import FloatArray
from clew.core.lazy import LazySequence
from clew.envs.arrays import START_OBSERVATION, normalize_rows
from clew.errors import InputError
from clew.io.pomdp.assignments import WILDCARD_INDEX
from clew.io.pomdp.syntax import TABLE_KEYWORDS, Statement, Tokenizer

MAX_NAME_COUNT: Final = 5_000_000  # For each of the states, the actions and the observations.
MAX_PAIR_COUNT: Final = 50_000_000  # For actions × states, and for actions × observations.
_MAX_FLAT_INDEX: Final = 2**62  # An index into the dense reward table must fit in 64 bits.
_MAX_INTEGER_DIGITS: Final = 30  # An integer is truncated to this length, which exceeds every limit.


class NameSet:
    """The states, actions or observations of a file, which statements refer to by name or by index.

    Args:
        kind: "state", "action" or "observation".
        names: The names in order: a list if the file declares them, and lazy if it gives only a count.
        tokenizer: Reports a reference to an unknown name.
    """

    def __init__(self, kind: str, names: Sequence[str], tokenizer: Tokenizer) -> None:
        self.names = names
        self.size = len(names)
        self.index_by_name = (
            {name: index for index, name in enumerate(names)} if isinstance(names, list) else {}
        )
        self.index_by_name["*"] = WILDCARD_INDEX
        self._kind = kind
        self._tokenizer = tokenizer

    def resolve_index(self, token: str, statement: Statement) -> int:
        """Return the index that `token` in `statement` refers to, or WILDCARD_INDEX for `*`."""
        if token in self.index_by_name:
            return self.index_by_name[token]
        index = int(token[:_MAX_INTEGER_DIGITS]) if _is_unsigned_integer(token) else None
        if index is None or index >= self.size:
            self._tokenizer.raise_statement_error(statement, f"there is no {self._kind} {token[:30]!r}")
        return index


class Preamble:
    """The validated declarations among a file's `statements`. They may come in any order.

    Attributes:
        is_fully_observed: Whether the file declares no observations. `observations` then has one dummy name.
        has_costs: Whether the values of `R:` are costs, and not rewards.
        start: The initial distribution, of shape (state_count,).
    """

    def __init__(self, statements: Iterable[Statement], tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        # `start include` and `start exclude` are stored under "start". The last declaration applies.
        self._declarations = {
            statement.keyword.split()[0]: statement
            for statement in statements
            if statement.keyword not in TABLE_KEYWORDS
        }
        for keyword in ("discount", "states", "actions"):
            if keyword not in self._declarations:
                raise InputError(f"{tokenizer.source_name}: `{keyword}:` is missing.")
        self.is_fully_observed = "observations" not in self._declarations
        self.discount = self._parse_discount()
        self.has_costs = self._parse_value_kind() == "cost"
        self._validate_counts()
        self.states = NameSet("state", self._parse_names("states"), tokenizer)
        self.actions = NameSet("action", self._parse_names("actions"), tokenizer)
        observation_names = ["0"] if self.is_fully_observed else self._parse_names("observations")
        self.observations = NameSet("observation", observation_names, tokenizer)
        self.start = self._parse_start()

    def _parse_discount(self) -> float:
        statement = self._declarations["discount"]
        (discount,) = self._tokenizer.parse_numbers(statement, 1)
        if not 0 <= discount <= 1:
            self._tokenizer.raise_error(statement.position, "the discount must be between 0 and 1")
        return discount

    def _parse_value_kind(self) -> str:
        statement = self._declarations.get("values")
        if statement is None:
            return "reward"
        if statement.data not in (["reward"], ["cost"]):
            self._tokenizer.raise_error(statement.position, "`values:` must be `reward` or `cost`")
        return statement.data[0]

    def _count_names(self, keyword: str) -> int:
        if keyword not in self._declarations:
            return 1
        data = self._declarations[keyword].data
        return int(data[0][:_MAX_INTEGER_DIGITS]) if _is_single_integer(data) else len(data)

    def _validate_counts(self) -> None:
        counts = {keyword: self._count_names(keyword) for keyword in ("actions", "states", "observations")}
        for keyword, count in counts.items():
            if not 1 <= count <= MAX_NAME_COUNT:
                self._tokenizer.raise_error(
                    self._declarations[keyword].position,
                    f"{count:,} {keyword}: there must be from 1 to the limit of {MAX_NAME_COUNT:,}",
                )
        action_count, state_count, observation_count = counts.values()
        pair_count = action_count * max(state_count, observation_count)
        dense_reward_count = action_count * state_count**2 * observation_count
        if pair_count > MAX_PAIR_COUNT or dense_reward_count >= _MAX_FLAT_INDEX:
            raise InputError(
                f"{self._tokenizer.source_name}: {state_count:,} states, {action_count:,} actions "
                f"and {observation_count:,} observations are over the limit."
            )

    def _parse_names(self, keyword: str) -> Sequence[str]:
        statement = self._declarations[keyword]
        names = statement.data
        if _is_single_integer(names):
            return LazySequence(self._count_names(keyword), str)
        self._tokenizer.validate_names(statement)
        if len(set(names) - {"*", ":", START_OBSERVATION}) < len(names):
            self._tokenizer.raise_error(
                statement.position,
                f"the {keyword} must have different names, and none may be `*` or `{START_OBSERVATION}`",
            )
        return names

    def _parse_start(self) -> FloatArray:
        state_count = self.states.size
        statement = self._declarations.get("start")
        if statement is None or (
            statement.data == ["uniform"] and "uniform" not in self.states.index_by_name
        ):
            return np.full(state_count, 1 / state_count)
        if statement.keyword == "start" and _is_probability_vector(statement.data, state_count):
            probabilities = self._tokenizer.parse_numbers(statement, state_count, are_probabilities=True)
            row = normalize_rows(f"{self._tokenizer.source_name}, start", csr_array([probabilities]))
            return np.asarray(row.toarray()[0])

        listed_states = [self.states.resolve_index(token, statement) for token in statement.data]
        is_listed = np.isin(np.arange(state_count), listed_states) | (WILDCARD_INDEX in listed_states)
        support = ~is_listed if statement.keyword == "start exclude" else is_listed
        if not support.any():
            self._tokenizer.raise_error(statement.position, "the start has no state")
        return np.asarray(support / support.sum())


def _is_probability_vector(tokens: list[str], state_count: int) -> bool:
    """Return whether the `tokens` after `start:` are probabilities, and not a list of states."""
    if not tokens or not re.match(r"[-+.\d]", tokens[0]):
        return False
    # A single integer is a state's index, except that with only one state, `1` is its probability.
    is_state_index = _is_single_integer(tokens) and (state_count > 1 or tokens == ["0"])
    return not is_state_index


def _is_single_integer(tokens: list[str]) -> bool:
    return len(tokens) == 1 and _is_unsigned_integer(tokens[0])


def _is_unsigned_integer(token: str) -> bool:
    return token.isascii() and token.isdigit()
