"""Success, step limits and action masks in Gymnasium worlds, in tables and when stepped."""

import gymnasium
import numpy as np
import pytest
from corridor_envs import Corridor, make_corridor
from gymnasium.wrappers import TransformReward

import clew

STAY = clew.Controller([{"*": ("0", 0)}])
FORWARD = clew.Controller([{"*": ("1", 0)}])
# On the 4×4 lake, 1 is down and 2 is right. `FORWARD` falls into the hole in cell 12.
LAKE_ROUTE = clew.Controller([{"*": ("1", 0), "8": ("2", 0), "13": ("2", 0), "14": ("2", 0)}])


@pytest.mark.parametrize("stepped", [None, True])
@pytest.mark.parametrize("schedule", [(0, -10, -1), (-1, -1, -1), (1, 5, 0), (1, 0, 0)])
def test_frozen_lake_success_is_goal_tile_for_any_rewards(schedule, stepped):
    options = {"env": {"is_slippery": False, "reward_schedule": schedule}, "stepped": stepped}
    goal_reward, _, step_reward = schedule
    score = clew.evaluate(LAKE_ROUTE, "gym:FrozenLake-v1", **options)
    assert (score.success, score.value) == (1, goal_reward + 5 * step_reward)
    assert clew.evaluate(FORWARD, "gym:FrozenLake-v1", **options).success == 0


def test_plan_reaches_goal_of_frozen_lake_without_positive_reward():
    solution = clew.learn("gym:FrozenLake-v1", env={"is_slippery": False, "reward_schedule": (0, -10, -1)})
    assert (solution.success, solution.value, solution.warning) == (1, -5, None)


@pytest.mark.parametrize("name", ["CliffWalking-v1", "Taxi-v4"])
def test_toy_text_success_is_independent_of_reward_wrapper(name):
    controller = clew.learn(f"gym:{name}").controller
    assert clew.evaluate(controller, TransformReward(gymnasium.make(name), lambda reward: 0)).success == 1


def test_minigrid_success_is_null_if_wrapper_changes_rewards():
    env = gymnasium.make("minigrid:MiniGrid-Empty-5x5-v0", max_steps=3)
    assert clew.evaluate(STAY, env).success == 0
    assert clew.evaluate(STAY, TransformReward(env, lambda reward: reward + 1)).success is None


@pytest.mark.parametrize(
    ("rule", "expected"), [(None, None), ("positive", 1), ("always", 1), ("never", None)]
)
def test_success_is_not_inferred_from_rewards(rule, expected):
    score = clew.evaluate(FORWARD, Corridor(), success=rule)
    assert (score.value, score.success, score.success_rule is None) == (8, expected, expected is None)


@pytest.mark.parametrize(
    ("controller", "flag", "options", "expected"),
    [
        (STAY, False, {}, 0),
        (STAY, False, {"max_steps": 5}, 0),
        (STAY, np.float32(1), {}, 1),
        (FORWARD, False, {}, 0),
        (FORWARD, False, {"success": "always"}, 1),
    ],
)
def test_success_flag_applies_at_any_ending_unless_user_sets_rule(controller, flag, options, expected):
    env = make_corridor(get_info=lambda self: {"is_success": flag})
    assert clew.evaluate(controller, env, **options).success == expected


@pytest.mark.parametrize("learner", ["hq", "drga"])
def test_goal_based_learners_use_rewards_if_success_is_undefined(learner):
    assert clew.learn(Corridor(), learner, episodes=20_000).value == 8


@pytest.mark.parametrize("action", ["0", "4"])
def test_taxi_mask_gives_same_score_in_table_and_stepped(action):
    controller = clew.Controller([{"*": (action, 0)}])
    for stepped in (None, True):
        score = clew.evaluate(controller, "gym:Taxi-v4", stepped=stepped)
        assert (score.value, score.endings["no_rule"]) == pytest.approx((-200, 1))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("BabyAI-GoToRedBall-v0", 64), ("BabyAI-GoToSeqS5R2-v0", 400), ("clew/Small-v0", 100)],
)
def test_step_limit_is_read_from_environment(name, expected):
    assert clew.load_world(f"gym:{name}").max_episode_steps == expected


def make_paying_env(length, **members):
    """Return an environment that pays 1 for each step, and truncates after `length` steps."""
    return make_corridor(
        convert_step=lambda self, *_: (0, 1.0, False, self.step_count == length, {}), **members
    )


@pytest.mark.parametrize(("length", "members"), [(1500, {}), (40, {"max_steps": 5}), (40, {"max_steps": 0})])
def test_score_covers_episodes_longer_than_assumed_limit(length, members):
    assert clew.evaluate(STAY, make_paying_env(length, **members)).value == length


def test_training_on_shorter_episodes_produces_warning():
    solution = clew.learn(make_paying_env(40, max_steps=5), "random", episodes=2)
    assert "up to 40 steps, but training covered only the first 5" in solution.warning


def test_endless_environment_produces_warning_unless_limit_is_given():
    score = clew.evaluate(STAY, make_paying_env(None))
    assert score.value == 1000
    assert "only the first 1,000 steps" in score.warning
    assert "first" not in clew.evaluate(STAY, make_paying_env(None), max_steps=20).warning


def test_missing_rule_is_charged_until_environment_truncates():
    env = make_corridor(get_observation=lambda self: self.step_count % 4, is_forward=lambda *_: False)
    assert clew.evaluate(clew.Controller([{"0": ("1", 0)}]), env).value == -30
