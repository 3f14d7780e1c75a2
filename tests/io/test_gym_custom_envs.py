"""User-defined environments: with action masks, random instances, no goal, or API errors."""

import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete
from memory_envs import RecallEnv, RingEnv
from support import run_cli

import clew
from clew.gym import Policy


class ScriptedEnv(gymnasium.Env):
    """An environment with one observation, whose `step` returns `step_function(env, action)`."""

    observation_space = Discrete(1)
    action_space = Discrete(2)

    def __init__(self, step_function=lambda env, action: (0, 0.0, True, False, {})):
        self.step_function = step_function

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return self.step_function(self, action)


def test_each_seed_is_scored_on_different_episodes():
    coin_flip_env = ScriptedEnv(lambda env, action: (0, float(env.np_random.random() < 0.5), True, False, {}))
    assert len({clew.learn(coin_flip_env, "random", episodes=1, seed=seed).value for seed in range(4)}) > 2


def test_run_uses_one_instance_and_closes_it():
    instances = []

    class AlternatingEnv(ScriptedEnv):
        def __init__(self):
            self.rewarded_action = len(instances) % 2
            self.is_closed = False
            super().__init__(lambda env, action: (0, float(action == self.rewarded_action), True, False, {}))
            instances.append(self)

        def close(self):
            self.is_closed = True

    gymnasium.register("Alternating-v0", AlternatingEnv)
    assert clew.learn("gym:Alternating-v0", "q-learning", episodes=200).value == 1
    assert [env.is_closed for env in instances] == [
        True,
        True,
    ]  # One to read the spaces, and one for the run.


def test_success_is_null_unless_defined():
    survival_env = ScriptedEnv(lambda env, action: (0, 1.0, bool(env.np_random.random() < 0.1), False, {}))
    flagged_env = ScriptedEnv(lambda env, action: (0, 1.0, True, False, {"is_success": False}))
    controller = clew.Controller([{"*": ("0", 0)}])
    assert [clew.evaluate(controller, env).success for env in (survival_env, RingEnv(), flagged_env)] == [
        None,
        None,
        0,
    ]
    assert clew.evaluate(controller, survival_env, success="positive").success == 1
    assert clew.evaluate(controller, RecallEnv()).success is None
    assert "positive reward" in clew.evaluate(controller, RecallEnv(), success="positive").success_rule


class MaskedEnv(gymnasium.Env):
    """In state n, action n is masked, and action (n + 1) % 3 earns reward 1."""

    observation_space = Discrete(3)
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.sample_state()

    def sample_state(self):
        self.state = int(self.np_random.integers(3))
        return self.state, {"action_mask": (np.arange(3) != self.state).astype(np.int8)}

    def step(self, action):
        assert action != self.state
        reward = float(action == (self.state + 1) % 3)
        observation, info = self.sample_state()
        return observation, reward, False, False, info


@pytest.mark.parametrize("learner", ["auto", "q-learning", "sarsa-lambda", "random"])
def test_action_mask_is_respected(learner):
    solution = clew.learn(MaskedEnv(), learner, budget=3000, max_steps=10)
    assert all(solution.controller.rule(0, str(state)).action != str(state) for state in range(3))
    assert solution.endings["no_rule"] == 0
    assert solution.value == 10 or learner != "auto"


def test_masked_rule_counts_as_missing_rule():
    assert clew.evaluate(clew.Controller([{"*": ("0", 0)}]), MaskedEnv()).endings["no_rule"] == 1


def test_multi_discrete_actions_work_in_training_and_export():
    env = ScriptedEnv(lambda env, action: (0, float(action.tolist() == [2, -1]), True, False, {}))
    env.action_space = MultiDiscrete([3, 2], start=[0, -1])
    solution = clew.learn(env, budget=300)
    namespace = {}
    exec(clew.export(solution.controller, "python"), namespace)
    assert (solution.value, namespace["Controller"]().act(0)) == (1, [2, -1])
    assert Policy(solution.controller, env)(0).tolist() == [2, -1]
    env.action_space = MultiDiscrete([100, 100])
    with pytest.raises(clew.InputError, match="10,000 actions"):
        clew.load_world(env)


ENV_SCRIPT = """
import gymnasium

class Bandit(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)
    def __init__(self, rewards=(0, 1)): self.rewards = rewards
    def reset(self, seed=None, options=None): return 0, {}
    def step(self, action): return 0, self.rewards[action], True, False, {}

gymnasium.register("Bandit-v0", f"{__name__}:Bandit")
if __name__ == "__main__":
    import clew
    print(clew.compare("gym:Bandit-v0", "random", seeds=2, episodes=2, jobs=2).tables.runs.num_rows)
"""


def test_environment_registered_in_script_runs_in_worker_processes():
    Path("script.py").write_text(ENV_SCRIPT)
    assert subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stdout == "2\n"


def test_module_in_working_directory_accepts_tuple_argument():
    Path("my_envs.py").write_text(ENV_SCRIPT)
    assert clew.learn("gym:my_envs:Bandit-v0", "q-learning", episodes=99, env="rewards=(-1,7)").value == 7


def test_compare_exits_with_status_1_when_every_run_fails():
    Path("bad_envs.py").write_text(ENV_SCRIPT.replace("Bandit-v0", "Bad-v0"))
    result = run_cli(
        "compare",
        "gym:bad_envs:Bad-v0",
        "--env",
        "rewards=()",
        "--learners",
        "random",
        "--seeds",
        1,
        "--jobs",
        1,
    )
    assert result.exit_code == 1
    assert "Every run failed" in result.output


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (ScriptedEnv(lambda env, action: (0, np.inf, False, False, {})), {}, "reward inf"),
        (ScriptedEnv(lambda env, action: (0, 0.0, True, {})), {}, "five values"),
        (gymnasium.wrappers.TimeLimit(RingEnv(), 100), {"max_steps": 500}, "stops its episodes at 100"),
    ],
)
def test_invalid_environment_raises_error_with_cause(env, options, message):
    with pytest.raises(clew.InputError, match=message):
        clew.learn(env, "random", episodes=2, **options)


def test_early_truncation_produces_warning():
    controller = clew.Controller([{"*": ("1", 0)}])
    assert "within 50 steps" in clew.evaluate(controller, RingEnv(), max_steps=500).warning


def test_exported_environment_pickles_mid_episode():
    env = gymnasium.make("clew/Small-v0", slip=0.5)
    env.reset(seed=1)
    env.step(0)
    copy = pickle.loads(pickle.dumps(env))
    np.testing.assert_equal([copy.step(1) for _ in range(20)], [env.step(1) for _ in range(20)])


def test_minigrid_rules_are_printed_with_short_names():
    output = run_cli(
        "solve",
        "gym:MiniGrid-Empty-5x5-v0",
        "--env",
        "max_steps=10",
        "--learner",
        "q-learning",
        "--episodes",
        30,
    ).output
    assert "#1 direction=0" in output
    assert '"image"' not in output
    assert any(name in output for name in ("left", "right", "forward", "toggle", "pickup", "drop", "done"))
