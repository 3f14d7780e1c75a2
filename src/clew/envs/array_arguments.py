"""Validate the loosely typed arguments of `from_arrays`, and convert them to arrays.

`argument` is always the argument's name, with which each error message starts.
"""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse, vstack

from clew.array_types import BoolArray, FloatArray
from clew.core.table_nodes import WILDCARD
from clew.errors import InputError, format_list

_MAX_ABSOLUTE_REWARD: Final = 1e100
_MAX_OBSERVATION_COUNT: Final = 25_000_000


def to_list(argument: str, values: Any) -> list[Any]:
    try:
        return list(values)
    except TypeError as error:
        raise InputError(f"{argument}: expected a list, but got {values!r:.60}.") from error


def count_dimensions(argument: str, values: Any) -> int:
    try:
        return int(np.ndim(values))
    except ValueError as error:
        raise InputError(f"{argument}: the rows have different lengths.") from error


def to_matrix(argument: str, values: Any) -> csr_array:
    """Copy a dense or sparse matrix to a CSR matrix of floats."""
    try:
        matrix = _copy_sparse(values) if issparse(values) else csr_array(_to_float_array(values))
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        raise InputError(f"{argument}: expected a matrix of numbers ({error}).") from error
    if matrix.ndim != 2:
        raise InputError(f"{argument}: expected a matrix, but got shape {matrix.shape}.")
    return matrix


def to_matrix_or_row(argument: str, values: Any) -> csr_array:
    """Like `to_matrix`, but also accept a vector, which becomes a matrix with one row."""
    return to_matrix(argument, [values] if count_dimensions(argument, values) == 1 else values)


def is_matrix_sequence(argument: str, values: Any) -> bool:
    """Return whether `values` is a sequence of matrices, as opposed to one matrix or a vector."""
    if issparse(values) or isinstance(values, np.matrix):
        return bool(values.ndim == 3)
    return any(count_dimensions(argument, first_item) == 2 for first_item in to_list(argument, values)[:1])


def stack_action_matrices(argument: str, matrix_by_action: Any) -> csr_array:
    """Interleave one square matrix for each action, so that the row is `state * action_count + action`."""
    matrices = [to_matrix(argument, matrix) for matrix in to_list(argument, matrix_by_action)]
    state_count = matrices[0].shape[0] if matrices else 0
    if not state_count or any(matrix.shape != (state_count, state_count) for matrix in matrices):
        raise InputError(f"{argument}: expected one square matrix for each action, all of one size.")
    return _interleave_rows(matrices)


def stack_emission_matrices(observe: Any, state_count: int, action_count: int) -> csr_array:
    """Interleave one emission matrix for each action, so that the row is `state * action_count + action`."""
    matrices = [to_matrix("observe", matrix) for matrix in to_list("observe", observe)]
    shapes = list(dict.fromkeys(matrix.shape for matrix in matrices))
    if len(matrices) != action_count or len(shapes) != 1 or shapes[0][0] != state_count:
        raise InputError(
            f"observe: expected {action_count} matrices of one shape, ({state_count}, observation_count), "
            f"but got {len(matrices)} of shape {format_list(shapes, separator=' and ')}."
        )
    return _interleave_rows(matrices)


def to_transition_rewards(rewards: Any, transitions: csr_array, action_count: int) -> FloatArray:
    """Return the reward of each stored entry of `transitions`, from R(s), R(s, a) or R(a, s, s')."""
    row_count, state_count = transitions.shape
    depends_on_next_state = is_matrix_sequence("rewards", rewards)
    if depends_on_next_state:
        matrix = stack_action_matrices("rewards", rewards)
        expected_shape = transitions.shape
    else:
        matrix = to_matrix_or_row("rewards", rewards)
        expected_shape = (state_count, action_count)
        if matrix.shape in ((1, state_count), (state_count, 1)) and matrix.shape != expected_shape:
            matrix = csr_array(matrix.toarray().reshape(-1, 1).repeat(action_count, axis=1))
    if matrix.shape != expected_shape:
        raise InputError(
            "rewards: expected one for each state, states × actions, "
            "or a states × states matrix for each action."
        )
    if not (abs(matrix.data) <= _MAX_ABSOLUTE_REWARD).all():
        raise InputError("rewards: a reward is infinite, too large or not a number.")
    rows = np.arange(row_count).repeat(np.diff(transitions.indptr))
    if depends_on_next_state:
        return np.asarray(matrix[rows, transitions.indices], float)
    return np.asarray(matrix.toarray().ravel()[rows], float)


def to_deterministic_emissions(observe: Any, state_count: int, min_observation_count: int) -> csr_array:
    """Convert each state's observation index to a one-hot row. If `observe` is None, it is the state."""
    indexes = np.arange(state_count) if observe is None else np.asarray(observe)
    if indexes.dtype.kind not in "iu" or indexes.ndim != 1 or not indexes.size or indexes.min() < 0:
        raise InputError("observe: expected a whole number from 0 for each state, or a matrix.")
    if indexes.max() >= max(_MAX_OBSERVATION_COUNT, state_count):
        raise InputError(
            f"observe: {indexes.max():,} is past the limit of {_MAX_OBSERVATION_COUNT:,} observations."
        )
    shape = (len(indexes), max(int(indexes.max()) + 1, min_observation_count))
    return csr_array((np.ones(len(indexes)), indexes, np.arange(len(indexes) + 1)), shape=shape)


def to_state_mask(argument: str, states: Sequence[int], state_count: int) -> BoolArray:
    """Convert a list of state indexes to a mask of shape (state_count,)."""
    states = to_list(argument, states)
    for state in states:
        is_integer = isinstance(state, int | np.integer) and not isinstance(state, bool)
        if not (is_integer and 0 <= state < state_count):
            raise InputError(f"{argument}: {state!r} is not a state from 0 to {state_count - 1}.")
    return np.isin(np.arange(state_count), states)


def to_action_mask(argument: str, values: ArrayLike | None, shape: tuple[int, int]) -> BoolArray:
    """Convert a 0/1 matrix of shape (observation_count, action_count). None selects every action."""
    mask = np.ones(shape) if values is None else to_matrix(argument, values).toarray()
    if mask.shape != shape or not np.isin(mask, (0, 1)).all() or not mask.any(axis=1).all():
        raise InputError(
            f"{argument}: expected {shape[0]} × {shape[1]} flags, with some action in every row."
        )
    return np.array(mask, bool, order="C")


def to_names(argument: str, values: Sequence[str] | None, count: int) -> list[str]:
    """Return `count` distinct names. If `values` is None, they are the indexes."""
    names = [str(value) for value in (range(count) if values is None else to_list(argument, values))]
    if len(names) != count or len(set(names) - {WILDCARD}) != count:
        raise InputError(f"{argument}: expected {count} different names, none of them {WILDCARD!r}.")
    return names


def _interleave_rows(matrices: Sequence[csr_array]) -> csr_array:
    row_count = matrices[0].shape[0]
    row_order = np.arange(row_count * len(matrices)).reshape(-1, row_count).T.ravel()
    return csr_array(vstack(matrices, format="csr")[row_order])


def _to_float_array(values: Any) -> FloatArray:
    if np.iscomplexobj(values):
        raise TypeError("the values are complex")
    return np.asarray(values, float)


def _copy_sparse(values: Any) -> csr_array:
    """Validate the indexes, which the user may have edited and which SciPy uses without bounds checks."""
    copy = values.copy()  # Copying validates the COO format, which has no `check_format`.
    if hasattr(copy, "check_format"):
        copy.check_format(full_check=True)
    matrix = csr_array(copy)
    matrix.data = _to_float_array(matrix.data)
    return matrix
