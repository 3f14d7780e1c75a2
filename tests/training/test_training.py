"""The episode loop, its limits and its learning curves."""

from pathlib import Path

import numpy as np
import pytest
from support import load_maze

import clew

NORTH = 0
EAST = 1


class ScriptedLearner(clew.Learner, frozen=True):
    """Takes `actions` in each episode and then abandons it. Its controller always goes east."""

    actions: tuple[int, ...] = ()

    def build(self, brief):
        return ScriptedAgent(self.actions, brief.observations)

    def extras(self, agent, brief):
        return {"observed_endings": agent.observed_endings}


class ScriptedAgent:
    def __init__(self, actions, observation_count):
        self.actions = actions
        self.observation_count = observation_count
        self.observed_endings = []

    def begin_episode(self, progress):
        self.remaining_actions = iter(self.actions)

    def act(self, observation):
        return next(self.remaining_actions, clew.ABANDON)

    def observe(self, observation, action, reward, next_observation, ending):
        self.observed_endings.append(ending)

    def controller(self):
        return clew.RuleTable.reactive([EAST] * self.observation_count)


def test_abandoned_episode_is_charged_for_all_steps_but_counts_only_steps_taken():
    solution = clew.learn(load_maze("S..G", max_steps=10), ScriptedLearner(actions=(EAST,)), episodes=2)
    assert solution.steps == 2
    assert solution.history.returns.sum() == -20
    assert solution.regret == 214


def test_goal_on_last_step_is_not_a_timeout():
    world = load_maze("S.G", max_steps=2)
    successful = clew.learn(world, ScriptedLearner(actions=(EAST, EAST)), episodes=1)
    assert successful.observed_endings == [clew.CONTINUES, clew.GOAL]
    assert successful.steps_to_first_goal == 2
    timed_out = clew.learn(world, ScriptedLearner(actions=(NORTH, EAST)), episodes=1)
    assert timed_out.observed_endings == [clew.CONTINUES, clew.TIMED_OUT]


def test_training_success_is_separate_from_controller_success():
    solution = clew.learn(load_maze("S.G"), ScriptedLearner(), episodes=3)
    assert solution.training_success == 0
    assert solution.success == 1


@pytest.mark.parametrize("learner", ["drga", "hq", "random"])
def test_budget_is_spent_exactly_and_seed_determines_result(learner):
    first, same_seed, other_seed = (
        clew.learn("small", learner, budget=200_003, seed=seed, goal="1,5") for seed in (0, 0, 1)
    )
    assert first.steps == 200_003
    assert first.controller == same_seed.controller
    assert np.array_equal(first.history.returns, same_seed.history.returns)
    assert not np.array_equal(first.history.returns, other_seed.history.returns)


def test_merging_periods_preserves_episode_counts():
    history = clew.learn(load_maze("S.G"), ScriptedLearner(actions=(EAST, EAST)), budget=2001).history
    assert history.episodes.tolist() == [8] * 125
    assert history.lengths[:, 2].sum() == history.goals.sum() == 1000


def test_sampled_episodes_agree_with_exact_evaluation():
    world = load_maze("S...G", slip=0.4, start="any", max_steps=6)
    solution = clew.learn(world, ScriptedLearner(actions=(EAST,) * 6), episodes=5000)
    assert solution.history.goals.sum() / 5000 == pytest.approx(solution.success, abs=0.02)
    assert solution.history.returns.sum() / 5000 == pytest.approx(solution.value, abs=2)


def test_random_walk_has_analytic_success_rate():
    history = clew.learn(load_maze("S.G", max_steps=2), "random").history
    assert history.goals.sum() / 20_000 == pytest.approx(1 / 16, abs=0.005)


def test_out_of_range_action_raises_input_error():
    with pytest.raises(clew.InputError, match="chose the action 7"):
        clew.learn("small", ScriptedLearner(actions=(7,)))


def test_interrupt_during_training_writes_best_controller_so_far():
    def raise_interrupt(fraction, step_count):
        raise KeyboardInterrupt

    with pytest.raises(clew.Interrupted) as caught:
        clew.solve("small", "drga", budget=10**12, watch=raise_interrupt, out="output")
    assert caught.value.result.controller == clew.Controller.load(Path("output/controller.json"))
