import os
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

import clew
from clew import RuleTable
from clew.agents.action_values import allocate_q_rows
from clew.jit.cache import hash_source
from clew.jit.compiler import jit_struct
from clew.jit.enums import JitEnum
from clew.jit.intrinsics import TIED, assign_and_rank
from clew.jit.random import Rng, draw_bits, draw_index, sample_weighted, spawn_rngs

SEED_STATE = 1234567


def compute_wyrand(draw_number):
    """Return a draw from the state SEED_STATE, counting from 1, by Python's integer arithmetic."""
    state = (SEED_STATE + draw_number * 0xA0761D6478BD642F) % 2**64
    high, low = divmod(state * (state ^ 0xE7037ED1A0B428DB), 2**64)
    return high ^ low


def test_generator_matches_python_integer_arithmetic():
    rng = Rng.create(state=SEED_STATE)
    assert [draw_bits(rng) for _ in range(3)] == [compute_wyrand(number) for number in (1, 2, 3)]


def test_sample_frequencies_match_distribution():
    rng = spawn_rngs(0, 1)[0]
    assert np.allclose(np.bincount([draw_index(rng, 3) for _ in range(6000)]) / 6000, 1 / 3, atol=0.02)
    weights = np.array([1.0, 0.0, 3.0])
    assert np.allclose(
        np.bincount([sample_weighted(rng, weights, 4) for _ in range(6000)]) / 6000, weights / 4, atol=0.02
    )
    assert {sample_weighted(rng, np.zeros(3), 0) for _ in range(50)} == {0, 1, 2}


def test_struct_method_does_not_shadow_field_of_another_named_tuple():
    @jit_struct
    class Doubler(NamedTuple):
        number: int

        def step(self):
            return 2 * self.number

    class Plain(NamedTuple):
        step: int

    assert numba.njit(lambda doubler, plain: doubler.step() + plain.step)(Doubler(3), Plain(1)) == 7


def test_kernel_accesses_every_type_of_struct_field():
    @jit_struct
    class Inner(NamedTuple):
        flag: bool
        strided: np.ndarray
        optional: None

    @jit_struct
    class Outer(NamedTuple):
        inner: Inner
        plain: RuleTable
        rng: Rng
        real: float

        def access_fields(self):
            self.rng.state += np.uint64(1)
            self.inner.strided[1, 1] = -1
            return (
                self.inner.flag,
                self.inner.strided[1, 0],
                self.inner.optional,
                self.plain.action[0, 1],
                self.real,
            )

    numbers = np.arange(12, dtype=np.int16).reshape(3, 4)
    outer = Outer(Inner(True, numbers[::2, 1::2], None), RuleTable.reactive([5, 6]), Rng.create(state=7), 0.5)
    assert numba.njit(lambda struct: struct.access_fields(), _nrt=False)(outer) == (True, 9, None, 6, 0.5)
    assert (outer.rng.state, numbers[2, 3]) == (8, -1)


@pytest.mark.parametrize("width", [1, 3, 4, 9, 16])
def test_assign_and_rank_matches_numpy(width):
    rank_row = numba.njit(lambda rows, index, value: assign_and_rank(rows[1].value, index, value))
    rng = np.random.default_rng(width)
    rows = allocate_q_rows(3, width)
    expected = np.zeros((3, width))
    indexes = rng.integers(width, size=300)
    values = rng.choice([-np.inf, -2, -1, 0, 1.5], 300)
    for index, value in zip(indexes, values, strict=True):
        expected[1, index] = value
        max_indexes = np.flatnonzero(expected[1] == expected[1].max())
        expected_argmax = max_indexes[0] if len(max_indexes) == 1 else TIED
        assert rank_row(rows, index, value) == (expected[1].max(), expected_argmax)
        assert np.array_equal(rows["value"], expected)


def test_cached_kernel_imports_only_the_learner_in_use():
    clew.learn("small", "hq", episodes=1)
    script = "import clew, sys; clew.learn('small', 'drga', episodes=1); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "clew.agents.hierarchical.drga" in modules
    assert "clew.agents.hierarchical.hq" not in modules


def test_editing_any_file_changes_the_cache_key(tmp_path):
    (tmp_path / "helper.py").write_text("A = 1")
    before = hash_source(tmp_path)
    (tmp_path / "helper.py").write_text("A = 2")
    assert hash_source(tmp_path) != before


def test_second_process_compiles_optional():
    script = (
        "import clew, numba.core.event as events\n"
        "with events.install_recorder('numba:run_pass') as passes:\n"
        "    clew.learn('small', 'drga', episodes=10)\n"
        "print(len(passes.buffer))"
    )
    pass_counts = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert pass_counts[1].strip() == "0"


def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    (tmp_path / "file").touch()
    script = f"from clew.jit.random import *; print(draw_bits(Rng.create(state={SEED_STATE})))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert int(output) == compute_wyrand(1)


def test_enum_member_unifies_with_an_array_element():
    class Color(JitEnum):
        RED = 1
        BLUE = 2

    @numba.njit
    def replace_red(colors):
        return Color.BLUE if colors[0] == Color.RED else colors[0]

    assert [replace_red(np.array([code], np.uint8)) for code in (0, 1)] == [0, 2]


def test_planning_a_maze_does_not_import_slow_libraries():
    clew.learn("small")  # Compiling imports SciPy, so the kernels must be in the cache.
    script = "import clew, sys; clew.learn('small'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"scipy.sparse", "scipy.special", "matplotlib", "pyarrow", "PIL"}.isdisjoint(modules)
