"""DRGA, against the worked examples and equations of its paper."""

import math
from pathlib import Path

import numba
import numpy as np
import pytest
from support import TIGER_POMDP, create_brief, generate_maze_text, load_maze

import clew
from clew.agents.hierarchical.boltzmann import BoltzmannTable
from clew.agents.hierarchical.drga import Drga
from clew.agents.hierarchical.genetic_operators import GeneticOperators
from clew.agents.options import OptionExecutor, OptionResult
from clew.core.spaces import Ending
from clew.jit.random import spawn_rngs
from clew.simulation.episode import EpisodeRunner
from clew.simulation.simulator import Simulator

N, E, S, W = range(4)
# Each policy is ({observation: action}, subgoal). An observation has one bit for each wall.
TABLE_1_POLICIES = [
    ({"0011": N}, "0101"),
    ({"0011": N, "0101": N}, "1001"),
    ({"0011": N, "0101": N, "1001": E}, "1010"),
    ({"0011": N, "0101": N, "1001": E, "1010": E}, "1000"),
    ({"0011": N, "0101": N, "1001": E, "1010": E, "1000": E}, "1100"),
]


def make_rng():
    return spawn_rngs(0, 1)[0]


def encode_chromosome(actions, subgoal):
    genes = [S] * 16 + [int(subgoal, 2)]
    for observation, action in actions.items():
        genes[int(observation, 2)] = action
    return genes


class ScriptedAgent:
    """Makes a DRGA agent execute `policies` in order, followed by a policy that cannot start."""

    def __init__(self, agent, policies):
        self.agent = agent
        self.remaining_policies = iter(policies)

    def __getattr__(self, name):
        return getattr(self.agent, name)

    def choose_policy(self, observation):
        actions, subgoal = next(self.remaining_policies, ({}, f"{observation:04b}"))
        self.agent.policies[observation, :] = encode_chromosome(actions, subgoal)
        return self.agent.choose_policy(observation)


def run_scripted_trial(*policies):
    """Run `policies` in the small maze. Return the episode's result, and the reward of each option."""
    world = clew.load_world("small")
    agent = Drga().build(create_brief(world)).agent
    simulator = Simulator.from_problem(world.tasks[0].problem, make_rng(), np.zeros(58, bool))
    executor = OptionExecutor.create(ScriptedAgent(agent, policies))
    episode = EpisodeRunner(executor, simulator).play(0.0, 100, 1.0)
    return episode, agent.trial_rewards[: agent.scalars.option_count].tolist()


@pytest.mark.parametrize("n", range(1, 6))
def test_policy_n_of_table_1_earns_n_plus_1(n):
    episode, rewards = run_scripted_trial(TABLE_1_POLICIES[n - 1])
    assert rewards == [n + 1, 0]
    assert episode.ending == Ending.ABANDONED  # The next policy's subgoal is its own start: footnote 5.
    assert episode.step_count == [1, 9, 10, 13, 18][n - 1]


def test_goal_rewards_match_section_4_5():
    south = ({"1000": S, "0101": S}, "0011")
    west_then_south = ({"1100": W, "1010": W, "1000": S, "0101": S}, "0011")
    to_goal = ({"0011": E, "1010": E, "0110": N, "0101": N}, "1111")

    episode, rewards = run_scripted_trial(TABLE_1_POLICIES[3], south, to_goal)
    assert episode.step_count == 28
    assert rewards[-1] == pytest.approx(518.4)

    episode, rewards = run_scripted_trial(TABLE_1_POLICIES[4], west_then_south, to_goal)
    assert episode.step_count == 38
    assert rewards[-1] == pytest.approx(384.4)


def test_q_update_matches_equations_4_and_5():
    agent = Drga(population=2, elites=0, temperature=1e-3).build(create_brief(clew.load_world("small"))).agent
    agent.policies[:, :, -1] = 15
    agent.q.set_value(3, 0, 1.0)
    agent.q.set_value(5, 0, 10.0)
    agent.begin_episode(0.0)
    for subagent, result in [
        (3, OptionResult(5, 4, 0, 5, Ending.CONTINUES)),
        (5, OptionResult(75, 2, 0, 13, Ending.GOAL)),
    ]:
        assert agent.choose_policy(subagent) == 0
        agent.observe_execution(result)
    agent.end_episode()
    # Q'₂ = 20²/10 = 40, so Q₂ = 0.85 × 10 + 0.15 × 40. Q'₁ = 4 + 0.7 × (0.6 × 14.5 + 0.4 × 40) = 21.29.
    assert agent.q.values[[5, 3], 0] == pytest.approx([14.5, 0.85 + 0.15 * 21.29])


def test_boltzmann_weights_match_softmax_after_each_update():
    table = BoltzmannTable.create(1, 4, temperature=3.0)
    generator = np.random.default_rng(0)
    for _ in range(300):
        table.set_value(0, generator.integers(4), generator.choice([0, 3000]) + generator.normal(0, 5))
        table.update_weights(0)
        row = table.rows[0]
        assert row.best_value == table.values.max()
        expected_weights = np.exp((table.values[0] - table.values.max()) / 3)
        probabilities = np.diff(row.cumulative_weight, prepend=0) / row.cumulative_weight[-1]
        assert probabilities[:4] == pytest.approx(
            expected_weights / expected_weights.sum(), rel=2e-5, abs=1e-9
        )
        assert not probabilities[4:].any()

    for column, value in enumerate([3000, 3003, 0, 0]):
        table.set_value(0, column, value)
    rng = make_rng()
    samples = [table.sample_column(rng, 0) for _ in range(4000)]
    assert np.mean(samples) == pytest.approx(1 / (1 + math.exp(-1)), abs=0.02)


@pytest.mark.parametrize("column_count", [2, 30, 2000])
def test_compiled_boltzmann_sampling_is_uniform_over_equal_values(column_count):
    table = BoltzmannTable.create(1, column_count, temperature=3.0)
    rng = make_rng()
    sample_column = numba.njit(lambda table, rng: table.sample_column(rng, 0), _nrt=False)
    samples = np.array([sample_column(table, rng) for _ in range(4000)])
    assert 0 <= samples.min() <= samples.max() < column_count
    assert samples.mean() == pytest.approx((column_count - 1) / 2, abs=0.02 * column_count)


def make_operators(crossover_point_count=2, mutation_rate=0.0):
    return GeneticOperators.create(
        make_rng(),
        clew.load_world("small").spaces.allowed,
        population_size=6,
        elite_count=2,
        crossover_point_count=crossover_point_count,
        crossover_rate=0.0,
        mutation_rate=mutation_rate,
    )


@pytest.mark.parametrize("point_count", [1, 2, 3])
def test_crossover_uses_requested_number_of_points(point_count):
    operators = make_operators(crossover_point_count=point_count)
    for _ in range(20):
        first = np.zeros(17, int)
        second = np.ones(17, int)
        operators.apply_crossover(first, second)
        assert np.count_nonzero(np.diff(first)) == point_count
        assert (first + second == 1).all()


def test_parents_are_elites_plus_roulette_wheel_sample():
    operators = make_operators()
    selection_counts = np.zeros(6)
    for _ in range(500):
        operators.select_parents(np.array([0, 1, 0, 6, 3, 0.0]))
        selection_counts += np.bincount(operators.parents, minlength=6)
    assert selection_counts / 500 == pytest.approx([0, 0.4, 0, 1 + 2.4, 1 + 1.2, 0], abs=0.1)


def test_mutation_never_selects_action_into_sensed_wall():
    population = np.zeros((6, 17), np.uint16)
    make_operators(mutation_rate=1.0).evolve_population(population, np.zeros(6))
    for policy in population:
        for observation in range(15):
            wall_bits = f"{observation:04b}"
            assert wall_bits[policy[observation]] == "0"


def test_generation_length_grows_to_7500_trials():
    trial_counts = np.diff(Drga().get_period_ends(Drga().schedule()), prepend=0)
    assert len(trial_counts) == 100
    assert trial_counts[[0, 1, 64, 65, 99]].tolist() == [1000, 1100, 7400, 7500, 7500]


@pytest.mark.parametrize(
    "options",
    [{}, {"start": "any"}, {"sensor": "neighbours", "moves": 8}, {"sensor": "position", "max_steps": 9}],
)
@pytest.mark.parametrize("seed", range(3))
def test_caching_option_outcomes_does_not_change_results(options, seed):
    world = clew.load_world("small", **options) if seed else load_maze(generate_maze_text(seed), **options)
    cached = clew.learn(world, "drga", budget=300_000, seed=seed, parameters={"remember": True})
    uncached = clew.learn(world, "drga", budget=300_000, seed=seed, parameters={"remember": False})
    assert cached.controller == uncached.controller
    assert cached.steps == uncached.steps == 300_000
    for name, value in vars(cached.history).items():
        assert np.array_equal(value, getattr(uncached.history, name)), name


def test_solves_reuse_maze_by_reusing_policies():
    solution = clew.learn("reuse", "drga")
    assert solution.success == 1
    assert any(execution.reused for execution in solution.subagents)
    assert sum(execution.steps for execution in solution.subagents) == solution.mean_steps


def test_learns_with_stochastic_transitions():
    world = clew.load_world("small", slip=0.02)
    success_rates = [clew.learn(world, "drga", episodes=100_000, seed=seed).success for seed in range(5)]
    assert np.median(success_rates) > 0.5


def test_does_not_learn_to_abandon_episodes_when_rewards_are_negative():
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    solution = clew.learn("tiger.POMDP", "drga", budget=1_000_000)
    assert solution.steps == 1_000_000
    assert solution.episodes < 50_000
