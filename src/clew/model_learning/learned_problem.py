"""Convert the counts of an `Hmm` to a POMDP and an objective, which a planner can solve."""

from dataclasses import replace
from typing import Final

import numpy as np

from clew.algorithms.counting import count_unique
from clew.algorithms.csr import build_indptr, expand_csr_rows
from clew.array_types import BoolArray
from clew.core.completion import fill_missing_rules
from clew.core.lazy import LazySequence
from clew.core.objective import Objective
from clew.core.pomdp import POMDP
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.core.spaces import Ending, Spaces
from clew.core.transitions import InitialDistribution, TransitionTable
from clew.model_learning.hmm import BOUNDARY_STATE, Hmm
from clew.model_learning.sequence import SymbolSequence, decode_ending
from clew.model_learning.smoothing import Smoothing, TransitionList

# The state after an untried action. It is absorbing, pays the lowest reward, and has its own observation.
UNKNOWN_STATE: Final = BOUNDARY_STATE
_MIN_TIME_PENALTY_DISCOUNT: Final = 0.5


def build_learned_problem(
    hmm: Hmm, spaces: Spaces, objective: Objective, smoothing: Smoothing | None = None, first_row: int = 0
) -> Problem:
    """Return the POMDP that `hmm` estimates. It has one more observation, for the unknown state.

    Args:
        spaces: The real environment's spaces, which supply the action names.
        objective: The real objective. A time penalty in the rewards lowers its discount.
        smoothing: Adds unobserved transitions. Default: none.
        first_row: The initial distribution counts only the episodes from this row on.
    """
    sequence = hmm.sequence
    observation_count = sequence.observation_count + 1
    allowed = np.ones((observation_count, sequence.action_count), bool)
    has_goal = bool((decode_ending(hmm.transitions.reward_symbol) == Ending.GOAL).any())
    model_spaces = Spaces(spaces.actions, LazySequence(observation_count, str), allowed, has_goal)
    transition_table = _build_transition_table(hmm, _list_transitions(hmm, smoothing))
    model = POMDP(model_spaces, transition_table, _build_initial_distribution(hmm, first_row))
    return Problem(model, discount_time_penalty(objective, sequence))


def restrict_to_tried_actions(problem: Problem, sequence: SymbolSequence, allowed: BoolArray) -> Problem:
    """Make only those actions available on each observation that are allowed and were tried on it.

    An observation with no such action keeps all of its allowed actions.

    Args:
        problem: From `build_learned_problem`, for a model of `sequence`.
        allowed: The real environment's `Spaces.allowed`.
    """
    spaces = problem.spaces
    step_rows = np.flatnonzero(sequence.timestep > 0)
    is_tried = np.zeros_like(spaces.allowed)
    is_tried[sequence.observation[step_rows - 1], sequence.action[step_rows]] = True
    allowed = np.vstack([allowed[: len(is_tried) - 1], spaces.allowed[-1]])
    is_supported = is_tried & allowed
    available = np.where(is_supported.any(axis=1, keepdims=True), is_supported, allowed)
    if available.all():
        return problem
    return replace(problem, model=replace(problem.model, spaces=replace(spaces, available=available)))


def adapt_controller(table: RuleTable, spaces: Spaces) -> RuleTable:
    """Convert a controller for the real environment to a complete one for a learned problem's `spaces`."""
    available_rules = table.resize(len(spaces.allowed)).restrict_actions(spaces.action_mask)
    return fill_missing_rules(available_rules, spaces.allowed, spaces.action_mask)


def discount_time_penalty(objective: Objective, sequence: SymbolSequence) -> Objective:
    """Approximate the linear time penalty that was removed from the rewards by a discount."""
    time_penalty = sequence.quantizer.time_penalty
    if not time_penalty:
        return objective
    mean_terminal_reward = sequence.reward[sequence.is_terminal & (sequence.reward > 0)].mean()
    discount = max(float(1 - time_penalty / mean_terminal_reward), _MIN_TIME_PENALTY_DISCOUNT)
    return replace(objective, discount=objective.discount * discount)


def _build_initial_distribution(hmm: Hmm, first_row: int) -> InitialDistribution:
    start_rows = first_row + np.flatnonzero(hmm.sequence.timestep[first_row:] == 0)
    starts = count_unique(
        hmm.sequence.observation[start_rows] * hmm.state_count + hmm.state_sequence[start_rows]
    )
    observations, states = np.divmod(starts.keys, hmm.state_count)
    return InitialDistribution(
        starts.counts / len(start_rows), states.astype(np.uint32), observations.astype(np.uint32)
    )


def _list_transitions(hmm: Hmm, smoothing: Smoothing | None) -> TransitionList:
    """Return at least one transition for every state-action, sorted by state-action."""
    sequence = hmm.sequence
    transitions = hmm.transitions
    observed = TransitionList(
        state_action=transitions.state_action,
        counts=transitions.counts,
        next_state=transitions.next_state,
        reward=hmm.mean_rewards,
        ending=decode_ending(transitions.reward_symbol),
    ).select(transitions.state_action >= sequence.action_count)  # This excludes the starts of episodes.

    untried = TransitionList.to_boundary_state(
        np.setdiff1d(np.arange(hmm.state_action_count), observed.state_action),
        count=1,
        reward=min(sequence.reward.min(), 0),
        ending=Ending.CONTINUES,
    )
    # The unknown state's self-loops repeat forever, so they must not pay a terminal penalty.
    untried.reward[: sequence.action_count] = sequence.reward.min(where=~sequence.is_terminal, initial=0)

    parts = [observed, untried] if smoothing is None else [observed, untried, smoothing(hmm, observed)]
    combined = TransitionList._make(map(np.concatenate, zip(*parts, strict=True)))
    return combined.select(np.argsort(combined.state_action, kind="stable"))


def _build_transition_table(hmm: Hmm, transitions: TransitionList) -> TransitionTable:
    """Combine each transition with each emission of its next state."""
    emissions = hmm.emissions
    is_known = emissions.state != UNKNOWN_STATE
    emitting_states = np.append(UNKNOWN_STATE, emissions.state[is_known])
    observations = np.append(hmm.sequence.observation_count, emissions.observation[is_known])
    emission_probabilities = np.append(1, (emissions.counts / hmm.visit_counts[emissions.state])[is_known])

    totals = np.bincount(transitions.state_action, transitions.counts)
    transition_probabilities = transitions.counts / totals[transitions.state_action]
    emission_indptr = build_indptr(emitting_states, hmm.state_count)
    emission_indexes, transition_indexes = expand_csr_rows(emission_indptr, transitions.next_state)
    outcomes = transitions.select(transition_indexes)
    return TransitionTable(
        indptr=build_indptr(outcomes.state_action, hmm.state_action_count).astype(np.uint32),
        probability=transition_probabilities[transition_indexes] * emission_probabilities[emission_indexes],
        next_state=outcomes.next_state.astype(np.uint32),
        observation=observations[emission_indexes].astype(np.uint32),
        reward=outcomes.reward,
        ending=outcomes.ending.astype(np.uint8),
    )
