"""Gymnasium environments as worlds, and clew's worlds as Gymnasium environments."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import clew
from clew.gym import Policy

ANNEALED_PARAMETERS = {"gamma": 0.99, "alpha": 0.5, "final_alpha": 0.01, "epsilon": 1, "final_epsilon": 0.05}


class CorridorEnv(gymnasium.Env):
    """A corridor from position −1 to `end`, with the actions −1, 0 and 1. `observe` encodes the position."""

    def __init__(self, space=None, observe=int, end=1):
        self.observe = observe
        self.end = end
        self.observation_space = space or spaces.Discrete(end + 2, start=-1)
        self.action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = -1
        return self.observe(self.position), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.position = max(self.position + action, -1)
        terminated = self.position == self.end
        reward = 9.0 if terminated else -1.0
        return self.observe(self.position), reward, terminated, False, {}


def run_episode(controller, env, seed):
    """Return the total reward of one episode."""
    policy = Policy(controller, env)
    observation, _ = env.reset(seed=seed)
    total_reward = 0
    is_done = False
    while not is_done:
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        total_reward += reward
        is_done = terminated or truncated
    return total_reward


def test_discrete_space_offsets_are_preserved():
    solution = clew.learn(CorridorEnv(), "q-learning", episodes=50)
    assert solution.controller.rule(0, "-1") == solution.controller.rule(0, "0") == ("1", 0)
    assert (solution.value, solution.exact, solution.intervals["value"]) == (8, False, (8, 8))
    assert run_episode(solution.controller, CorridorEnv(), 0) == 8


@pytest.mark.parametrize(
    ("space", "observe", "name"),
    [
        (spaces.MultiDiscrete([50, 2], start=[-1, 0]), lambda x: np.array([x, 1]), "[0,1]"),
        (
            spaces.Tuple([spaces.Discrete(50, start=-1), spaces.MultiBinary(1)]),
            lambda x: (x, np.ones(1, np.int8)),
            "[0,[1]]",
        ),
        (
            spaces.Dict(b=spaces.Box(-1, 50, (1, 1), np.int16), a=spaces.Text(2)),
            lambda x: {"b": np.array([[x]]), "a": "hi"},
            '{"a":"hi","b":[[0]]}',
        ),
    ],
)
def test_observations_are_discovered_and_named_by_content(space, observe, name):
    solution = clew.learn(CorridorEnv(space, observe, end=39), "q-learning", episodes=300)
    assert (solution.value, solution.controller.rule(0, name)) == (-30, ("1", 0))
    assert run_episode(solution.controller, CorridorEnv(space, observe, end=39), 0) == -30


@pytest.mark.parametrize("learner", ["q-learning", "dyna-q", "sarsa-lambda"])
def test_discovered_observations_give_same_returns_as_enumerated(learner):
    worlds = (
        CorridorEnv(end=39),
        CorridorEnv(spaces.MultiDiscrete([50], start=[-1]), lambda x: np.array([x]), end=39),
    )
    enumerated, discovered = (clew.learn(world, learner, episodes=20).history.returns for world in worlds)
    assert np.array_equal(enumerated, discovered)


def test_history_window_works_with_discovered_observations():
    world = CorridorEnv(spaces.MultiDiscrete([50], start=[-1]), lambda x: np.array([x]), end=29)
    solution = clew.learn(
        world, "sarsa-lambda", episodes=1500, parameters={"window": 1, "gamma": 1}, success="always"
    )
    assert solution.mean_steps <= 32  # The shortest path has 30 steps.


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("CartPole-v1", "DiscretizeObservation"),
        ("Pendulum-v1", "DiscretizeAction"),
        ("Nope-v0", "cannot make"),
    ],
)
def test_unsupported_environment_raises_error_with_advice(name, advice):
    with pytest.raises(clew.InputError, match=advice):
        clew.load_world(f"gym:{name}")


def get_taxi_id():
    return max(name for name in gymnasium.registry if name.startswith("Taxi-"))


def test_transition_table_is_used_only_when_exact():
    assert clew.load_world(f"gym:{get_taxi_id()}").has_model
    assert clew.load_world(gymnasium.make("FrozenLake-v1")).has_model
    assert not clew.load_world(f"gym:{get_taxi_id()}", env="fickle_passenger=True").has_model
    scaled_env = gymnasium.wrappers.TransformReward(
        gymnasium.make("FrozenLake-v1", is_slippery=False), lambda reward: 2 * reward
    )
    assert clew.learn(scaled_env, "q-learning", parameters=ANNEALED_PARAMETERS, episodes=2000).value == 2


def test_cliff_walking_terminates_at_goal_and_has_default_step_limit():
    summary = clew.inspect("gym:CliffWalking-v1")
    assert (summary.optimal_return, summary.shortest_path, summary.max_steps) == (-13, 13, 1000)
    solution = clew.learn("gym:CliffWalking-v1", "q-learning")
    assert run_episode(solution.controller, gymnasium.make("CliffWalking-v1"), 0) == -13


def test_q_learning_reaches_optimum_on_taxi():
    solution = clew.learn(
        f"gym:{get_taxi_id()}",
        "q-learning",
        episodes=20_000,
        parameters={"alpha": 1, "gamma": 0.99, "epsilon": 0.5},
    )
    assert solution.value == pytest.approx(clew.inspect(f"gym:{get_taxi_id()}").optimal_return)
    low, high = clew.evaluate(solution.controller, f"gym:{get_taxi_id()}", stepped=True).intervals["value"]
    assert low - 0.1 < solution.value < high + 0.1


def test_frozen_lake_table_agrees_with_stepping():
    solution = clew.learn(
        "gym:FrozenLake8x8-v1",
        "q-learning",
        episodes=200_000,
        parameters=ANNEALED_PARAMETERS | {"gamma": 0.995, "final_alpha": 0.005, "alpha": 0.1},
    )
    stepped = clew.evaluate(solution.controller, "gym:FrozenLake8x8-v1", stepped=True)
    assert solution.success > 0.85
    assert stepped.success == pytest.approx(solution.success, abs=0.03)


@pytest.mark.parametrize(
    ("learner", "parameters"), [("drga", {"first_trials": 50, "added_trials": 0}), ("hq", {"subagents": 2})]
)
def test_hierarchical_learners_run_on_minigrid(learner, parameters):
    solution = clew.learn(
        "gym:MiniGrid-Empty-5x5-v0",
        learner,
        episodes=200,
        parameters=parameters,
        max_steps=30,
        env={"max_steps": 30},
    )
    assert solution.episodes == 200
    assert solution.controller.observations
    assert all(name.startswith('{"direction":') for name in solution.controller.observations)


@pytest.mark.parametrize("name", ["Small", "KeyDoor", "Reuse", "Doors"])
def test_bundled_environments_pass_gymnasium_checker(name):
    env = gymnasium.make(f"clew/{name}-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    assert env.unwrapped.render().shape[2] == 3


GUARDED_MODEL = """mdp
module m
  x : [0..2] init 0;
  [a] x=0 -> (x'=1);
  [b] x=1 -> (x'=2);
endmodule
label "goal" = x=2;
"""


def test_prism_world_passes_checker_and_gives_action_mask():
    pytest.importorskip("stormpy")
    Path("model.prism").write_text(GUARDED_MODEL)
    env = gymnasium.make("clew/World-v0", world="model.prism", property='Pmax=? [F "goal"]').unwrapped
    check_env(env)
    _, info = env.reset(seed=0)
    assert [env.world.spaces.actions[action] for action in np.flatnonzero(info["action_mask"])] == ["a"]
    for _ in range(2):
        *_, info = env.step(env.action_space.sample(info["action_mask"]))
    assert info["is_success"]


def test_masked_action_does_not_enter_keep_out_zone():
    Path("maze.txt").write_text("S.G\n...\n")
    env = gymnasium.make("clew/World-v0", world="maze.txt", sensor="position", keep_out="1,0,1,0").unwrapped
    check_env(env)
    observation, info = env.reset(seed=0)
    east = env.world.spaces.actions.index("east")
    assert not info["action_mask"][east]
    assert not env.action_masks()[east]
    assert env.step(east)[:4] == (observation, -1, False, False)
    with pytest.raises(clew.InputError, match="no action 4"):
        env.step(4)


def test_controller_earns_its_value_in_exported_environment():
    solution = clew.learn("small", "drga")
    assert (
        run_episode(solution.controller, gymnasium.make("clew/World-v0", world="small"), 0) == solution.value
    )


def test_goal_on_last_step_sets_terminated_and_truncated():
    env = gymnasium.make("clew/World-v0", world="small", goal="1,9", max_steps=1)
    env.reset(seed=0)
    assert env.step(0)[1:4] == (99, True, True)


def test_stepped_comparison_is_independent_of_job_count():
    results = [
        clew.compare("gym:FrozenLake-v1", "q-learning", stepped=True, seeds=3, episodes=30, jobs=jobs)
        for jobs in (1, 2)
    ]
    assert results[0].tables.curves == results[1].tables.curves
    assert clew.report(results[0].folder).page.exists()


def test_observation_unseen_in_training_has_action():
    solution = clew.learn("gym:Blackjack-v1", "q-learning", episodes=20)
    assert solution.value >= -1
