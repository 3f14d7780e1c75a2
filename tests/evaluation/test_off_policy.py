"""Estimates from logs, against the worlds that made the logs."""

import dataclasses
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from memory_envs import RecallEnv
from support import run_cli

import clew
from clew.evaluation.log_split import LogSplit

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "logs.md"
FILTER_OPTIONS = {"columns": {"episode": "unit"}, "features": ["pressure", "humidity"]}


def simulate_filters(select_action, episode_count, seed=0):
    """A filter clogs unseen, and then pays less. The pressure is a sign of that; the humidity is noise."""
    rng = np.random.default_rng(seed)
    rows = []
    for unit in range(episode_count):
        is_clogged = False
        for day in range(20):
            observation = {"pressure": round(rng.normal(1.5 * is_clogged), 3), "humidity": rng.random()}
            action = select_action(day, observation, is_clogged, rng)
            reward = -2.0 if action == "clean" else 2.0 - 6 * (is_clogged and rng.random() < 0.6)
            rows.append({"unit": unit, **observation, "action": action, "reward": reward})
            is_clogged = action == "run" and (is_clogged or rng.random() < 0.15)
    return pd.DataFrame(rows)


def select_random_action(day, observation, is_clogged, rng):
    return "clean" if rng.random() < 0.1 else "run"


def measure_return(controller):
    nodes = [0]

    def select_action(day, observation, is_clogged, rng):
        action, nodes[0] = controller.rule(nodes[0] if day else 0, observation)
        return action

    return simulate_filters(select_action, 1500, seed=99).reward.sum() / 1500


def make_constant_controller(action):
    return clew.Controller([{"*": (action, 0)}])


@pytest.fixture(scope="module")
def filter_log():
    return simulate_filters(select_random_action, 400)


@pytest.fixture(scope="module")
def filter_solution(filter_log):
    return clew.learn(filter_log, seed=3, **FILTER_OPTIONS)


def test_tree_over_real_feature_is_recommended_and_estimated_truly(filter_log, filter_solution):
    value = measure_return(filter_solution.controller)
    low, high = filter_solution.intervals["value"]
    assert filter_solution.logged_value == pytest.approx(filter_log.reward.sum() / 400)
    assert filter_solution.logged_value < low < value < high < low + 12
    assert filter_solution.recommended
    assert filter_solution.controller.warning is None
    assert "humidity" not in str(filter_solution.controller.trees)
    assert filter_solution.model.spaces.observations[0].startswith("pressure=")


def test_evaluate_repeats_the_split_of_a_saved_controller(filter_log, filter_solution):
    filter_solution.controller.save("controller.json")
    evaluation = clew.evaluate("controller.json", filter_log)
    assert (evaluation.value, evaluation.intervals) == (filter_solution.value, filter_solution.intervals)


def test_controller_does_not_depend_on_held_out_episodes(filter_log, filter_solution):
    dataset = filter_solution.world.tasks[0].dynamics
    is_held_out = LogSplit(dataset, seed=3).is_held_out[~dataset.episodes.is_start]
    changed = filter_log.copy()
    changed.loc[is_held_out, ["pressure", "reward"]] *= -1
    solution = clew.learn(changed, seed=3, **FILTER_OPTIONS)
    assert solution.controller.nodes == filter_solution.controller.nodes
    assert solution.value < filter_solution.intervals["value"][0]


def test_max_rules_limits_a_tree_from_a_log(filter_log):
    assert clew.learn(filter_log, max_rules=2, seconds=3, **FILTER_OPTIONS).rule_count <= 2


def test_interrupted_run_still_returns_a_tree(filter_log):
    with pytest.raises(clew.Interrupted) as interruption:
        clew.learn(filter_log, watch=lambda fraction, step_count: fraction < 0.6, **FILTER_OPTIONS)
    assert interruption.value.result.controller.rule(0, {"pressure": -9.5, "humidity": 0.5}).action == "run"


def test_interval_allows_for_a_logging_policy_that_saw_the_hidden_state():
    def select_action(day, observation, is_clogged, rng):
        return "clean" if is_clogged and rng.random() < 0.9 else "run"

    controller = make_constant_controller("run")
    evaluation = clew.evaluate(controller, simulate_filters(select_action, 400), **FILTER_OPTIONS)
    exact_value = sum(2 - 3.6 * (1 - 0.85**day) for day in range(20))
    assert evaluation.intervals["value"][0] < exact_value < evaluation.intervals["value"][1]
    assert not evaluation.recommended
    assert "something that the log does not show" in evaluation.warning


@pytest.mark.parametrize("dropped_columns", [[], ["action_probability"]])
def test_log_of_a_perfect_policy_with_memory_does_not_credit_a_constant_answer(dropped_columns):
    remember = {"0": ("0", 0), "1": ("0", 1)}
    nodes = [remember | {"2": ("0", bit), "3": (str(bit), bit)} for bit in (0, 1)]
    clew.record(RecallEnv(), steps=3000, out="log.csv", controller=clew.Controller(nodes))
    frame = pd.read_csv("log.csv").drop(columns=dropped_columns)
    evaluation = clew.evaluate(make_constant_controller("0"), frame)
    assert evaluation.intervals["value"][0] <= 0 <= evaluation.intervals["value"][1]
    assert (evaluation.logged_value, evaluation.recommended) == (1, False)
    assert math.isnan(evaluation.baseline)


def test_action_probabilities_expose_confounding_that_no_model_can():
    rng = np.random.default_rng(0)
    is_lucky = rng.random(3000) < 0.5
    bet_probability = np.where(is_lucky, 0.9, 0.1)
    has_bet = rng.random(3000) < bet_probability
    frame = pd.DataFrame(
        {
            "episode": range(3000),
            "observation": "table",
            "action": np.where(has_bet, "bet", "pass"),
            "reward": has_bet * np.where(is_lucky, 1, -1),
            "action_probability": np.where(has_bet, bet_probability, 1 - bet_probability),
        }
    )
    evaluation = clew.evaluate(make_constant_controller("bet"), frame)
    for name in ("value", "model_free_value"):
        assert evaluation.intervals[name][0] < 0 < evaluation.intervals[name][1]
    assert evaluation.intervals["model_free_value"][1] < 0.4
    assert "contradicts the model" in evaluation.warning


def test_maze_whose_cells_the_log_cannot_tell_apart_is_not_recommended():
    options = {"slip": 0.1, "start": "any"}
    clew.record("small", steps=20_000, out="log.csv", **options)
    solution = clew.solve("log.csv", out="result")
    exact = clew.evaluate(solution.controller, "small", **options)
    for name in ("value", "success"):
        assert solution.intervals[name][0] <= getattr(exact, name) <= solution.intervals[name][1]
    assert solution.controller.warning.startswith("Not recommended")
    assert "fails its check" in solution.controller.warning


def test_early_stops_do_not_make_the_logging_policy_seem_worse():
    rows = [(episode, "a", "go", 1) for episode in range(100) for _ in range(8 + episode % 5)]
    solution = clew.learn(pd.DataFrame(rows, columns=["episode", "observation", "action", "reward"]))
    assert (solution.value, solution.logged_value) == (pytest.approx(12), 10)
    assert not solution.recommended


def test_controller_from_this_log_with_unknown_split_is_not_recommended():
    clew.record(RecallEnv(), steps=2000, out="log.csv")
    solution = clew.learn("log.csv")
    assert solution.recommended
    evaluation = clew.evaluate(dataclasses.replace(solution.controller, split_seed=None), "log.csv")
    assert "which episodes were held out" in evaluation.warning


def test_example_in_manual_is_recommended_and_covers_exact_value():
    commands = MANUAL_PATH.read_text().split("```sh\n")[1].split("```")[0].splitlines()
    outputs = [run_cli(*command.split()[1:], "--json").stdout for command in commands]
    _, estimate, exact = map(json.loads, outputs)
    assert estimate["recommended"]
    assert exact["exact"]
    assert estimate["value"] == pytest.approx(exact["value"], rel=0.05)
    for name in ("value", "success"):
        assert estimate["intervals"][name][0] <= exact[name] <= estimate["intervals"][name][1]
