"""A posterior predictive check: given a model's state, does the past still predict the future?

If the model is right, a sample of its states from the posterior is a Markov chain. So no *context*, such as
the previous state, improves the prediction of a transition. If one does, the model merges
situations that differ, and a controller that was planned on it may rely on a transition that cannot happen.
"""

import logging
from typing import Final, NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from clew.algorithms.counting import count_unique, sum_by_index
from clew.array_types import IntArray
from clew.model_learning.latent.model import SAMPLING_JUMP_COUNT, LatentModel
from clew.model_learning.latent.steps import Steps

logger = logging.getLogger(__name__)

# The least log Bayes factor of a violation. A correct model reaches it with a probability below exp(-that).
_MIN_LOG_BAYES_FACTOR: Final = 5.5
# Under the alternative, this fraction of the state-actions depend on the context. Their distributions are
# drawn from a Dirichlet distribution around the overall one, with one of these concentrations.
_DEPENDENT_FRACTION: Final = 0.1
_CONCENTRATIONS: Final = (3, 20, 150)
_PHASE_COUNT: Final = 4


class Violation(NamedTuple):
    description: str  # Completes "what happens next depends on".
    state_keys: IntArray  # For each row, a combination of its state and the context.


def find_violations(model: LatentModel, steps: Steps, rng: np.random.Generator) -> list[Violation]:
    """Return the contexts that `model` should have remembered, with the most predictive first."""
    states = model.filter(steps, SAMPLING_JUMP_COUNT).sample_states(rng)
    rows = np.flatnonzero(steps.next_action >= 0)
    action = steps.next_action[rows]
    state_action = states[rows] * steps.vocabulary.action_count + action
    transition = count_unique(steps.symbol[rows + 1] * model.state_count + states[rows + 1]).inverse

    def compute_evidence(outcomes: IntArray, given: IntArray, context: IntArray) -> float:
        return compute_log_bayes_factor(outcomes, given, context[rows])

    indexes = np.arange(len(steps))
    previous_states = np.roll(states, 1) * ~steps.is_first
    entry_rows = np.maximum.accumulate(indexes * (states != previous_states))
    first_rows = np.maximum.accumulate(indexes * steps.is_first)
    first_contexts = (states if steps.vocabulary.has_merged_bins else steps.record)[first_rows]
    recent_actions = np.sum(
        [np.roll(steps.action, lag) * steps.vocabulary.input_count**lag for lag in range(3)], axis=0
    )
    contexts = {
        "the previous step": previous_states * steps.vocabulary.input_count + steps.action,
        "the previous state": previous_states[entry_rows],
        "the last three actions": count_unique(recent_actions).inverse,
        "how the episode began": first_contexts,
        "the time in the episode": steps.timestep * _PHASE_COUNT // (steps.timestep.max() + 1),
    }
    evidence = {
        name: compute_evidence(transition, state_action, context) for name, context in contexts.items()
    }
    if not model.is_sparse:
        features = steps.vocabulary.record_features
        for index, name in enumerate(features.feature_index if features else ["the observation"]):
            codes = contexts[f"{name} itself"] = steps.get_coarse_codes(index)
            next_state_action = states[rows + 1] * steps.vocabulary.action_count + action
            evidence[f"{name} itself"] = max(
                compute_evidence(transition, state_action, codes),
                compute_evidence(codes[rows + 1], next_state_action, codes),
            )
    # A logging policy that remembers the start hides its effect, by never taking the other action.
    situations = steps.behavior_group[rows] * model.state_count + states[rows]
    evidence["how the episode began"] = max(
        evidence["how the episode began"], compute_evidence(action, situations, first_contexts)
    )
    logger.debug(
        "The log Bayes factors of the contexts: %s", {name: round(value) for name, value in evidence.items()}
    )
    return [
        Violation(name, contexts[name] * model.state_count + states)
        for name, value in sorted(evidence.items(), key=lambda item: -item[1])
        if value > _MIN_LOG_BAYES_FACTOR
    ]


def compute_log_bayes_factor(outcomes: IntArray, given: IntArray, context: IntArray) -> float:
    """Return the evidence, in nats, that `outcomes` depend on `context` as well as on `given`.

    The null hypothesis gets its maximum likelihood, so if it holds the factor has a mean of at most 1
    (Wasserman, Ramdas and Balakrishnan, 2020).
    """
    parents = count_unique(given)
    groups = count_unique(parents.inverse * (context.max() + 1) + context)
    outcome_count = outcomes.max() + 1
    parent_pairs = count_unique(parents.inverse * outcome_count + outcomes)
    pairs = count_unique(groups.inverse * outcome_count + outcomes)
    group_parent = groups.keys // (context.max() + 1)
    pair_parent = group_parent[pairs.keys // outcome_count]
    parent_pair_indexes = np.searchsorted(
        parent_pairs.keys, pair_parent * outcome_count + pairs.keys % outcome_count
    )
    probabilities = parent_pairs.counts[parent_pair_indexes] / parents.counts[pair_parent]
    log_factors = []
    for concentration in _CONCENTRATIONS:
        pseudo_counts = concentration * probabilities
        pair_terms = (
            gammaln(pseudo_counts + pairs.counts)
            - gammaln(pseudo_counts)
            - pairs.counts * np.log(probabilities)
        )
        group_terms = gammaln(concentration) - gammaln(concentration + groups.counts)
        log_factors.append(sum_by_index(pair_parent, pair_terms) + sum_by_index(group_parent, group_terms))
    dependent = logsumexp(log_factors, axis=0) + np.log(_DEPENDENT_FRACTION / len(_CONCENTRATIONS))
    return float(np.logaddexp(dependent, np.log(1 - _DEPENDENT_FRACTION)).sum())
