"""Code models give the same POMDP as their matrices, and are worlds for every command."""

import enum
import json
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from support import TIGER_POMDP, get_outcome_indexes, run_cli

import clew
from clew.envs.code.state_variables import flatten_state

TIGER_SOURCE = """
from dataclasses import dataclass
from pathlib import Path

Path("imported").touch()

@dataclass(frozen=True)
class State:
    side: "str"

class Tiger:
    actions = ["listen", "left", "right"]
    discount = 0.95
    max_steps = None

    def __init__(self, accuracy=0.85):
        self.accuracy = accuracy

    def reset(self, rng):
        return State(rng.choice(["left", "right"])), None

    def step(self, state, action, rng):
        if action == "listen":
            return state, {"heard_left": rng.bernoulli(self.accuracy) == (state.side == "left")}, -1, False
        return *self.reset(rng), -100 if action == state.side else 10, False
"""


class MatrixModel:
    """A random POMDP. It samples in several stages, so that different paths have equal outcomes."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        state_count, action_count, observation_count = rng.integers(2, 6, 3).tolist()

        def sample_distributions(*shape):
            weights = rng.random(shape) * (rng.random(shape) < 0.6)
            weights[..., 0] += weights.sum(axis=-1) == 0
            return weights / weights.sum(axis=-1, keepdims=True)

        self.actions = [f"a{index}" for index in range(action_count)]
        self.discount = 0.9
        self.max_steps = [None, 1, 4][seed % 3]
        self.terminals = [state_count - 1] if seed % 2 else []
        self.start = np.append(sample_distributions(state_count - 1), 0)
        self.mixture_weight = rng.choice([0, 0.3, 1])
        self.components = sample_distributions(2, action_count, state_count, state_count)
        self.emissions = sample_distributions(state_count, observation_count)
        self.rewards = rng.integers(-5, 6, (action_count, state_count, state_count))

    def observe(self, state, rng):
        return {"o": rng.choice(np.arange(self.emissions.shape[1]), self.emissions[state])}

    def reset(self, rng):
        state = rng.choice(range(len(self.start)), p=self.start)
        return state, self.observe(state, rng)

    def step(self, state, action, rng):
        assert state not in self.terminals
        action_index = self.actions.index(action)
        rng.choice("abc")
        row = self.components[int(rng.bernoulli(self.mixture_weight)), action_index, state]
        next_state = rng.choice(range(len(row)), row)
        reward = self.rewards[action_index, state, next_state]
        return next_state, self.observe(next_state, rng), reward, next_state in self.terminals

    def build_array_world(self):
        return clew.from_arrays(
            (1 - self.mixture_weight) * self.components[0] + self.mixture_weight * self.components[1],
            self.rewards,
            self.start,
            observe=self.emissions,
            terminals=self.terminals,
            actions=self.actions,
            observations=[f"o={index}" for index in range(self.emissions.shape[1])],
            max_steps=self.max_steps,
            discount=self.discount,
        )


def tabulate_world(world):
    """Return the initial distribution and the outcomes of each state in which an episode acts, by name."""
    model = world.tasks[0].model
    names = [world.get_state_name(state).removeprefix("state=") for state in range(model.states)]
    observations = world.spaces.observations
    table = {
        ("reset", names[state], observations[observation]): probability
        for probability, state, observation in zip(*model.initial, strict=True)
    }
    states = set(model.initial.state.tolist())
    for _ in range(world.tasks[0].objective.step_limit or model.states):
        for state in list(states):
            for action in range(model.actions):
                for index in get_outcome_indexes(model, state, action):
                    probability, next_state, observation, reward, ending = (
                        column[index].item() for column in model.outcomes.columns
                    )
                    key = names[state], action, names[next_state], observations[observation], reward, ending
                    table[key] = probability
                    if not ending:
                        states.add(next_state)
    return table


def make_model(step, initial_state=0, **members):
    defaults = {"actions": ["go"], "discount": 0.5, "max_steps": None}
    return SimpleNamespace(**defaults | members, reset=lambda rng: (initial_state, None), step=step)


@pytest.mark.parametrize("seed", range(30))
def test_enumerated_model_equals_model_from_arrays(seed):
    model = MatrixModel(seed)
    world = clew.load_world(model)
    expected_world = model.build_array_world()
    assert tabulate_world(world) == pytest.approx(tabulate_world(expected_world), abs=1e-12)

    rng = np.random.default_rng(seed)
    controller = clew.Controller(
        [
            {
                name: (str(rng.choice(model.actions)), int(rng.integers(2)))
                for name in world.spaces.observations
            }
            for _ in range(2)
        ]
    )
    expected_value = clew.evaluate(controller, expected_world).value
    assert clew.evaluate(controller, model).value == pytest.approx(expected_value, abs=1e-7)


def test_every_command_accepts_file_and_class():
    Path("models.py").write_text(TIGER_SOURCE)
    Path("tiger.POMDP").write_text(TIGER_POMDP.replace("0.85", "0.9").replace("0.15", "0.1"))
    world = ["models.py:Tiger", "--const", "accuracy=0.9"]
    solution = json.loads(run_cli("solve", *world, "--out", "out", "--json").stdout)
    assert solution["exact"]
    assert solution["value"] == pytest.approx(clew.learn("tiger.POMDP").value, rel=1e-6)
    # The constant is inherited from the controller's file.
    assert clew.evaluate("out/controller.json", "models.py:Tiger").value == pytest.approx(solution["value"])
    assert clew.evaluate("out/controller.json", "models.py:Tiger", const={"accuracy": 0.6}).value < 0
    assert clew.inspect("models.py:Tiger").states == 2
    for command in (
        ["record", *world, "--steps", 20, "--out", "log.csv"],
        ["compare", *world, "--learners", "q-learning", "--seeds", 2, "--episodes", 5],
        ["export", "out/controller.json", "--to", "drn", "--world", "models.py:Tiger"],
    ):
        assert run_cli(*command).exit_code == 0, command


def test_controller_file_never_runs_model():
    Path("models.py").write_text(TIGER_SOURCE)
    for world in ("models.py:Tiger", str(Path("models.py:Tiger").resolve()), "models.py", "*.py", "."):
        clew.Controller([{"*": ("listen", 0)}], world=world).save("controller.json", force=True)
        for output_format in ("pg", "drn", "waypoints"):
            assert run_cli("export", "controller.json", "--to", output_format).exit_code == 2
        run_cli("explain", "controller.json")
    assert not Path("imported").exists()
    clew.load_world("models.py:Tiger")
    assert Path("imported").exists()


def test_instance_ignores_constants_stored_in_controller():
    namespace = {}
    exec(TIGER_SOURCE.replace('"str"', "str"), namespace)
    tiger_class = namespace["Tiger"]
    solution = clew.learn(tiger_class, const={"accuracy": 0.9})
    evaluation = clew.evaluate(solution.controller, tiger_class(0.9))
    assert evaluation.value == pytest.approx(solution.value)
    assert evaluation.not_inherited == ["const"]


def test_file_imports_its_neighbors_and_may_name_a_function():
    Path("models").mkdir()
    Path("models/tiger_definition.py").write_text(TIGER_SOURCE)
    Path("models/json.py").write_text("from tiger_definition import Tiger\ndef make(p): return Tiger(p)")
    world = clew.load_world("models/json.py:make", const="p=1")
    assert world.tasks[0].model.outcomes.outcome_count == 2 * (1 + 2 + 2)
    assert sys.modules["json"] is json


def test_observations_become_features():
    observations = [{"a": 1, "b": "x"}, {"b": "x", "a": np.int64(1)}, {"a": 2, "b": None}, {}, None]
    spaces = clew.load_world(make_model(lambda state, _, rng: (0, rng.choice(observations), 0, False))).spaces
    records = {name: spaces.features.get_record(row) for row, name in enumerate(spaces.observations)}
    assert records == {"nothing": {}, "a=1,b=x": {"a": 1, "b": "x"}, "a=2": {"a": 2}}


def test_named_observations_have_no_features():
    spaces = clew.load_world(make_model(lambda state, _, rng: (0, rng.choice("xy"), 0, False))).spaces
    assert (spaces.observations, spaces.features) == (["nothing", "x", "y"], None)


def test_state_variables_are_named_by_fields_and_indexes():
    class Pump(NamedTuple):
        wear: tuple[int, ...]
        mode: enum.Enum

    @dataclass(frozen=True)
    class Plant:
        pump: Pump
        visited: frozenset[str]

    plant = Plant(Pump((3, 4), enum.Enum("Mode", "IDLE").IDLE), frozenset("ba"))
    expected = {"pump.wear[0]": 3, "pump.wear[1]": 4, "pump.mode": "IDLE", "visited": "{a, b}"}
    assert flatten_state(plant) == expected
    assert flatten_state((1.5, (True,))) == {"state[0]": 1.5, "state[1][0]": True}
    assert flatten_state(2**60) == {"state": str(2**60)}


def test_step_is_not_called_beyond_step_limit():
    rewards = [1, 10, 100]
    model = make_model(lambda time, *_: (time + 1, None, rewards[time], False), discount=1, max_steps=3)
    assert clew.learn(model).value == 111
    assert clew.learn(model, max_steps=2, discount=0.5).value == 6


def test_named_costs_are_reward_structures():
    def step(state, action, rng):
        costs = {"money": 3} if action == "fast" else {"money": 1, "noise": 2}
        return 0, None, 0, rng.bernoulli(0.5 if action == "fast" else 0.1), costs

    model = make_model(step, actions=["fast", "slow"])
    assert clew.learn(model, property='R{"money"}min=? [F "failure"]').property_value == pytest.approx(
        3 / 0.5
    )
    assert clew.learn(model, property='R{"noise"}max=? [F "failure"]').property_value == pytest.approx(
        2 / 0.1
    )


def test_outcomes_that_differ_only_in_reward_stay_distinct():
    def step(state, action, rng):
        return 0, None, rng.choice([0, 0, 0, 8]) if action == "gamble" else 1.5, False

    world = clew.load_world(make_model(step, actions=["gamble", "safe"]))
    outcomes = world.tasks[0].model.outcomes
    probabilities = defaultdict(list)
    for reward, probability in zip(outcomes.reward, outcomes.probability, strict=True):
        probabilities[reward].append(probability)
    assert probabilities == {0: [0.75], 8: [0.25], 1.5: [1]}
    assert clew.learn(world).value == pytest.approx(2 / (1 - 0.5))


def test_pump_example_beats_running_to_failure():
    output = subprocess.check_output(
        [sys.executable, Path(__file__).parents[2] / "examples/pumps.py"], text=True
    )
    baseline_cost, cost = map(float, re.findall(r"costs (\d+\.\d)", output))
    assert cost < 0.8 * baseline_cost
