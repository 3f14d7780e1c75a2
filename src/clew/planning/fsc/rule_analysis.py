"""Kernels of policy improvement: the greedy choice of each rule, and the effect of changing rules.

The occupancy of a rule, normalized over states, is the average belief in which the rule is used. Weighting
the controller's Q-values by that belief ranks the rule's choices.
"""

from typing import NamedTuple

import numpy as np

from clew.array_types import FloatArray, IndexArray
from clew.jit.compiler import jit_kernel, jit_struct, to_unsigned
from clew.planning.fsc.factored_model import FactoredModel
from clew.planning.fsc.vectors import Float32Array, add_weighted_rows, fill_vector, find_argmax


@jit_struct
class RuleAnalysis(NamedTuple):
    """The first three arrays have shape (observation_count, node_count)."""

    rule_occupancy: FloatArray  # The expected discounted number of uses of each rule.
    greedy_choice: IndexArray  # The best choice in the rule's average belief.
    gain: FloatArray  # The first-order increase in the start value from switching to `greedy_choice`.
    # (node_count, node_count), lower triangle: the first-order loss if two nodes had to share their rules.
    # Its shape is (0, 0) if merge costs were not requested.
    merge_cost: FloatArray


def compute_rule_analysis(
    model: FactoredModel,
    choices: IndexArray,
    q_values: Float32Array,
    pair_occupancy: Float32Array,
    min_state_weight: float,
    include_merge_costs: bool,
) -> tuple[RuleAnalysis, int]:
    """Analyze the rules of some or all of a controller's nodes.

    Args:
        model: The model.
        choices: The current choice of each rule, of shape (observation_count, node_count).
        q_values: The controller's Q-values, of shape (state_count, choice_count).
        pair_occupancy: The discounted occupancy, of shape (node_count, pair_count).
        min_state_weight: States with no more weight than this in a rule's belief are ignored.
        include_merge_costs: Whether to compute `merge_cost`, which takes time quadratic in node_count.

    Returns:
        The analysis, and the number of passes over a row of Q-values that it took.
    """
    merge_shape = (choices.shape[1], choices.shape[1]) if include_merge_costs else (0, 0)
    analysis = RuleAnalysis(
        rule_occupancy=np.zeros(choices.shape),
        greedy_choice=np.zeros_like(choices),
        gain=np.zeros(choices.shape),
        merge_cost=np.zeros(merge_shape),
    )
    scorer = _ChoiceScorer(
        model=model,
        q_values=q_values,
        pair_occupancy=pair_occupancy,
        min_state_weight=min_state_weight,
        choice_values=np.zeros(q_values.shape[1], np.float32),
        belief_states=np.zeros(model.state_count + 1, np.uint32),
        belief_weights=np.zeros(model.state_count + 1),
    )
    return analysis, _analyze_rules(scorer, choices, analysis, np.zeros(merge_shape, np.float32))


@jit_struct
class _ChoiceScorer(NamedTuple):
    model: FactoredModel
    q_values: Float32Array
    pair_occupancy: Float32Array
    min_state_weight: float
    choice_values: Float32Array  # (choice_count,): the output of `score_choices`.
    belief_states: IndexArray  # Scratch space for one rule's unnormalized belief.
    belief_weights: FloatArray

    def score_choices(self, observation: int, node: int) -> tuple[float, int]:
        """Write the Q-value of each choice in one rule's average belief to `choice_values`.

        Return the rule's occupancy and the belief's support size. If that size is 0, nothing is written.
        """
        model = self.model
        pairs = range(model.pair_indptr[observation], model.pair_indptr[observation + 1])
        occupancy = 0.0
        for pair in pairs:
            occupancy += self.pair_occupancy[node, pair]
        support_size = 0
        for pair in pairs:
            self.belief_states[support_size] = model.pair_state[pair]
            self.belief_weights[support_size] = self.pair_occupancy[node, pair]
            support_size += self.pair_occupancy[node, pair] > self.min_state_weight * occupancy
        if support_size:
            values = self.choice_values
            node_count = len(values) // model.action_count
            for action in range(model.action_count):
                offset = 0 if model.action_mask[observation, action] else -np.inf
                fill_vector(values[action * node_count : (action + 1) * node_count], offset)
            add_weighted_rows(
                values, self.q_values, self.belief_states, self.belief_weights, 0, support_size, 1 / occupancy
            )
        return occupancy, support_size


@jit_kernel
def _analyze_rules(
    scorer: _ChoiceScorer, choices: IndexArray, analysis: RuleAnalysis, regret: Float32Array
) -> int:
    """Fill `analysis`. `regret[n, m]` is scratch space for the loss if node n used the rule of node m."""
    choice_values = scorer.choice_values
    rule_occupancy = analysis.rule_occupancy
    compared_node_count = len(analysis.merge_cost)
    q_row_count = 0
    for observation in range(choices.shape[0]):
        for node in range(choices.shape[1]):
            occupancy, support_size = scorer.score_choices(observation, node)
            rule_occupancy[observation, node] = occupancy
            if not support_size:
                analysis.greedy_choice[observation, node] = choices[observation, node]
                continue
            q_row_count += support_size + 2  # Initialization and argmax each take one more pass.
            greedy_choice = to_unsigned(find_argmax(choice_values))
            current_value = choice_values[choices[observation, node]]
            analysis.greedy_choice[observation, node] = greedy_choice
            analysis.gain[observation, node] = occupancy * (choice_values[greedy_choice] - current_value)
            for other in range(compared_node_count):
                loss = current_value - choice_values[choices[observation, other]]
                regret[node, other] = occupancy * max(loss, 0)
        for node in range(compared_node_count):
            if rule_occupancy[observation, node]:
                for other in range(node):
                    if rule_occupancy[observation, other]:
                        analysis.merge_cost[node, other] += min(regret[node, other], regret[other, node])
    return q_row_count


@jit_kernel
def add_performance_difference(
    model: FactoredModel,
    old_choices: IndexArray,
    new_choices: IndexArray,
    old_q_values: Float32Array,
    new_occupancy: Float32Array,
    gain: FloatArray,
) -> None:
    """Add to `gain`, of shape (observation_count, node_count), each changed rule's effect on the start value.

    It is the rule's advantage under the old Q-values, weighted by the new occupancy. By the performance
    difference lemma (Kakade and Langford, 2002), these terms sum to the exact change in value.
    """
    emissions = model.emissions
    for emission_class in range(model.class_count):
        occupancy = new_occupancy[emission_class]
        for entry in range(emissions.indptr[emission_class], emissions.indptr[emission_class + 1]):
            pair = emissions.indices[entry]
            probability = emissions.probabilities[entry]
            observation = model.pair_observation[pair]
            state_q = old_q_values[model.pair_state[pair]]
            for node in range(np.uint64(len(occupancy))):
                if occupancy[node] > 0 and old_choices[observation, node] != new_choices[observation, node]:
                    new_q = state_q[new_choices[observation, node]]
                    old_q = state_q[old_choices[observation, node]]
                    gain[observation, node] += probability * occupancy[node] * (new_q - old_q)
