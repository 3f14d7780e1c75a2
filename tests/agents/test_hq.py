"""HQ-learning, against the equations of the DRGA paper."""

import math

import numpy as np
import pytest
from support import create_brief, load_maze

import clew
from clew.agents.hierarchical.hq import Hq
from clew.core.spaces import Ending


def build_greedy_agent(in_place=True):
    learner = Hq(
        subagents=3,
        seen_subgoals=False,
        in_place=in_place,
        first_p_max=1,
        gamma=0.5,
        trace_decay=0.8,
        alpha=0.5,
        goal_reward=10,
        step_reward=-1,
    )
    return learner.build(create_brief(clew.load_world("small")))


def get_q_values(agent):
    """Return a view indexed by [observation, subagent, action]."""
    return agent.q["value"].reshape(16, 3, 4)


def run_trial(agent, observations, final_ending):
    """Give `agent` each of `observations` in turn, and return its actions."""
    agent.begin_episode(0.0)
    actions = []
    for step, observation in enumerate(observations, 1):
        actions.append(agent.act(observation))
        ending = final_ending if step == len(observations) else Ending.CONTINUES
        agent.observe(observation, actions[-1], 0.0, 0, ending)
    agent.end_episode()
    return actions


def test_updates_match_equations_2_4_and_5():
    agent = build_greedy_agent()
    agent.hq[0, 7] = 2
    agent.hq[1, 9] = 4
    q = get_q_values(agent)
    q[1, 0, 2] = q[2, 0, 1] = q[7, 1, 3] = q[9, 2, 0] = 2
    assert run_trial(agent, [1, 2, 7, 9], Ending.GOAL) == [2, 1, 3, 0]
    # From the last step to the first, Q' is 10; −1 + .5(.2 × 6 + .8 × 10) = 3.6;
    # −1 + .5(.2 × 2.8 + .8 × 3.6) = .72; and −1 + .5(.2 × 1.36 + .8 × .72) = −.576.
    assert [q[9, 2, 0], q[7, 1, 3], q[2, 0, 1], q[1, 0, 2]] == pytest.approx([6, 2.8, 1.36, 1 - 0.576 / 2])
    # HQ'₂ = −1 + .5 × 10 = 4, as the last subagent has no table. HQ'₁ = −1.5 + .25(.2 × 4 + .8 × 4) = −.5.
    assert [agent.hq[1, 9], agent.hq[0, 7]] == pytest.approx([4, 0.9 * 2 + 0.1 * -0.5])


def test_targets_use_values_from_before_trial_unless_in_place():
    agent = build_greedy_agent(in_place=False)
    agent.hq[0, 7] = 2
    q = get_q_values(agent)
    q[1, 0, 2] = q[2, 0, 1] = 2
    run_trial(agent, [1, 2], Ending.GOAL)
    assert [q[2, 0, 1], q[1, 0, 2]] == pytest.approx([6, 1 + 0.5 * (-1 + 0.5 * (0.2 * 2 + 0.8 * 10))])


def test_unreached_subgoal_gets_return_of_remaining_steps():
    agent = build_greedy_agent()
    agent.hq[0, 7] = 2
    run_trial(agent, [1, 2, 3], Ending.TIMED_OUT)
    assert agent.hq[0, 7] == pytest.approx(0.9 * 2 + 0.1 * -1.75)
    assert not agent.hq[1:].any()


def test_action_probabilities_follow_max_boltzmann_rule():
    agent = Hq(subagents=1, temperature=1).build(create_brief(clew.load_world("small")))
    agent.q["value"][0] = [1, 1, 0, 0]
    agent.begin_episode(0.5)  # P_max is 0.6.
    agent.cache_action_cdf(0)
    non_greedy = 0.4 / (2 * math.e + 2)
    greedy = 0.3 + non_greedy * math.e
    probabilities = np.diff(agent.action_cdfs["value"][0], prepend=0)
    assert probabilities == pytest.approx([greedy, greedy, non_greedy, non_greedy])


@pytest.mark.parametrize("seen_subgoals", [False, True])
def test_solves_maze_that_needs_memory(seen_subgoals):
    world = load_maze(".../.#./.#./S#G")
    assert clew.inspect(world).memoryless is False
    parameters = {"subagents": 4, "seen_subgoals": seen_subgoals}
    solutions = [
        clew.learn(world, "hq", episodes=4000, seed=seed, parameters=parameters) for seed in range(5)
    ]
    assert np.mean([solution.mean_steps == 8 for solution in solutions]) >= 0.6


def test_training_uses_own_step_limit():
    assert clew.learn("reuse", "hq", episodes=3).steps == 3000


def test_subgoals_are_sampled_from_past_observations_by_default():
    agent = Hq(subagents=3, first_p_max=0).build(create_brief(clew.load_world("small")))
    subgoals = set()
    for _ in range(50):
        run_trial(agent, [1, 2], Ending.TIMED_OUT)
        subgoals.add(int(agent.subgoals[0]))
    assert subgoals == {1, 2}
