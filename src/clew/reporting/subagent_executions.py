"""Split a hierarchical policy's nominal route into the segments that each subagent controls."""

import itertools
from typing import NamedTuple

from clew.envs.world import Task, World
from clew.simulation.rollout import trace_nominal_route
lazy from clew.agents.hierarchical.subagents import NO_SUBGOAL, Subagents


class SubagentExecution(NamedTuple):
    """The consecutive steps of one subagent. The field names are keys in JSON output."""

    subagent: str
    subgoal: str | None  # An observation's name.
    start: str  # A state's name.
    end: str  # A state's name.
    steps: int
    reused: bool  # Whether the same policy was in control earlier on the route.


def trace_subagent_executions(subagents: Subagents, world: World, task: Task) -> list[SubagentExecution]:
    """Return the executions in route order. `task` must have a model."""
    observation_names = world.spaces.observations
    route = trace_nominal_route(subagents.to_rule_table(), task.problem)
    executions: list[SubagentExecution] = []
    for node, segment in itertools.groupby(route, key=lambda step: step.next_node):
        steps = list(segment)
        subagent_index = node - 1  # Node 0 only dispatches the first observation.
        subgoal = int(subagents.subgoals[subagent_index])
        label = subagents.format_label(subagent_index, observation_names)
        execution = SubagentExecution(
            subagent=label,
            subgoal=None if subgoal == NO_SUBGOAL else observation_names[subgoal],
            start=world.get_state_name(steps[0].state),
            end=world.get_state_name(steps[-1].next_state),
            steps=len(steps),
            reused=any(earlier.subagent == label for earlier in executions),
        )
        executions.append(execution)
    return executions
