"""Name the observations on which a controller reaches no usable rule."""

from typing import Final

import numpy as np

from clew.core.controller import Controller
from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE
from clew.core.text_format import format_node_name
from clew.errors import format_list
from clew.evaluation.induced_chain import InducedChain

_MAX_LISTED_COUNT: Final = 3


def describe_missing_rules(controller: Controller, problem: Problem) -> str | None:
    """Return a sentence for each of the first few that are reachable, or None if there are none."""
    spaces = problem.spaces
    controller = controller.update_names(spaces)
    table = controller.to_table(spaces)
    pairs = np.argwhere(InducedChain(table, problem).reachable_rules & (table.action == NO_RULE))
    sentences = []
    for node, observation in pairs[:_MAX_LISTED_COUNT].tolist():
        name = spaces.observations[observation]
        subject = f"Node {format_node_name(node, controller.node_names)}"
        if rule := controller.rule(node, name):
            enabled = format_list(
                spaces.actions[action] for action in np.flatnonzero(spaces.action_mask[observation])
            )
            sentences.append(
                f"{subject} takes {rule.action} on {name!r:.200}, where the world enables only {enabled}."
            )
        else:
            sentences.append(f"{subject} has no rule for {name!r:.200}.")
    if len(pairs) > _MAX_LISTED_COUNT:
        sentences.append(f"There are {len(pairs) - _MAX_LISTED_COUNT:,} more such cases.")
    return " ".join(sentences) or None
