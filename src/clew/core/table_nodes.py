"""The nodes of a controller that are tables: their validation, and their conversion to and from indexes."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from clew.core.rule_table import NO_RULE, RuleTable
from clew.core.spaces import Spaces
from clew.errors import InputError

WILDCARD: Final = "*"  # As an observation name, it matches each observation that has no rule of its own.


class Rule(NamedTuple):
    """What a node does on one observation: take `action`, and go to `node`."""

    action: str
    node: int

    def text(self, source_node: int) -> str:
        """Format a rule of `source_node`: "east" if it stays in that node, or else as in "east → 2"."""
        return self.action if self.node == source_node else f"{self.action} → {self.node}"


def index_tables(tables: Sequence[Mapping[str, Rule]], spaces: Spaces) -> RuleTable:
    """Return `tables`, one for each node, with names as their indexes in `spaces`."""
    action_index = {name: index for index, name in enumerate(spaces.actions)}
    observation_index = spaces.observation_index
    table = RuleTable.empty(len(tables), len(spaces.observations))
    for node, rules in enumerate(tables):
        if WILDCARD in rules:
            table.action[node] = action_index[rules[WILDCARD].action]
            table.target[node] = rules[WILDCARD].node
        for name in rules.keys() & observation_index.keys():
            observation = observation_index[name]
            table.action[node, observation] = action_index[rules[name].action]
            table.target[node, observation] = rules[name].node
    return table


def convert_to_named_rules(table: RuleTable, spaces: Spaces) -> list[dict[str, Rule]]:
    """Convert `table` to the form of `Controller.nodes`, with the names in `spaces`."""
    action_count = len(spaces.actions)
    nodes = []
    for actions, targets in zip(table.action, table.target, strict=True):
        observations = np.flatnonzero(actions != NO_RULE)
        # Equal rules share one object, since a node can have millions of rules but few distinct ones.
        codes = targets[observations].astype(int) * action_count + actions[observations]
        distinct_codes, inverse = np.unique(codes, return_inverse=True)
        distinct_rules = [
            Rule(spaces.actions[code % action_count], code // action_count)
            for code in distinct_codes.tolist()
        ]
        pairs = zip(observations.tolist(), inverse.tolist(), strict=True)
        nodes.append(
            {spaces.observations[observation]: distinct_rules[index] for observation, index in pairs}
        )
    return nodes


def validate_rules(rules: Any, node: int, node_count: int) -> dict[str, Rule]:
    """Return a copy of the `rules` of `node`, with each (action, next node) pair converted to a `Rule`."""
    if not isinstance(rules, Mapping):
        raise InputError(f"Node {node} must map observations to rules, but is {rules!r:.60}.")
    validated = {}
    target: Any
    for observation, rule in rules.items():
        is_pair = isinstance(rule, tuple | list) and len(rule) == 2
        action, target = rule if is_pair else (None, None)
        if not (isinstance(observation, str) and isinstance(action, str) and is_integer(target)):
            raise InputError(
                f"Node {node} has {observation!r:.60}: {rule!r:.60}. "
                "Expected observation name: (action name, next node)."
            )
        if not 0 <= target < node_count:
            raise InputError(f"On {observation!r}, node {node} goes to node {target}, which does not exist.")
        is_canonical = type(rule) is Rule and type(target) is int
        validated[observation] = rule if is_canonical else Rule(action, int(target))
    return validated


def is_integer(value: object) -> bool:
    """Accept Python and NumPy integers, but not `bool`."""
    return type(value) is int or isinstance(value, np.integer)
