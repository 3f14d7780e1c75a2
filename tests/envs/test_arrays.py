import numpy as np
import pytest
from scipy.sparse import coo_array, csr_array

import clew

STAY = np.eye(3)
ADVANCE = np.array([[0.5, 0.5, 0], [0, 0, 1], [0, 0, 0]])
ALWAYS_ADVANCE = clew.Controller([{"*": ("1", 0)}])


@pytest.mark.parametrize("to_matrix", [np.array, csr_array])
def test_chain_score_matches_closed_form(to_matrix):
    world = clew.from_arrays([to_matrix(STAY), to_matrix(ADVANCE)], -np.ones((3, 2)), 0, goals=[2])
    score = clew.evaluate(ALWAYS_ADVANCE, world)
    assert (score.success, score.mean_steps, score.value) == pytest.approx((1, 3, -3))


def test_rewards_can_depend_on_next_state():
    rewards = [np.zeros((3, 3)), csr_array(ADVANCE == 1) * 7]
    world = clew.from_arrays([STAY, ADVANCE], rewards, [0.5, 0.5, 0], terminals=[2])
    score = clew.evaluate(ALWAYS_ADVANCE, world)
    assert (score.success, score.value) == (None, pytest.approx(7))


def test_observations_can_be_stochastic():
    world = clew.from_arrays(
        [np.eye(2)] * 2, np.eye(2), [0.5, 0.5], observe=[[0.8, 0.2], [0.2, 0.8]], max_steps=5
    )
    controller = clew.Controller([{"0": ("0", 0), "1": ("1", 0)}])
    assert clew.evaluate(controller, world).value == pytest.approx(4)


def test_rounded_probabilities_are_renormalized():
    world = clew.from_arrays([[[0.33333] * 3] * 3], np.ones((3, 1)), 0, max_steps=50)
    assert clew.learn(world, "random", episodes=2000).value == pytest.approx(50, abs=1e-9)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"transitions": [STAY, ADVANCE * 0.9]}, "state 0, action 1, sum to 0.9"),
        ({"transitions": [STAY, np.eye(2)]}, "square matrix"),
        ({"rewards": np.full((3, 2), np.nan)}, "not a number"),
        ({"rewards": np.ones((2, 3))}, "states × actions"),
        ({"start": 5}, "not a state"),
        ({"start": 2}, "cannot start in a goal"),
        ({"observe": [0, 1]}, "expected 3 states"),
        ({"actions": ["a", "a"]}, "different names"),
    ],
)
def test_invalid_argument_error_names_the_cause(overrides, message):
    valid_arguments = {"transitions": [STAY, ADVANCE], "rewards": np.ones((3, 2)), "start": 0, "goals": [2]}
    with pytest.raises(clew.InputError, match=message):
        clew.from_arrays(**valid_arguments | overrides)


COIN_FLIP = np.full((2, 2), 0.5)
TIGER_EMISSIONS = [np.array([[0.85, 0.15], [0.15, 0.85]]), COIN_FLIP, COIN_FLIP]
TIGER = {
    "transitions": [np.eye(2), COIN_FLIP, COIN_FLIP],
    "rewards": [[-1, -100, 10], [-1, 10, -100]],
    "start": [0.5, 0.5],
    "observe": TIGER_EMISSIONS,
    "actions": ["listen", "open_left", "open_right"],
    "observations": ["left", "right"],
    "max_steps": None,
    "discount": 0.95,
}


@pytest.mark.parametrize(
    "observe",
    [
        np.array(TIGER_EMISSIONS),
        np.array(TIGER_EMISSIONS).tolist(),
        [csr_array(matrix) for matrix in TIGER_EMISSIONS],
        coo_array(np.array(TIGER_EMISSIONS)),
    ],
)
def test_action_dependent_observations_give_published_tiger_value(observe):
    world = clew.from_arrays(**{**TIGER, "observe": observe})
    optimal_controller = clew.Controller(
        [
            {"(start)": ("listen", 0), "left": ("listen", 1), "right": ("listen", 2)},
            {"left": ("open_right", 3), "right": ("listen", 0)},
            {"right": ("open_left", 3), "left": ("listen", 0)},
            {"*": ("listen", 0)},
        ]
    )
    assert list(world.spaces.observations) == ["left", "right", "(start)"]
    assert clew.evaluate(optimal_controller, world).value == pytest.approx(19.3714, abs=1e-4)


def test_action_dependent_observation_is_emitted_by_next_state():
    swap = [[0, 1], [1, 0]]
    observe = [[[1, 0, 0], [0, 1, 0]], [[0, 0, 1], [1, 0, 0]]]
    model = clew.from_arrays([swap, swap], [0, 0], 0, observe=observe).tasks[0].model
    assert model.outcomes.observation.tolist() == [1, 0, 0, 2]
    assert model.initial.observation.tolist() == [3]


def test_start_observation_enables_every_action():
    # State 1 always emits observation 1, which disables action 1, so that row may be empty.
    arguments = {
        "transitions": [[[0, 1], [0, 1]], [[0, 1], [0, 0]]],
        "rewards": [0, 0],
        "observe": [np.eye(2)] * 2,
        "available": [[1, 1], [1, 0]],
    }
    world = clew.from_arrays(start=0, **arguments)
    assert world.spaces.available.tolist() == [[True, True], [True, False], [True, True]]
    with pytest.raises(clew.InputError, match="state 1, action 1, sum to 0"):
        clew.from_arrays(start=1, **arguments)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"observe": TIGER_EMISSIONS[:2]}, "expected 3 matrices .* but got 2"),
        ({"observe": [COIN_FLIP, COIN_FLIP, np.ones((2, 1))]}, r"shape \(2, 2\) and \(2, 1\)"),
        ({"observe": np.ones((3, 4, 1))}, r"\(2, observation_count\)"),
        ({"observe": [COIN_FLIP, COIN_FLIP, [[1, 0], [0.5, 0]]]}, "action 2, state 1, sum to 0.5"),
        ({"observations": ["left", "(start)"]}, "reserved for the first step"),
        ({"allowed": np.ones((3, 3))}, "expected 2 × 3 flags"),
    ],
)
def test_invalid_action_dependent_observations_are_refused(overrides, message):
    with pytest.raises(clew.InputError, match=message):
        clew.from_arrays(**{**TIGER, **overrides})
