"""The compiled simulator samples the transitions of its model."""

import numpy as np
import pytest

import clew
from clew.jit.random import spawn_rngs
from clew.simulation.proxies import SimulatorProxy
from clew.simulation.simulator import Simulator

STEPS_LEFT = 9


@pytest.mark.parametrize("seed", range(6))
def test_transition_frequencies_match_model_probabilities(seed):
    """All rows but one have the same probabilities, so both the band lookup and the linear search run."""
    rng = np.random.default_rng(seed)
    transitions = np.array([[rng.permutation([0.7, 0.2, 0.1, 0, 0]) for _ in range(5)] for _ in range(2)])
    transitions[0, 0] = rng.dirichlet(np.ones(5))
    emissions = rng.integers(3, size=5)
    rewards = rng.choice([-1, -1, 2], (5, 2))
    is_partially_observed = seed % 2 == 1
    world = clew.from_arrays(transitions, rewards, 0, observe=emissions if is_partially_observed else None)
    proxy = SimulatorProxy(Simulator.from_problem(world.tasks[0].problem, spawn_rngs(seed, 1)[0]))

    counts = np.zeros_like(transitions)
    proxy.reset()
    for action in rng.integers(2, size=40_000).tolist():
        state = proxy.state
        observation, reward, _, _ = proxy.step(action, STEPS_LEFT)
        counts[action, state, proxy.state] += 1
        assert observation == (emissions[proxy.state] if is_partially_observed else proxy.state)
        assert reward == rewards[state, action]

    expected_counts = counts.sum(axis=2, keepdims=True) * transitions
    standard_deviations = np.sqrt(expected_counts * (1 - transitions))
    assert (abs(counts - expected_counts) <= 4.5 * standard_deviations).all()


@pytest.mark.parametrize("sensor", ["walls", "position"])
def test_states_that_share_a_pattern_sample_their_own_outcomes(sensor):
    clew.generate("office", width=30, height=30, doors=0, out="office.txt")
    problem = clew.load_world("office.txt", slip=0.3, start="any", sensor=sensor).tasks[0].problem
    model = problem.model
    simulator = Simulator.from_problem(problem, spawn_rngs(0, 1)[0])
    assert len(set(simulator.sampling_table.pattern_offsets)) < model.states / 4

    proxy = SimulatorProxy(simulator)
    outcomes = model.outcomes
    columns = (outcomes.next_state, outcomes.observation, outcomes.reward, outcomes.ending)
    for state_action in np.arange(model.states * model.actions).repeat(3).tolist():
        simulator.scalars.state, action = divmod(state_action, model.actions)
        observation, reward, ending, _ = proxy.step(action, STEPS_LEFT)
        row = slice(*outcomes.indptr[state_action : state_action + 2])
        possible_outcomes = zip(*(column[row] for column in columns), strict=True)
        assert (proxy.state, observation, reward, ending) in possible_outcomes
