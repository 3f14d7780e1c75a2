"""Exact evaluation under reach-avoid and discounted objectives, and on large chains."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, diags_array, random_array
from support import TIGER_POMDP, load_maze

import clew
from clew.evaluation.absorbing_chain import AbsorbingChain

ALWAYS_ACTION_0 = clew.Controller([{"*": ("0", 0)}])
ALWAYS_ACTION_1 = clew.Controller([{"*": ("1", 0)}])
NO_RULES = clew.Controller([{}])
# In state 0, action 0 stays with probability 1/2, enters the goal with 1/8, and enters state 2 with 3/8.
# Action 1 always stays.
GAMBLE = {"transitions": [[[4 / 8, 1 / 8, 3 / 8], [0, 0, 0], [0, 0, 0]], np.eye(3)], "start": 0, "goals": [1]}


def test_reach_avoid_probability_matches_closed_form():
    world = clew.from_arrays(**GAMBLE, rewards=None, terminals=[2], max_steps=None)
    score = clew.evaluate(ALWAYS_ACTION_0, world)
    assert (score.value, score.mean_steps) == pytest.approx((1 / 4, 2))
    assert score.endings == pytest.approx({"goal": 1 / 4, "failure": 3 / 4, "timeout": 0, "no_rule": 0})
    self_loop_score = clew.evaluate(ALWAYS_ACTION_1, world)
    assert (self_loop_score.value, self_loop_score.endings["timeout"]) == (0, 1)
    assert clew.learn(world).value == pytest.approx(1 / 4)


def test_expected_cost_is_infinite_unless_goal_is_almost_sure():
    arguments = GAMBLE | {"rewards": [[-3, 0]] * 3, "max_steps": None}
    assert clew.evaluate(ALWAYS_ACTION_0, clew.from_arrays(**arguments, terminals=[2])).value == -np.inf
    safe_world = clew.from_arrays(**arguments | {"goals": [1, 2]})
    assert clew.evaluate(ALWAYS_ACTION_0, safe_world).value == pytest.approx(-6)
    assert clew.evaluate(ALWAYS_ACTION_1, safe_world).to_dict()["value"] is None
    # The planner must not choose the self-loop, although it costs nothing.
    assert clew.learn(safe_world).value == pytest.approx(-6)


@pytest.mark.parametrize("discount", [0.5, 0.95, 0.99999])
def test_discounted_return_matches_closed_form(discount):
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    listen_once = clew.Controller([{"*": ("listen", 1)}, {"hear-L": ("right", 0), "hear-R": ("left", 0)}])
    score = clew.evaluate(listen_once, "tiger.POMDP", discount=discount)
    assert score.value == pytest.approx((-1 + discount * (8.5 - 15)) / (1 - discount**2), rel=1e-9)
    assert score.baseline == pytest.approx((-1 - 45 - 45) / 3 / (1 - discount), rel=1e-9)
    assert score.endings["timeout"] == 1


@given(st.integers(0, 9999), st.sampled_from([0.3, 0.9]))
def test_infinite_horizon_matches_long_finite_horizon(seed, discount):
    rng = np.random.default_rng(seed)
    arguments = {
        "transitions": rng.dirichlet(np.ones(5), (2, 5)),
        "rewards": rng.normal(size=(5, 2)),
        "observe": rng.dirichlet(np.ones(3), 5),
        "discount": discount,
        "start": 0,
        "goals": [3],
        "terminals": [4],
    }
    nodes = [{name: (str(rng.integers(2)), rng.integers(2)) for name in ("0", "1", "2")} for _ in range(2)]
    del nodes[1]["2"]
    controller = clew.Controller(nodes)
    infinite_score = clew.evaluate(controller, clew.from_arrays(**arguments, max_steps=None))
    finite_score = clew.evaluate(controller, clew.from_arrays(**arguments, max_steps=5000))
    assert infinite_score.endings == pytest.approx(finite_score.endings, abs=1e-9)
    for key in ("value", "mean_steps", "baseline"):
        assert infinite_score[key] == pytest.approx(finite_score[key])


@pytest.mark.parametrize("discount", [0.9, 0.99999])
@pytest.mark.parametrize("random_edge_density", [0.01, 0.0])
def test_large_absorbing_chain_matches_dense_solve(random_edge_density, discount):
    rng = np.random.default_rng(0)
    state_count = 900
    shape = (state_count, state_count)
    path_graph = diags_array([1.0, 1.0], offsets=[-1, 1], shape=shape)
    weights = csr_array(path_graph + random_array(shape, density=random_edge_density, rng=rng))
    transition_matrix = csr_array(discount * weights / weights.sum(axis=1)[:, None])
    rewards = rng.random(state_count)
    expected = np.linalg.solve(np.eye(state_count) - transition_matrix.toarray(), rewards)
    assert AbsorbingChain(transition_matrix).solve_totals(rewards) == pytest.approx(expected, rel=1e-8)


def test_missing_rule_earns_nothing_when_all_rewards_are_positive():
    world = clew.from_arrays([[[0.5, 0.5], [0, 0]]], np.ones((2, 1)), 0, terminals=[1], max_steps=100)
    assert clew.evaluate(ALWAYS_ACTION_0, world).value == pytest.approx(2)
    score = clew.evaluate(NO_RULES, world)
    assert (score.value, score.endings["no_rule"]) == (0, 1)


def test_missing_rule_at_first_step_is_charged_in_stepped_world():
    assert clew.evaluate(NO_RULES, "gym:CliffWalking-v1", stepped=True, max_steps=20).value == -2000


def test_evaluation_allocates_only_for_reachable_state_node_pairs():
    length = 3000
    world = load_maze("S" + "." * (length - 1) + "G")
    step_counter = clew.Controller([{"*": ("east", min(node + 1, length - 1))} for node in range(length)])
    clew.evaluate(step_counter, world)  # Compiles the kernels, which must not be measured.
    tracemalloc.start()
    assert clew.evaluate(step_counter, world).mean_steps == length
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < length**2  # Less than one byte for each (state, node) pair.


def test_nonterminating_controller_is_scored_with_very_large_step_limit():
    world = load_maze("S" + "." * 50 + "G", start="any", max_steps=10_000_000)
    score = clew.evaluate(clew.Controller([{"*": ("north", 0)}]), world)
    assert (score.value, score.endings["timeout"]) == (pytest.approx(-10_000_000), 1)


@pytest.mark.parametrize(
    ("formula", "expected_warning"),
    [
        (
            'Pmax=? [false U "goal"]',
            "The property already fails in the initial state, which is neither safe nor a goal.",
        ),
        ("Pmax=? [F false]", "This controller never reaches the goal, since no path does."),
        (
            'R{"steps"}min=? [F false]',
            "No controller can be certain to reach the goal, so the expected total is infinite.",
        ),
    ],
)
def test_warning_for_an_infeasible_property_does_not_advise_more_search(formula, expected_warning):
    world = clew.from_arrays([np.eye(2)[[1, 1]]], rewards=None, start=0, goals=[1])
    assert clew.learn(world, property=formula).warning == expected_warning
