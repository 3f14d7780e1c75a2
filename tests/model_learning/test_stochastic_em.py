import itertools

import numpy as np
import pytest
from memory_envs import build_episodes

from clew.algorithms.counting import count_unique
from clew.core.episodes import EPISODE_START
from clew.core.spaces import Ending
from clew.jit.random import Rng
from clew.model_learning.forward_filter import UNSMOOTHED_FILTER
from clew.model_learning.hmm import Hmm
from clew.model_learning.sequence import SymbolSequence
from clew.model_learning.state_merging import merge_states
from clew.model_learning.stochastic_em import sample_state_sequence


def build_sequence(observation_episodes, quantizer=None):
    """Return a sequence with one action and no rewards, given each episode's observations."""
    rows = [
        (0, observation, 0, Ending.CONTINUES if timestep else EPISODE_START)
        for observations in observation_episodes
        for timestep, observation in enumerate(observations)
    ]
    observation_count = max(map(max, observation_episodes)) + 1
    return SymbolSequence.from_episodes(build_episodes(rows, observation_count, 1), quantizer)


def build_hmm(paths, state_observations):
    """Return the model counted from `paths` of states. It numbers the states from 1."""
    sequence = build_sequence([[state_observations[state] for state in path] for path in paths])
    return Hmm.from_state_sequence(sequence, np.concatenate(paths))


def build_transition_matrix(hmm):
    transitions = hmm.transitions
    matrix = np.zeros((hmm.state_count, hmm.state_count))
    totals = hmm.action_totals[transitions.state_action]
    matrix[transitions.state_action, transitions.next_state] = transitions.counts / totals
    return matrix


def test_em_step_matches_hand_calculation():
    # S leads to the aliased states A and B, with probabilities 3/4 and 1/4.
    # A leads to X with probability 1/3, and otherwise to Y. B always leads to X.
    s, a, b, x, y = range(5)
    hmm = build_hmm([[s, a, x], [s, a, y], [s, a, y], [s, b, x]], state_observations=[0, 1, 1, 2, 3])
    episode_count = 20_000
    episodes = [[0, 1, 2]] * episode_count + [[0, 1, 3]] * episode_count
    sequence = build_sequence(episodes, hmm.sequence.quantizer)
    sample = sample_state_sequence(hmm, sequence, Rng.create(state=1), UNSMOOTHED_FILTER)
    # P(X) = 3/4 × 1/3 + 1/4 × 1 = 1/2, of which half is through A. Y is reached only through A.
    assert sample.log_likelihood == pytest.approx(2 * episode_count * np.log(1 / 2))
    # So the next model has P(A | S) = (1/2 + 1) / 2 = 3/4, and P(X | A) = 1/2 / (1/2 + 1) = 1/3.
    matrix = build_transition_matrix(Hmm.from_state_sequence(sequence, sample.state_sequence))[1:, 1:]
    assert (matrix[s, a], matrix[a, x], matrix[b, x]) == pytest.approx((3 / 4, 1 / 3, 1), abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_forward_filter_matches_enumeration_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    state_observations = [0, 0, 1, 1]
    hmm = build_hmm(list(rng.integers(4, size=(60, 4))), state_observations)
    matrix = build_transition_matrix(hmm)
    observations = rng.integers(2, size=5).tolist()
    paths = [
        path
        for path in itertools.product(range(1, 5), repeat=5)
        if [state_observations[state - 1] for state in path] == observations
    ]
    path_probabilities = np.array([np.prod(matrix[(0, *path[:-1]), path]) for path in paths])
    expected_mean_states = path_probabilities @ paths / path_probabilities.sum()

    episode_count = 4000
    sequence = build_sequence([observations] * episode_count, hmm.sequence.quantizer)
    sample = sample_state_sequence(hmm, sequence, Rng.create(state=seed), UNSMOOTHED_FILTER)
    assert sample.log_likelihood / episode_count == pytest.approx(np.log(path_probabilities.sum()))
    assert sample.state_sequence.reshape(-1, 5).mean(axis=0) == pytest.approx(expected_mean_states, abs=0.03)


def test_aliased_states_are_merged_only_if_their_futures_are_equal():
    state_observations = [0, 1, 2, 2, 3, 3, 4, 5]
    rng = np.random.default_rng(0)
    equal_futures = build_hmm([[0, 2, 4, 6], [1, 3, 5, 6]] * 30, state_observations)
    different_futures = build_hmm([[0, 2, 4, 6], [1, 3, 5, 7]] * 30, state_observations)
    assert merge_states(equal_futures, rng, 1e9)[0].state_count <= equal_futures.state_count - 2
    assert merge_states(different_futures, rng, 1e9)[0].state_count == different_futures.state_count


def test_terminal_reward_with_time_penalty_has_one_reward_symbol():
    rows = []
    for length in range(2, 30):
        rows += [
            (0, 0, 0, EPISODE_START),
            *[(0, 0, 0, Ending.CONTINUES)] * (length - 1),
            (0, 0, 1 - length / 100, Ending.TERMINATED),
        ]
    sequence = SymbolSequence.from_episodes(build_episodes(rows, 1, 1))
    assert sequence.quantizer.time_penalty == pytest.approx(0.01)
    assert len(set(sequence.reward_symbol[sequence.is_terminal])) == 1


def test_count_unique_matches_numpy():
    keys = np.random.default_rng(0).integers(-50, 50, 1000) * 2**40
    unique_keys, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    assert all(map(np.array_equal, count_unique(keys), (unique_keys, counts, inverse), strict=True))
