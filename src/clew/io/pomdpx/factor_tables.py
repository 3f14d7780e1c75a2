"""Expand a factor's entries into a table that looks up many assignments of its parents at once.

A conditional table is dense in its parents and sparse in its variable. Rows that the same entries define
share one distribution, which is stored and validated once.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import FloatArray, IntArray
from clew.errors import InputError
from clew.io.pomdpx.model import ANY_VALUE, EACH_VALUE, Entry, Factor, Keyword, Variable

MAX_ROW_COUNT: Final = 50_000_000  # Assignments of the parents, summed over a model's factors.
MAX_PROBABILITY_COUNT: Final = 20_000_000  # In the distinct distributions of one factor.
_ROW_SUM_TOLERANCE: Final = 1e-4  # A larger deviation from 1 is an error, not rounding in the input.

type Assignments = Mapping[Variable, NDArray[Any]]  # Columns of value indexes, all of one length.


class ConditionalTable(NamedTuple):
    """P(variable | parents). `indptr`, `values` and `probabilities` are the distributions in CSR form.

    Attributes:
        distribution_indexes: The distribution of each assignment of `parents`, in row-major order.
        min_support_size, max_support_size: The extremes of a distribution's number of values.
    """

    variable: Variable
    parents: tuple[Variable, ...]
    distribution_indexes: NDArray[np.int32]
    indptr: IntArray
    values: NDArray[Any]
    probabilities: FloatArray
    min_support_size: int
    max_support_size: int


class RewardTable(NamedTuple):
    parents: tuple[Variable, ...]
    rewards: FloatArray  # For each assignment of `parents`, in row-major order.


class _Distribution(NamedTuple):
    values: NDArray[Any]
    probabilities: FloatArray


class _Override(NamedTuple):
    """The distribution with the index `base`, except for the probability of one value."""

    base: int
    value: int
    probability: float


def encode_assignments(
    variables: Sequence[Variable], assignments: Assignments, count: int, dtype: Any = np.int32
) -> NDArray[Any]:
    """Return the row-major index of each of the `count` assignments of `variables`."""
    codes = np.zeros(count, dtype)
    for variable in variables:
        codes *= variable.size
        codes += assignments[variable]
    return codes


def decode_assignments(variables: Sequence[Variable], codes: IntArray) -> dict[Variable, NDArray[Any]]:
    """The inverse of `encode_assignments`."""
    assignments = {}
    for variable in reversed(variables):
        codes, values = np.divmod(codes, variable.size)
        assignments[variable] = values.astype(np.min_scalar_type(variable.size))
    return assignments


def validate_row_count(factors: Sequence[Factor]) -> None:
    """Raise InputError if the tables of `factors` would be too large to build."""
    row_counts = [math.prod(parent.size for parent in factor.parents) for factor in factors]
    if sum(row_counts) > MAX_ROW_COUNT:
        largest_factor = factors[row_counts.index(max(row_counts))]
        raise InputError(
            f"{largest_factor.location}: its parents have {max(row_counts):,} combinations of values; "
            f"the limit is {MAX_ROW_COUNT:,} for all tables together."
        )


def build_reward_table(factor: Factor) -> RewardTable:
    rewards = np.zeros([parent.size for parent in factor.parents])
    for entry in factor.entries:
        region, shape = _select_region(factor.parents, entry.pattern)
        rewards[region] = np.reshape(entry.numbers, shape)
    return RewardTable(factor.parents, rewards.ravel())


def build_conditional_table(factor: Factor) -> ConditionalTable:
    """Expand `factor`, and normalize its rows. Raise InputError for a row that does not sum to about 1."""
    variable = factor.variable
    assert variable
    definitions, row_definitions = _apply_entries(factor, variable)
    is_used = np.zeros(len(definitions), bool)
    is_used[row_definitions] = True
    distributions = []
    probability_count = 0
    for index in np.flatnonzero(is_used).tolist():
        values, probabilities = _resolve_overrides(definitions, index)
        total = probabilities.sum()
        if not abs(total - 1) <= _ROW_SUM_TOLERANCE:
            condition = _describe_row(factor.parents, int((row_definitions == index).argmax()))
            raise InputError(f"{factor.location}: the probabilities{condition} sum to {total:g}, not 1.")
        probability_count += len(values)
        if probability_count > MAX_PROBABILITY_COUNT:
            raise InputError(
                f"{factor.location}: it has over {MAX_PROBABILITY_COUNT:,} nonzero probabilities, the limit."
            )
        distributions.append(_Distribution(values, probabilities / total))
    support_sizes = [len(distribution.values) for distribution in distributions]
    return ConditionalTable(
        variable=variable,
        parents=factor.parents,
        distribution_indexes=(is_used.cumsum(dtype=np.int32) - 1)[row_definitions],
        indptr=np.cumsum([0, *support_sizes]),
        values=np.concatenate([item.values for item in distributions]).astype(
            np.min_scalar_type(variable.size)
        ),
        probabilities=np.concatenate([item.probabilities for item in distributions]),
        min_support_size=min(support_sizes),
        max_support_size=max(support_sizes),
    )


def _select_region(parents: Sequence[Variable], pattern: Sequence[int]) -> tuple[Any, list[int]]:
    """Return the NumPy index of the rows that match `pattern`, and the shape of their numbers."""
    region = tuple(slice(None) if item < 0 else item for item in pattern)
    pairs = zip(parents, pattern, strict=True)
    return region, [parent.size if item == EACH_VALUE else 1 for parent, item in pairs if item < 0]


def _apply_entries(
    factor: Factor, variable: Variable
) -> tuple[list[_Distribution | _Override], NDArray[np.int32]]:
    """Return a list of definitions, and for each row the index of the one that applies to it."""
    definitions: list[_Distribution | _Override] = [_Distribution(np.zeros(0, int), np.zeros(0))]
    row_definitions = np.zeros([parent.size for parent in factor.parents], np.int32)
    all_values = np.arange(variable.size)
    for entry in factor.entries:
        *parent_pattern, value = entry.pattern
        region, shape = _select_region(factor.parents, parent_pattern)
        if entry.numbers is Keyword.UNIFORM:
            shape = [1] * len(shape)
            entry = entry._replace(numbers=np.array([1 / variable.size]))
        row_count = math.prod(shape)
        entry_rows = np.arange(row_count).reshape(shape)
        if value < 0:
            row_definitions[region] = len(definitions) + entry_rows
            definitions += _list_distributions(entry, row_count, all_values)
        else:
            keys = row_definitions[region].astype(np.int64) * row_count + entry_rows
            distinct_keys, inverse = np.unique(keys, return_inverse=True)
            row_definitions[region] = len(definitions) + inverse.reshape(keys.shape)
            definitions += [
                _Override(key // row_count, value, float(entry.numbers[key % row_count]))
                for key in distinct_keys.tolist()
            ]
    return definitions, row_definitions.ravel()


def _list_distributions(entry: Entry, row_count: int, all_values: IntArray) -> list[_Distribution]:
    """Return the `row_count` distributions of an entry that assigns every value of the variable."""
    if isinstance(entry.numbers, Keyword):
        certain = np.ones(1)
        return [_Distribution(all_values[row : row + 1], certain) for row in range(row_count)]
    rows = np.broadcast_to(entry.numbers.reshape(row_count, -1), (row_count, len(all_values)))
    if entry.pattern[-1] == ANY_VALUE:  # These are views, so a row takes no memory until it is used.
        return [
            _Distribution(all_values, row) if row[0] else _Distribution(all_values[:0], row[:0])
            for row in rows
        ]
    return [_Distribution(np.flatnonzero(row), row[row != 0]) for row in rows]


def _resolve_overrides(definitions: Sequence[_Distribution | _Override], index: int) -> _Distribution:
    overrides: dict[int, float] = {}
    while isinstance(definition := definitions[index], _Override):
        overrides.setdefault(definition.value, definition.probability)  # The latest is visited first.
        index = definition.base
    if not overrides:
        return definition
    merged = dict(zip(definition.values.tolist(), definition.probabilities.tolist(), strict=True)) | overrides
    values = sorted(value for value, probability in merged.items() if probability)
    return _Distribution(np.array(values, int), np.array([merged[value] for value in values]))


def _describe_row(parents: Sequence[Variable], row: int) -> str:
    assignments = decode_assignments(parents, np.array([row]))
    terms = [f"{parent.name}={parent.get_value_name(assignments[parent].item())}" for parent in parents]
    return f" given {', '.join(terms)}" if terms else ""
