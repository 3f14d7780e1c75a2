"""The policy that Q-learning would converge to on the same steps, by treating each observation as a state.

It is a candidate in every round. Where most steps still have new outcomes, it plans with a lower discount,
which regularizes an inaccurate model (Jiang and others, 2015).
"""

from dataclasses import dataclass
from typing import Final

from clew.core.objective import Objective
from clew.core.rule_table import RuleTable
from clew.core.spaces import Spaces
from clew.model_learning.hmm import Hmm
from clew.model_learning.learned_problem import build_learned_problem, restrict_to_tried_actions
from clew.model_learning.sequence import SymbolSequence
from clew.planning.value_iteration import MDP, approximate_values, compute_q_values


@dataclass(frozen=True)
class MemorylessPolicyConfig:
    # The outcomes that value iteration may visit. More gives more exact values, and is slower.
    max_outcome_visits: float = 2e7
    # Novelty does not lower the discount below this. Lower is more robust, and more myopic.
    min_discount: float = 0.3


_DEFAULT_CONFIG: Final = MemorylessPolicyConfig()


def compute_memoryless_policy(
    sequence: SymbolSequence,
    spaces: Spaces,
    objective: Objective,
    config: MemorylessPolicyConfig = _DEFAULT_CONFIG,
) -> RuleTable:
    """Return a controller with one node, which prefers the actions that were tried in `sequence`."""
    hmm = Hmm.from_observations(sequence)
    problem = restrict_to_tried_actions(
        build_learned_problem(hmm, spaces, objective), sequence, spaces.allowed
    )
    horizon_discount = 1 - 1 / max(objective.max_steps, 2)
    novelty_discount = max(1 - _estimate_novelty(hmm) ** 2, config.min_discount)
    discount = min(problem.objective.discount, horizon_discount, novelty_discount)

    mdp = MDP(problem.model.outcomes, problem.model.enabled, float(discount))
    values, _ = approximate_values(mdp, config.max_outcome_visits)
    actions = problem.spaces.action_mask[:-1].argmax(axis=1)  # For observations that have no state.
    actions[hmm.modal_observation[1:]] = compute_q_values(mdp, values)[1:].argmax(axis=1)
    return RuleTable.reactive(actions)


def _estimate_novelty(hmm: Hmm) -> float:
    """Return the Good-Turing probability that a repeated state-action has a new transition."""
    transitions = hmm.transitions
    is_repeated = hmm.action_totals[transitions.state_action] > 1
    is_repeated &= transitions.state_action >= hmm.sequence.action_count  # Not the start of an episode.
    repeated_counts = transitions.counts[is_repeated]
    return float((repeated_counts == 1).sum() / max(repeated_counts.sum(), 1))
