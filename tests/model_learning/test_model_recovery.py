from pathlib import Path

import numpy as np
import pytest
from memory_envs import RecallEnv, RingEnv, sample_random_episodes
from support import TIGER_POMDP, load_maze

from clew import registry
from clew.algorithms.compute_budget import ComputeBudget
from clew.gym import WorldEnv
from clew.jit.random import Rng
from clew.model_learning.estimator import IncrementalEstimator
from clew.model_learning.forward_filter import UNSMOOTHED_FILTER
from clew.model_learning.grid_slam import GridSlam
from clew.model_learning.hmm import Hmm
from clew.model_learning.model_selection import ModelSelector
from clew.model_learning.motion_model import fit_motion_model
from clew.model_learning.sequence import SymbolSequence
from clew.model_learning.stochastic_em import sample_state_sequence


def fit_hmm(episodes):
    sequence = SymbolSequence.from_episodes(episodes)
    selector = ModelSelector(Hmm.from_observations(sequence), None, np.random.default_rng(0))
    list(selector.fit(np.inf))
    return selector.hmm


def compute_log_likelihood(hmm, episodes):
    sequence = SymbolSequence.from_episodes(episodes, hmm.sequence.quantizer)
    return sample_state_sequence(hmm, sequence, Rng.create()).log_likelihood


def compute_true_tiger_log_likelihood(episodes):
    """Apply Bayes' rule in the true model. Action 0 listens, and action 1 opens the left door."""
    log_likelihood = 0.0
    left_probability = 0.5
    for action, observation, reward, is_start in zip(
        episodes.action, episodes.observation, episodes.reward, episodes.is_start, strict=True
    ):
        if is_start:
            left_probability = 0.5
        elif action == 0:
            left_likelihood = 0.85 if observation == 0 else 0.15
            probability = left_probability * left_likelihood + (1 - left_probability) * (1 - left_likelihood)
            log_likelihood += np.log(probability)
            left_probability *= left_likelihood / probability
        else:
            was_tiger_left = (action == 1) == (reward < 0)
            log_likelihood += np.log((left_probability if was_tiger_left else 1 - left_probability) / 2)
            left_probability = 0.5
    return log_likelihood


def test_split_merge_recovers_deterministic_ring():
    hmm = fit_hmm(sample_random_episodes(RingEnv(), 3000))
    assert hmm.state_count - 1 == 5
    assert (np.diff(hmm.transitions.indptr)[2:] == 1).all()


def test_split_merge_remembers_bit_across_long_delay():
    hmm = fit_hmm(sample_random_episodes(RecallEnv(delay=20), 10_000))
    is_answer = hmm.modal_observation[hmm.transitions.state_action // 2] == 3
    assert sorted(hmm.mean_rewards[is_answer]) == [-1, -1, 1, 1]


def test_learned_tiger_model_predicts_nearly_as_well_as_true_model():
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    env = WorldEnv("tiger.POMDP")
    hmm = fit_hmm(sample_random_episodes(env, 10_000))
    test_episodes = sample_random_episodes(env, 10_000, seed=1)
    true_log_likelihood = compute_true_tiger_log_likelihood(test_episodes)
    learned_loss = true_log_likelihood - compute_log_likelihood(hmm, test_episodes)
    memoryless_hmm = Hmm.from_observations(hmm.sequence)
    memoryless_loss = true_log_likelihood - compute_log_likelihood(memoryless_hmm, test_episodes)
    assert learned_loss < 0.15 * memoryless_loss


@pytest.mark.parametrize("are_walls_known", [True, False])
def test_grid_slam_maps_empty_room_with_slip(are_walls_known):
    world = load_maze("S....../......./......./......./......G", slip=0.1, max_steps=60)
    sequence = SymbolSequence.from_episodes(sample_random_episodes(WorldEnv(world), 15_000))
    allowed = world.spaces.allowed if are_walls_known else np.ones_like(world.spaces.allowed)
    motion_model = fit_motion_model(sequence, allowed)
    assert motion_model.inverse_action.tolist() == [2, 3, 0, 1]
    assert motion_model.slip == pytest.approx(0.1, abs=0.04)

    slam = GridSlam(motion_model, sequence.row_count, Rng.create(state=0))
    slam.build_map(sequence, ComputeBudget())
    visit_counts = np.sort(slam.build_hmm(sequence).visit_counts[1:])[::-1]
    # The room has 34 cells besides the goal.
    assert visit_counts[:34].sum() > 0.98 * visit_counts.sum() > visit_counts[:27].sum()


def test_there_is_no_motion_model_without_inverse_actions():
    episodes = sample_random_episodes(RecallEnv(), 2000)
    assert fit_motion_model(SymbolSequence.from_episodes(episodes), episodes.spaces.allowed) is None


@pytest.mark.parametrize(("fixed_score", "expected_state_count"), [(0.0, 1 + 1), (-100.0, 1 + 5)])
def test_registered_estimator_class_is_selected_only_with_highest_score(
    monkeypatch, fixed_score, expected_state_count
):
    class SingleStateEstimator(IncrementalEstimator):
        filter_config = UNSMOOTHED_FILTER
        score = fixed_score

        def fit(self, request):
            self.update(request.sequence)
            yield

        def update(self, sequence):
            self.hmm = Hmm.from_state_sequence(sequence, np.zeros(sequence.row_count, int))

        def select_rows(self, sequence, keep_mask):
            self.update(sequence)

    monkeypatch.setattr(registry, "SingleStateEstimator", SingleStateEstimator, raising=False)
    monkeypatch.setitem(registry.ESTIMATORS, "single", "clew.registry:SingleStateEstimator")
    assert fit_hmm(sample_random_episodes(RingEnv(), 3000)).state_count == expected_state_count
