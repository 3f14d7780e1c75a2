"""Fill in a controller's missing rules by a heuristic that reads the controller alone, never the model."""

from typing import Final

import numpy as np

from clew.array_types import BoolArray
from clew.core.rule_table import NO_RULE, RuleTable

_MAX_BATCH_ELEMENTS: Final = 10**7  # Bounds the temporary (missing rule, action) array.


def fill_missing_rules(table: RuleTable, allowed: BoolArray, action_mask: BoolArray) -> RuleTable:
    """Return `table` with a rule for each (node, observation) that has none. New rules stay in their node.

    Actions are ranked by whether they are allowed, then by how many nodes take them on the same observation,
    then by how many rules of the same node take them.

    Args:
        allowed: (observation_count, action_count). The actions to prefer.
        action_mask: (observation_count, action_count). The only actions that a new rule may take.
    """
    missing_nodes, missing_observations = np.nonzero(table.action == NO_RULE)
    missing_count = len(missing_nodes)
    if not missing_count:
        return table

    # The weights order the criteria: an observation's score is at most node_count, and a node's is under 1.
    observation_count, action_count = allowed.shape
    rule_nodes, rule_observations = np.nonzero(table.action != NO_RULE)
    rule_actions = table.action[rule_nodes, rule_observations]
    observation_scores = np.zeros((observation_count, action_count))
    np.add.at(observation_scores, (rule_observations, rule_actions), 1)
    observation_scores += (table.node_count + 1) * allowed
    observation_scores = np.where(action_mask, observation_scores, -np.inf)
    node_scores = np.zeros((table.node_count, action_count))
    np.add.at(node_scores, (rule_nodes, rule_actions), 1 / (observation_count + 1))

    filled = RuleTable.of(table.action, table.target)
    batch_count = missing_count * action_count // _MAX_BATCH_ELEMENTS + 1
    for batch in np.array_split(np.arange(missing_count), batch_count):
        nodes = missing_nodes[batch]
        observations = missing_observations[batch]
        scores = observation_scores[observations] + node_scores[nodes]
        filled.action[nodes, observations] = scores.argmax(axis=1)
        filled.target[nodes, observations] = nodes
    filled.action[:, ~action_mask.any(axis=1)] = NO_RULE
    return filled


def find_stalling_rules(table: RuleTable, allowed: BoolArray) -> BoolArray:
    """Mark the rules that would repeat forever: their action is not allowed, and they stay in their node.

    `allowed` has shape (observation_count, action_count), and the result (node_count, observation_count).
    """
    is_disallowed = ~allowed[np.arange(len(allowed)), table.action]
    is_self_loop = table.target == np.arange(table.node_count)[:, None]
    return np.asarray(is_disallowed & is_self_loop)
