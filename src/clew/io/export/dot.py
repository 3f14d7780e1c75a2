"""The variables of the Graphviz templates."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

from clew.core.controller import Controller
from clew.core.text_format import format_condition, format_node_name, format_rule_body
from clew.core.tree import Leaf
from clew.core.tree_layout import Case, iter_indented_lines, lay_out_trees
from clew.io.export.schema import TemplateContext

_OBSERVATIONS_PER_LINE: Final = 8


def build_table_context(controller: Controller) -> TemplateContext:
    """Describe a circle for each node, and an edge with the rules that lead from one node to another."""
    # For each edge (node, next node), the observations on which each action is taken.
    edges: dict[tuple[int, int], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for node, rules in enumerate(controller.tables):
        for observation, rule in rules.items():
            edges[node, rule.node][rule.action].append(observation)
    return {
        "node_names": controller.node_names,
        "edges": [
            (source, target, _format_edge_label(observations_by_action))
            for (source, target), observations_by_action in edges.items()
        ],
    }


def build_tree_context(controller: Controller) -> TemplateContext:
    """Describe a box with the rules of each node or shared subtree, and an edge to each box that it names."""
    names = controller.node_names
    layout = lay_out_trees(controller.trees)
    sections = [
        *(
            (str(node), f"node {format_node_name(node, names)}", chain)
            for node, chain in enumerate(layout.roots)
        ),
        *(
            (f"shared_{number}", f"subtree shared_{number}", chain)
            for number, chain in layout.subtrees.items()
        ),
    ]
    labels = {}
    actions_by_edge: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for vertex, title, chain in sections:
        lines = iter_indented_lines(chain, format_condition, lambda body: format_rule_body(body, names))
        labels[vertex] = "".join(f"{line}\n" for line in (f"{title}:", *lines))
        for body in _iter_bodies(chain):
            if isinstance(body, int):
                actions_by_edge[vertex, f"shared_{body}"] = {}
            elif body.node is not None:
                actions_by_edge[vertex, str(body.node)][body.action] = None
    edges = [(source, target, ", ".join(actions)) for (source, target), actions in actions_by_edge.items()]
    return {"labels": labels, "edges": edges}


def _iter_bodies(chain: Sequence[Case[Leaf]]) -> Iterator[Leaf | int]:
    for case in chain:
        if isinstance(case.body, list):
            yield from _iter_bodies(case.body)
        else:
            yield case.body


def _format_edge_label(observations_by_action: dict[str, list[str]]) -> str:
    return "".join(
        f"{' '.join(batch)} → {action}\n"
        for action, observations in observations_by_action.items()
        for batch in itertools.batched(observations, _OBSERVATIONS_PER_LINE, strict=False)
    )
