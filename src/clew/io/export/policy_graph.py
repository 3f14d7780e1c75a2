"""Export a controller as a pomdp-solve policy graph, which lists each vertex's action and successors."""

from clew.core.controller import Controller
from clew.core.rule_table import NO_RULE
from clew.envs.world import World
from clew.errors import InputError


def format_policy_graph(controller: Controller, world: World) -> str:
    """Return the policy graph of `controller`, which starts in vertex 0.

    A vertex is one of the controller's rules: an action, and the node that reads the next observation.
    Actions and observations are numbered as in the `.POMDP` file that `world` is read from or written to.
    """
    if world.file_tables and world.file_tables.is_fully_observed:
        raise InputError(f"{world.name} has no observations, so it has no policy graph.")
    actions, next_nodes = controller.to_table(world.spaces)
    rules = [
        list(zip(node_actions, node_successors, strict=True))
        for node_actions, node_successors in zip(actions.tolist(), next_nodes.tolist(), strict=True)
    ]
    # For a `.POMDP` file, the last observation is `(start)`, which only selects the first vertex.
    # A converted world begins with the opening step instead, for which any action will do.
    first_action, first_node = rules[0][-1] if world.file_tables else (0, 0)
    if first_action == NO_RULE:
        raise InputError("The controller has no rule for (start), so it has no first action.")

    vertices = [(first_action, first_node)]
    vertex_indexes = {vertices[0]: 0}
    lines = []
    for vertex_index, (action, node) in enumerate(vertices):  # Breadth first: the list grows in the loop.
        # A converted world has the extra observation `ended`, on which the vertex is its own successor.
        successors = rules[node][:-1] if world.file_tables else [*rules[node], (action, node)]
        for successor in successors:
            if successor[0] != NO_RULE and successor not in vertex_indexes:
                vertex_indexes[successor] = len(vertices)
                vertices.append(successor)
        successor_fields = " ".join(str(vertex_indexes.get(successor, "-")) for successor in successors)
        lines.append(f"{vertex_index} {action}  {successor_fields}\n")
    return "".join(lines)
