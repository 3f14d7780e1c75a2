"""Q-learning, Sarsa(λ), Dyna-Q, Guided Dyna-Q and DARLING."""

from dataclasses import replace

import numba
import numpy as np
import pytest
from support import create_brief, load_maze

import clew
from clew.agents.guided.darling import Darling
from clew.agents.guided.gdq import GuidedDynaQ
from clew.agents.tabular.dyna_q import DynaQ
from clew.agents.tabular.history_window import HistoryWindow
from clew.agents.tabular.q_learning import QLearning, QLearningAgent
from clew.agents.tabular.sarsa import SarsaLambda
from clew.asp.binding import build_symbolic_model
from clew.core.spaces import Ending
from clew.training.train import TrainingBudget, train

N, E, S, W = range(4)
DECAYING_RATES = {"alpha": 0.5, "final_alpha": 0.002, "epsilon": 0.5, "final_epsilon": 0.02, "gamma": 1}
DOOR_WITH_DETOUR = "+---+---+---+/| S 1 G     |/+   +---+   +/|           |/+---+---+---+"


def build_brief_with_rules(world, task_index=0):
    return replace(create_brief(world), rules=build_symbolic_model(world, task_index))


def load_observable_maze(text="S.G", **options):
    return load_maze(text, sensor="position", **options)


@pytest.mark.parametrize(
    ("ending", "expected"), [(Ending.CONTINUES, 3.5), (Ending.TIMED_OUT, 3.5), (Ending.GOAL, -1 / 2 + 2)]
)
def test_q_update_bootstraps_unless_step_is_terminal(ending, expected):
    q_table = (
        QLearning(alpha=0.5, gamma=0.5, initial_value=4).build(create_brief(load_observable_maze())).q_table
    )
    q_table.values[1, S] = 8
    agent = QLearningAgent(q_table.build_argmax_cache())
    agent.begin_episode(0.0)
    agent.observe(0, E, -1.0, 1, ending)
    assert agent.q_table.values[0, E] == expected


def test_alpha_decays_geometrically_and_epsilon_linearly():
    learner = QLearning(alpha=0.4, final_alpha=0.1, epsilon=1, final_epsilon=0)
    q_table = learner.build_q_table(create_brief(load_observable_maze()))
    q_table.decay_rates(0.5)
    assert q_table.rates.alpha == pytest.approx(0.2)
    assert q_table.rates.exploration_threshold / 2**32 == pytest.approx(0.5)


def test_ties_break_randomly_in_training_and_deterministically_in_controller():
    q_table = QLearning(epsilon=0).build(create_brief(load_observable_maze())).q_table
    q_table.values[0] = [0, 1, 0, 1]
    agent = QLearningAgent(q_table.build_argmax_cache())
    agent.begin_episode(0.0)
    assert {agent.act(0) for _ in range(40)} == {E, W}
    assert agent.controller().action[0, 0] == E


@pytest.mark.parametrize("learner_class", [QLearning, DynaQ])
def test_q_values_do_not_exceed_only_reward(learner_class):
    world = clew.from_arrays([[[0.5, 0.5], [0, 0]]], [np.array([[0, 1], [0, 0]])], 0, goals=[1])
    agent = next(train(world, learner_class(gamma=1), TrainingBudget(), 0)).agent
    q_agent = agent.q_agent if learner_class is DynaQ else agent
    assert 0.99 < q_agent.q_table.values.max() <= 1


def test_sarsa_propagates_td_error_along_replacing_traces():
    agent = SarsaLambda(alpha=0.5, gamma=1, trace_decay=0.5, epsilon=0).build(
        create_brief(load_observable_maze())
    )
    q = agent.q_table.values
    q[:] = -100
    q[0, E] = q[1, W] = 0
    agent.begin_episode(0.0)
    for observation, reward, next_observation, ending in [
        (0, 0.0, 1, Ending.CONTINUES),
        (1, 0.0, 0, Ending.CONTINUES),
        (0, 8.0, 2, Ending.GOAL),
    ]:
        agent.observe(observation, agent.act(observation), reward, next_observation, ending)
    assert [q[0, E], q[1, W]] == [4, 2]


def test_sarsa_solves_aliased_maze_only_with_window():
    world = load_maze(".../.#./.#./S#G", max_steps=30)
    memoryless = clew.learn(world, "sarsa-lambda", episodes=3000, parameters={"window": 0})
    windowed = clew.learn(world, "sarsa-lambda", episodes=3000, parameters={"window": 1})
    assert memoryless.success == 0
    assert windowed.success == 1
    assert windowed.mean_steps <= 10  # The shortest path is 8.


def test_full_window_maps_new_contexts_to_row_of_observation():
    window = HistoryWindow.create(1, observation_count=3, action_count=2, max_context_count=2)
    find_row = numba.njit(lambda window, observation: window.find_row(observation), _nrt=False)
    assert find_row(window, 1) == 1
    window.append_step(0, 1)
    assert [find_row(window, observation) for observation in (2, 0, 1, 2, 0)] == [3, 4, 1, 3, 4]
    assert window.row_count == 5


def test_model_counts_outcomes_and_stores_goal_reward_separately():
    agent = DynaQ(gamma=0.5, model="counts").build(build_brief_with_rules(load_observable_maze()))
    model = agent.model
    q_table = agent.q_agent.q_table
    for reward, next_observation, ending in [
        (99.0, 2, Ending.GOAL),
        (-1.0, 0, Ending.CONTINUES),
        (-3.0, 0, Ending.TIMED_OUT),
        (-2.0, 0, Ending.CONTINUES),
    ]:
        model.record_step(1, E, reward, next_observation, ending)
    q_table.values[0, N] = 10
    assert model.scalars.pair_count == 1
    assert model.scalars.outcome_count == 2
    assert model.compute_expected_target(q_table, 1) == pytest.approx(0.25 * 99 + 0.75 * (-2 + 5))
    model.replace_goals(np.array([True, False, False]))
    assert model.compute_expected_target(q_table, 1) == pytest.approx(0.25 * -1 + 0.75 * 98)


def test_dyna_q_without_planning_is_identical_to_q_learning():
    world = clew.load_world("doors")
    *_, q_learning = train(world, QLearning(), TrainingBudget(), 3)
    *_, dyna_q = train(world, DynaQ(updates=0), TrainingBudget(), 3)
    assert q_learning.agent.q_table.values.tobytes() == dyna_q.agent.q_agent.q_table.values.tobytes()
    assert q_learning.history.steps == dyna_q.history.steps


@pytest.mark.parametrize(
    ("learner", "parameters"),
    [
        ("q-learning", {}),
        ("dyna-q", {}),
        ("dyna-q", {"model": "counts"}),
        ("sarsa-lambda", {}),
        ("gdq", {}),
        ("darling", {"stretch": 2.5}),
        ("darling", {"stretch": 2.5, "update": "sarsa-lambda"}),
    ],
)
def test_learner_reaches_optimum_of_value_iteration(learner, parameters):
    # The path through the door is shorter, but the door rarely opens, so the detour has a higher return.
    world = load_maze(DOOR_WITH_DETOUR, slip=0.2, door="1=0.1")
    solution = clew.learn(world, learner, episodes=40_000, parameters=DECAYING_RATES | parameters)
    assert solution.value == pytest.approx(clew.inspect(world).optimal_return, abs=1e-6)


def test_gdq_uses_paper_defaults_for_short_plans():
    q_table = GuidedDynaQ().build(build_brief_with_rules(clew.load_world("doors"))).q_agent.q_table
    assert q_table.rates.gamma == 0.9
    assert set(q_table.values.ravel()) == {0, 100}


def test_gdq_scales_defaults_to_long_plans():
    world = load_observable_maze("S" + "." * 199 + "G")
    agent = GuidedDynaQ().build(build_brief_with_rules(world))
    agent.observe(0, E, -1.0, 1, Ending.CONTINUES)  # It learns the cost of a step.
    q_table = agent.q_agent.q_table
    discounts = q_table.rates.gamma ** np.arange(200)
    assert q_table.values.min() < 100 * discounts[-1] - discounts.sum()
    assert clew.learn(world, "gdq").mean_steps == 200


def test_gdq_simulates_only_along_plans_from_current_state():
    agent = GuidedDynaQ(alpha=1).build(build_brief_with_rules(load_observable_maze("S..G")))
    agent.begin_episode(0.0)
    agent.model.record_step(0, E, -1.0, 1, Ending.CONTINUES)
    agent.model.record_step(2, W, -1.0, 1, Ending.CONTINUES)
    agent.model.record_step(2, E, 99.0, 3, Ending.GOAL)
    agent.observe(1, E, -1.0, 2, Ending.CONTINUES)
    q = agent.q_agent.q_table.values
    assert [q[0, E], q[1, E], q[2, E], q[2, W]] == [100, 89, 99, 0]


def test_gdq_reuses_model_in_next_task():
    world = load_observable_maze("S..G", goal=[(3, 0), (2, 0)])
    first_agent = next(train(world, GuidedDynaQ(), TrainingBudget(), 0)).agent
    q = GuidedDynaQ().next_task(first_agent, build_brief_with_rules(world, 1)).q_agent.q_table.values
    assert [q[0, E], q[1, E]] == pytest.approx([-1 + 0.9 * 99, 99])


def test_gdq_recovers_from_wrong_rules_and_darling_does_not():
    solution = clew.learn("doors", "gdq", door="3=0")
    assert [task.success > 0.95 for task in solution.tasks] == [True, True]
    assert clew.learn("doors", "darling", door="3=0").tasks[0].success < 0.05


def test_darling_explores_only_plan_actions_and_replans_in_uncovered_states():
    agent = Darling(epsilon=1).build(build_brief_with_rules(load_observable_maze("S.G/...")))
    agent.begin_episode(0.0)
    assert {agent.act(0) for _ in range(40)} == {E}
    assert not agent.is_covered[4]
    agent.observe(1, E, -1.0, 4, Ending.CONTINUES)
    assert {agent.act(4) for _ in range(40)} == {N, E}


@pytest.mark.parametrize("learner", ["gdq", "darling"])
def test_guided_learner_works_with_wall_sensor(learner):
    assert clew.learn(load_maze("S../##./##G"), learner).mean_steps == 4


def test_q_learning_adapts_to_door_that_closes_between_episodes():
    world = clew.change_doors(load_maze(DOOR_WITH_DETOUR), {100: {1: 0.0}})
    solution = clew.learn(world, "q-learning", episodes=200)
    assert solution.history.lengths[:100, 2].any()
    assert not solution.history.lengths[100:, :5].any()
    assert solution.mean_steps == 5
    assert solution.regret == 100 * 98 + 100 * 95 - solution.history.returns.sum()


@pytest.mark.parametrize("options", [{}, {"moves": 8}, {"moves": "turns"}, {"keep_out": "1,1,1,1"}])
def test_argmax_cache_does_not_change_q_values(options):
    class UncachedQLearning(QLearning, frozen=True):
        def build(self, brief):
            return QLearningAgent(self.build_q_table(brief))

    world = load_observable_maze("S../.../..G", slip=0.2, **options)
    cached = next(train(world, QLearning(), TrainingBudget(budget=3000), 0)).agent.q_table
    uncached = next(train(world, UncachedQLearning(), TrainingBudget(budget=3000), 0)).agent.q_table
    assert cached.argmax_cache is not None
    assert np.array_equal(cached.values, uncached.values)
