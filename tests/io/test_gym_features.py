"""The named features of Gymnasium observations, and tree controllers in Gymnasium."""

import gymnasium
import numpy as np
import pytest
from corridor_envs import Corridor, make_corridor
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

import clew
from clew.core.conditions import Membership, Threshold
from clew.core.features import Feature, FeatureKind
from clew.core.gym_names import flatten_observation
from clew.core.tree import Branch, Leaf
from clew.gym import Policy
from clew.simulation.env_adapter import EnvAdapter


def make_nested_env():
    """Return a corridor in which action 0 moves from position 1, and action 1 from the others."""
    return make_corridor(
        observation_space=Dict(agent=Dict(x=Discrete(4)), lamps=MultiBinary(2), mission=Text(9)),
        get_observation=lambda self: {
            "agent": {"x": self.position},
            "lamps": np.int8([self.position == 1, 1]),
            "mission": "go",
        },
        is_forward=lambda self, action: action == (self.position != 1),
    )


def run_policy(controller, env):
    policy = Policy(controller, env)
    observation, _ = env.reset(seed=0)
    total_reward = 0
    terminated = truncated = False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        total_reward += reward
    return total_reward


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (MultiDiscrete([3, 3]), {"observation[0]": "integer", "observation[1]": "integer"}),
        (MultiBinary((1, 2)), {"observation[0][0]": "boolean", "observation[0][1]": "boolean"}),
        (
            Tuple([Text(2), Dict(a=Discrete(2))]),
            {"observation[0]": "categorical", "observation[1].a": "integer"},
        ),
        (Dict(a=Box(0, 1, (1,), np.uint8), b=Dict(c=Discrete(2))), {"a[0]": "integer", "b.c": "integer"}),
    ],
)
def test_features_are_named_by_keys_and_indexes(space, expected):
    features = clew.load_world(make_corridor(observation_space=space)).spaces.features.features
    assert {feature.name: feature.kind for feature in features} == expected
    assert list(flatten_observation(space.sample())) == list(expected)


def test_discrete_space_has_no_features():
    assert clew.load_world(Corridor()).spaces.features is None


def test_colliding_feature_names_raise_error():
    space = Dict({"a.b": Discrete(2), "a": Dict(b=Discrete(2))})
    with pytest.raises(clew.InputError, match=r"named 'a\.b'"):
        clew.load_world(make_corridor(observation_space=space))


def test_discovered_observations_have_feature_rows():
    with clew.load_world(make_nested_env()).tasks[0].open() as task:
        adapter = EnvAdapter(task.dynamics, seed=0)
        adapter.reset()
        adapter.step(1, 10)
        table = adapter.get_spaces().features
    assert [table.get_record(row) for row in range(len(table))] == [
        {"agent.x": 0, "lamps[0]": False, "lamps[1]": True, "mission": "go"},
        {"agent.x": 1, "lamps[0]": True, "lamps[1]": True, "mission": "go"},
    ]


def test_tree_runs_in_policy_evaluate_and_record():
    env = make_nested_env()
    tree = Branch(Membership("lamps[0]", (True,)), Leaf("0"), Leaf("1"))
    controller = clew.Controller([tree], features=clew.load_world(env).spaces.features.features)
    assert run_policy(controller, env) == clew.evaluate(controller, env).value == 8
    assert clew.record(env, steps=9, out="log.csv", controller=controller).episodes == 3


def test_tree_reads_floats_in_policy():
    features = [Feature(f"observation[{index}]", FeatureKind.REAL) for index in range(4)]
    tree = Branch(Threshold("observation[3]", ">", 0), Leaf("1"), Leaf("0"))
    policy = Policy(clew.Controller([tree], features=features), gymnasium.make("CartPole-v1"))
    assert [policy(np.float32([0, 0, 0, velocity])) for velocity in (-0.5, 0.5)] == [0, 1]


def test_tree_runs_in_exported_world():
    steps = np.eye(3)[[1, 2, 2]]
    world = clew.from_arrays(
        [steps, np.eye(3)[[0, 2, 2]]],
        rewards=[[1, 0], [2, 4], [0, 0]],
        start=0,
        goals=[2],
        actions=["walk", "jump"],
        observations=["x=0", "x=1", "x=2"],
    )
    tree = Branch(Threshold("x", "<=", 0), Leaf("walk"), Leaf("jump"))
    controller = clew.Controller([tree], features=[Feature("x", FeatureKind.INTEGER)])
    assert run_policy(controller, gymnasium.make("clew/World-v0", world=world)) == 1 + 4
