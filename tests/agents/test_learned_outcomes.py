"""Model-based tabular learners learn from experience alone, and resizing an agent changes nothing."""

from pathlib import Path

import numpy as np
import pytest
from support import create_brief, load_maze

import clew
from clew.agents.tabular.dyna_q import DynaQ
from clew.agents.tabular.sarsa import SarsaLambda
from clew.core.spaces import Ending, Spaces
from clew.jit.random import spawn_rngs

SAFE, GAMBLE = range(2)


def create_gamble():
    """`safe` pays 5. `gamble` shows `m`, which ends the episode with probability 0.3, or else pays 10."""
    transitions = np.zeros((2, 4, 4))
    transitions[SAFE, 0, 3] = 1
    transitions[GAMBLE, 0, 1:3] = 0.7, 0.3
    transitions[:, 1, 3] = 1
    rewards = [[5, 0], [10, 10], [0, 0], [0, 0]]
    names = {"actions": ["safe", "gamble"], "observations": ["s", "m", "g"]}
    return clew.from_arrays(transitions, rewards, 0, observe=[0, 1, 1, 2], goals=[3], terminals=[2], **names)


@pytest.mark.parametrize(("learner", "parameters"), [("dyna-q", {}), ("gdq", {}), ("gdq", {"stretch": 2})])
def test_learner_values_observation_that_only_sometimes_ends_episode(learner, parameters):
    Path("rules.lp").write_text("transition(s,safe,g; s,gamble,m; m,safe,g; m,gamble,g).")
    world = clew.load_world(create_gamble(), rules="rules.lp")
    values = [clew.learn(world, learner, parameters=parameters, seed=seed).value for seed in range(40)]
    assert values == pytest.approx([7] * 40)


def test_model_separates_endings_within_task_and_replaces_them_in_next():
    learner = DynaQ(gamma=0.5)
    brief = create_brief(create_gamble())
    agent = learner.build(brief)
    q_table = agent.q_agent.q_table
    q_table.values[1] = 10
    for reward, ending in [(1.0, Ending.CONTINUES), (2.0, Ending.GOAL), (4.0, Ending.TERMINATED)]:
        agent.model.record_step(0, GAMBLE, reward, 1, ending)
    assert agent.model.compute_expected_target(q_table, 1) == pytest.approx((1 + 5 + 2 + 4) / 3)

    for _ in range(100):
        agent.model.record_step(0, SAFE, 1.0, 1, Ending.CONTINUES)
    learner.next_task(agent, brief).model.record_step(0, SAFE, 1.0, 1, Ending.GOAL)
    assert agent.model.compute_expected_target(q_table, 2) == pytest.approx(1)


def create_corridor(unreachable_reward, length=12):
    """Action 0 advances and action 1 retreats, at a cost of 1. No action leads to the last state."""
    transitions = np.zeros((2, length + 2, length + 2))
    for state in range(length):
        transitions[0, state, state + 1] = transitions[1, state, max(state - 1, 0)] = 1
    transitions[:, -1, -1] = 1
    rewards = np.append(np.full(length + 1, -1.0), unreachable_reward)
    Path("rules.lp").write_text(f"transition(S,0,S+1) :- S=0..{length - 1}.")
    world = clew.from_arrays(transitions, rewards, 0, goals=[length], max_steps=100)
    return clew.load_world(world, rules="rules.lp")


@pytest.mark.parametrize("learner", ["gdq", "darling", "pilot"])
def test_guided_learner_does_not_depend_on_reward_of_unreachable_state(learner):
    solutions = [clew.learn(create_corridor(reward), learner, episodes=50) for reward in (-1, -1000, 1000)]
    assert len({solution.history.returns.tobytes() for solution in solutions}) == 1
    assert (solutions[0].told, solutions[0].value) == (["rules"], -12)


def test_gdq_follows_plan_in_first_episode_without_knowing_rewards():
    assert clew.learn(create_corridor(0), "gdq", episodes=1, parameters={"epsilon": 0}).steps == 12


def test_map_is_reported_if_it_predicts_observations_for_user_rules():
    load_maze("S.G")
    clew.inspect("maze.txt", rules_out="rules.lp")
    for sensor, expected in [("position", ["rules"]), ("walls", ["rules", "map"])]:
        assert clew.learn("maze.txt", "gdq", rules="rules.lp", sensor=sensor, episodes=1).told == expected


@pytest.mark.filterwarnings("ignore:overflow")  # The hash function wraps around when it is interpreted.
@pytest.mark.parametrize("window", [0, 1, 3])
def test_sarsa_resized_in_mid_episode_matches_one_built_at_full_size(window):
    learner = SarsaLambda(window=window, contexts=100)

    def create_sized_brief(observation_count, rng):
        spaces = Spaces(["0", "1"], [], np.ones((observation_count, 2), bool), has_goal=False)
        return clew.Brief(spaces, max_steps=100, discount=1, rng=rng)

    def run_episode(initial_count):
        (rng,) = spawn_rngs(0, 1)
        agent = learner.build(create_sized_brief(initial_count, rng))
        agent.begin_episode(0.0)
        observations = [0, 1, 2, 1, 0, 2, 2, 1, 4, 0, 1, 2, 3, 1, 0]
        for step, next_observation in enumerate(observations[1:]):
            action = agent.act(observations[step])
            if next_observation >= agent.window.observation_count:
                agent = learner.resize_agent(agent, create_sized_brief(5, rng))
            agent.observe(observations[step], action, float(step), next_observation, Ending.CONTINUES)
        return agent.q_table.values

    expected = run_episode(5)
    assert np.count_nonzero(expected) >= 5
    assert run_episode(3).tolist() == expected.tolist()
