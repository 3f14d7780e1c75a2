"""Corrupted controllers and arrays give an InputError or the correct score. `test_unchecked.py` runs this."""

import contextlib
import copy
import json
import os
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from support import load_maze, score_by_recursion

import clew

REPLACEMENT_VALUES = st.sampled_from(
    [
        *(-1, -2, 0, 1, 2, 3, 40, 10**7, 2**31, 2**32, 2**63, -(2**70)),
        *(0.5, 1.0, 1.7, 1e300, np.nan, np.inf, 1j),
        *(True, None, "", "0", "east", "*", b"1", (), [], {}, [0], [[]], [1, [2]], ("east",), ("east", 40)),
        *(("east", -1), ("east", 1.0), ["west", 1], np.int8(1), np.uint64(2**63), np.zeros(2), np.array(1)),
    ]
).map(copy.deepcopy)
RULES = [{"1011": ["east", 1], "1010": ["west", 0]}, {"*": ["east", 1], "1011": ["north", 0]}]
ARRAYS = {
    "transitions": [[[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], [[1, 0, 0], [1, 0, 0], [0, 0, 1]]],
    "rewards": [[-1, 0], [2, -3], [0, 0]],
    "start": [0.5, 0.5, 0],
    "observe": [0, 1, 1],
    "goals": [2],
    "terminals": [],
    "allowed": [[1, 1], [1, 0]],
    "available": [[1, 1], [1, 1]],
    "actions": ["0", "1"],
    "observations": ["0", "1"],
    "discount": 0.9,
}
extended_search = settings(max_examples=400)


@st.composite
def corrupt_value(draw, value):
    """Return a copy of `value` with one element, at any depth, replaced, deleted or duplicated."""
    if not (isinstance(value, list | dict) and value) or draw(st.integers(0, 7)) == 0:
        return draw(REPLACEMENT_VALUES)
    value = copy.deepcopy(value)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    mutation = draw(st.integers(0, 7))
    if mutation == 0:
        del value[key]
    elif mutation == 1 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = draw(corrupt_value(value[key]))
    return value


def assert_score_is_correct(controller, world):
    score = clew.evaluate(controller, world)
    success, value = score_by_recursion(controller.copy_validated(), world.tasks[0])
    assert (score.success or 0, score.value) == pytest.approx((success, value))


def load_corridor():
    return load_maze("S.G", slip=0.2, max_steps=3)


def test_bounds_are_not_checked():
    assert not numba.config.BOUNDSCHECK


@extended_search
@given(corrupt_value(RULES))
def test_corrupted_rules_are_rejected_or_scored_correctly(rules):
    with contextlib.suppress(clew.InputError):
        assert_score_is_correct(clew.Controller(rules), load_corridor())


@extended_search
@given(
    st.sampled_from(["1011", "*", "new", 3, None]),
    corrupt_value(["east", 1]),
    st.sampled_from(["c", "python", "dot"]),
)
def test_edited_controller_is_rejected_or_scored_correctly(observation, rule, language):
    controller = clew.Controller(RULES)
    controller.nodes[0][observation] = rule
    with contextlib.suppress(clew.InputError):
        assert_score_is_correct(controller, load_corridor())
    with contextlib.suppress(clew.InputError):
        assert clew.export(controller, language)


@extended_search
@given(
    corrupt_value(json.loads(clew.Controller(RULES, "maze.txt", {"slip": 0.2}, "0", ["east"]).to_json())),
    st.integers(0, 999),
)
def test_corrupted_controller_file_is_rejected_or_scored_correctly(content, length):
    Path("controller.json").write_text(json.dumps(content, default=repr)[:length])
    with contextlib.suppress(clew.InputError):
        assert_score_is_correct(clew.Controller.load("controller.json"), load_corridor())
        assert clew.export("controller.json", "c")
        assert clew.evaluate("controller.json", "maze.txt").value <= 98


class FixedOutputLearner(clew.Learner, frozen=True):
    """Its own agent. `outputs` holds the controller's two arrays, and the action that it always takes."""

    outputs: object = None

    def validate(self, owner):
        return self

    def build(self, brief):
        return self

    def act(self, observation):
        return self.outputs[2]

    def observe(self, *step):
        pass

    def controller(self):
        return clew.RuleTable(*self.outputs[:2])


@extended_search
@given(
    corrupt_value([[[1] * 16, [3] * 16], [[1] * 16, [0] * 16], 1]).filter(
        lambda outputs: isinstance(outputs, list) and len(outputs) == 3
    )
)
def test_corrupted_learner_table_is_rejected_or_scored_correctly(outputs):
    with contextlib.suppress(clew.InputError):
        solution = clew.learn(load_corridor(), FixedOutputLearner(outputs), episodes=1)
        assert solution.value == pytest.approx(
            score_by_recursion(solution.controller, load_corridor().tasks[0])[1]
        )
        assert np.array_equal(clew.RuleTable.of(*outputs[:2]), np.array(outputs[:2], float))


@extended_search
@given(
    corrupt_value(ARRAYS).filter(
        lambda arguments: (
            isinstance(arguments, dict) and arguments.keys() >= {"transitions", "rewards", "start"}
        )
    )
)
def test_corrupted_arrays_are_rejected_or_scored_correctly(arguments):
    with contextlib.suppress(clew.InputError):
        world = clew.from_arrays(**arguments, max_steps=3)
        assert_score_is_correct(clew.Controller([{"*": ("0", 0)}]), world)
        assert clew.learn(world, "q-learning", episodes=3).value <= clew.inspect(world).optimal_return + 1e-9


@given(st.sampled_from(["indices", "indptr"]), st.integers(0, 2), st.sampled_from([-1, 0, 2, 3, 10**7]))
def test_corrupted_sparse_indexes_are_rejected_or_scored_correctly(array_name, position, index):
    matrix = csr_array(np.array(ARRAYS["transitions"][0]))
    getattr(matrix, array_name)[position] = index
    with contextlib.suppress(clew.InputError):
        world = clew.from_arrays([matrix], np.ones((3, 1)), 0, max_steps=3)
        assert_score_is_correct(clew.Controller([{"*": ("0", 0)}]), world)


@pytest.mark.parametrize("learner", ["drga", "dyna-q", "plan"])
def test_results_match_build_with_bounds_checks(learner):
    solution = clew.learn("small", learner, budget=20_000)
    expected = json.loads(Path(os.environ["CHECKED_RESULTS_PATH"]).read_text())
    assert [solution.value, solution.episodes] == expected[learner]
