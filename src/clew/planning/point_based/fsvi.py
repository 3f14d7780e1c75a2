"""Forward search value iteration (FSVI; Shani, Brafman and Shimony, 2007).

A trial simulates a hidden state alongside the belief, and lets the optimal MDP policy choose the actions, so
it reaches distant rewards at once. It needs no upper bound. This variant also guides trials by QMDP or at
random, and usually only for one segment: before and after it, the trial follows the lower bound's own policy,
so that backups improve the beliefs that the controller visits.
"""

from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import FloatArray
from clew.jit.compiler import jit_inline, jit_kernel, jit_struct, to_signed
from clew.jit.enums import JitEnum
from clew.jit.random import Rng, draw_index, draw_uniform
from clew.planning import cost_model
from clew.planning.fsc.factored_model import FactoredModel
from clew.planning.point_based.trials import NO_SUCCESSOR, TrialState

_TERMINATED: Final = -1
_TIE_BREAKING_NOISE: Final = 1e-9


class TrialPolicy(JitEnum):
    LOWER_BOUND = 0  # The action of the best alpha vector.
    MDP = 1  # The optimal action for the simulated state, as in the original FSVI.
    QMDP = 2  # The action with the best mean MDP Q-value under the belief.
    RANDOM = 3


_POLICY_COUNT: Final = len(TrialPolicy)


@dataclass(frozen=True)
class FsviConfig:
    # The limit on a segment of random actions. Longer ones explore more, but reach irrelevant beliefs.
    max_random_steps: int = 3


_CONFIG: Final = FsviConfig()


def run_fsvi_trials(
    trials: TrialState,
    mdp_q_values: FloatArray,
    rng: Rng,
    *,
    max_depth: int,
    max_node_count: int,
    max_cost: float,
    heuristic_only: bool,
) -> None:
    """Raise `trials.lower_bound` by running trials until it is full or a limit is reached.

    Args:
        trials: The lower bound and the buffers.
        mdp_q_values: The optimal MDP Q-values, of shape (state_count, action_count).
        rng: The source of the simulated states and of each trial's policy.
        max_depth: The limit on the length of one trial.
        max_node_count: No trial starts once the lower bound's controller has this many nodes.
        max_cost: No trial starts once `trials.get_cost()` has reached this.
        heuristic_only: Whether the MDP or QMDP policy guides every step, instead of one segment.
    """
    sampler = _PathSampler(trials, mdp_q_values, rng, max_depth, _CONFIG.max_random_steps, heuristic_only)
    _run_trials(sampler, max_node_count, max_cost)


@jit_struct
class _PathSampler(NamedTuple):
    trials: TrialState
    mdp_q_values: FloatArray
    rng: Rng
    max_depth: int
    max_random_steps: int
    heuristic_only: bool

    def sample_segment(self, expected_length: int) -> tuple[int, int, int]:
        """Return a `TrialPolicy`, and the start and end of the range of steps that it guides."""
        policy = draw_index(self.rng, _POLICY_COUNT)
        start = draw_index(self.rng, expected_length)
        length = to_signed(self.max_depth ** draw_uniform(self.rng))  # Log-uniform.
        if self.heuristic_only:
            policy = TrialPolicy.QMDP if draw_index(self.rng, 2) else TrialPolicy.MDP
            start = 0
            length = self.max_depth
        elif policy == TrialPolicy.RANDOM:
            length = min(length, self.max_random_steps)
        return policy, start, start + length

    def sample_path(self, segment_policy: int, segment_start: int, segment_end: int) -> None:
        """Simulate one episode, and store its beliefs in `trials.path`."""
        trials = self.trials
        updater = trials.updater
        model = updater.model
        trials.path.clear()
        updater.expand_start()
        pair = _sample_pair(model, model.start_row, self.rng)
        while pair != _TERMINATED and trials.path.get_size() < self.max_depth:
            if not trials.try_extend_path(self.find_successor(model.pair_observation[pair])):
                break
            step = trials.path.get_size() - 1
            state = to_signed(model.pair_state[pair])
            policy = segment_policy if segment_start <= step < segment_end else TrialPolicy.LOWER_BOUND
            action = self.select_action(policy, step, state)
            updater.successors.clear()
            updater.append_successors(trials.path, step, action)
            pair = _sample_pair(model, state * model.action_count + action, self.rng)

    def find_successor(self, observation: int) -> int:
        """Return the index of the successor for `observation`, or NO_SUCCESSOR."""
        successors = self.trials.updater.successors
        for index in range(successors.get_size()):
            if successors.headers[index].observation == observation:
                return index
        return NO_SUCCESSOR

    def select_action(self, policy: int, step: int, state: int) -> int:
        """Return the action of `policy` at belief `step` of the path, where `state` is simulated."""
        path = self.trials.path
        if policy == TrialPolicy.LOWER_BOUND:
            lower_bound = self.trials.lower_bound
            lower_bound.evaluate(path, step)
            return to_signed(lower_bound.vector_action[path.headers[step].best_vector])
        action_mask = self.trials.updater.model.action_mask[path.headers[step].observation]
        best_action = 0
        best_score = -np.inf
        for action in range(len(action_mask)):
            score = draw_uniform(self.rng)
            if policy == TrialPolicy.MDP:
                score = _TIE_BREAKING_NOISE * score + self.mdp_q_values[state, action]
            elif policy == TrialPolicy.QMDP:
                mean_q = path.compute_expectation(step, self.mdp_q_values[:, action])
                score = _TIE_BREAKING_NOISE * score + mean_q
            if score > best_score and action_mask[action]:
                best_action = action
                best_score = score
        return best_action


@jit_inline
def _sample_pair(model: FactoredModel, row: int, rng: Rng) -> int:
    """Sample the (next state, observation) pair after one row of the transition matrix, or _TERMINATED."""
    transitions = model.transitions
    emissions = model.emissions
    remainder = draw_uniform(rng)
    for transition in range(transitions.indptr[row], transitions.indptr[row + 1]):
        remainder -= transitions.probabilities[transition]
        if remainder < 0:
            emission_class = transitions.indices[transition]
            last_emission = emissions.indptr[emission_class + 1] - 1
            remainder = draw_uniform(rng)
            for emission in range(emissions.indptr[emission_class], last_emission + 1):
                remainder -= emissions.probabilities[emission]
                if remainder < 0 or emission == last_emission:
                    return to_signed(emissions.indices[emission])
    return _TERMINATED


@jit_kernel
def _run_trials(sampler: _PathSampler, max_node_count: int, max_cost: float) -> None:
    trials = sampler.trials
    lower_bound = trials.lower_bound
    previous_length = sampler.max_depth
    while (
        lower_bound.counters.node_count < max_node_count
        and not lower_bound.is_full()
        and trials.get_cost() < max_cost
    ):
        policy, segment_start, segment_end = sampler.sample_segment(previous_length)
        sampler.sample_path(policy, segment_start, segment_end)
        for index in range(trials.path.get_size() - 1, -1, -1):
            if not lower_bound.is_full():
                trials.updater.expand_all_actions(trials.path, index)
                lower_bound.backup(trials.path, index, trials.updater.successors)
        previous_length = max(trials.path.get_size(), 1)
        lower_bound.counters.cost += cost_model.TRIAL_OVERHEAD
