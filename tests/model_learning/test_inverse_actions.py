import numpy as np
import pytest

from clew.model_learning.inverse_actions import (
    InverseActionEliminator,
    NotMappableError,
    compute_displacements,
    infer_inverses_from_table,
)


def test_eliminator_finds_inverses_and_rejects_contradiction():
    eliminator = InverseActionEliminator(np.array([[1, 0, 1, 0], [1, 1, 1, 1]], bool))
    assert eliminator.get_inverses() is None
    eliminator.record_move(0, 0)
    north, east, south, west = compute_displacements(eliminator.get_inverses())
    assert north + south == 0
    assert east + west == 0
    assert north + east != 0
    with pytest.raises(NotMappableError):
        eliminator.record_failed_undo(0, 2)


def test_table_has_inverses_only_if_moves_can_be_undone():
    corridor = np.array([[-1, 1], [0, 2], [1, -1]])
    directed_cycle = np.array([[1, 1], [2, 2], [0, 0]])
    assert infer_inverses_from_table(corridor) == [1, 0]
    assert infer_inverses_from_table(directed_cycle) is None
