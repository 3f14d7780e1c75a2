"""Summarize a controller's behavior by rule, by node and by ending."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np

from clew.core.controller import Controller
from clew.core.features import Feature, FeatureKind, FeatureTable
from clew.envs.world import Task, World
from clew.explanation.behavior import Behavior, group_indexes
from clew.explanation.contrast import BeliefContrast, VariableBelief
from clew.explanation.endings import EndingDescriber, ExplainedEnding
from clew.explanation.rewards import ExplainedReward, RewardDescriber, WorstSteps
from clew.explanation.rule_usage import (
    ExplainedRule,
    Substitution,
    find_forced_decisions,
    iter_rules,
    list_substitutions,
    list_used_rules,
)
from clew.explanation.sampled_behavior import SampledBehavior
from clew.explanation.variables import Variables

_MAX_DESCRIBED_NODE_COUNT: Final = 500  # Only the most used nodes get a belief.
# In probability. A node's previous action is named only if it stands out by this much.
_MIN_ACTION_DIFFERENCE: Final = 0.5
_START_CATEGORY: Final = "(start)"  # The previous action at an episode's first step.


@dataclass(frozen=True, kw_only=True)
class ExplainedNode:
    """One node. The field names are keys in JSON output."""

    node: int
    name: str | None
    share: float | None = None  # Of all decisions.
    # The variables that best tell it from the other nodes, at the steps at which it reads an observation.
    # They are the state's, or the observation's features if the state is unknown.
    belief: list[VariableBelief] = field(default_factory=list)
    # The actions of the rules that lead to it, if they tell it from the other nodes.
    previous_action: VariableBelief | None = None


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """What is known about a controller's use. The field names are keys in JSON output."""

    method: str | None = None  # "exact" or "sampled". None if the controller was not run.
    episode_count: int | None = None  # If it is sampled.
    share_discount: float | None = None  # The weight of a decision, relative to the one before it.
    rules: list[ExplainedRule]  # Most used first.
    nodes: list[ExplainedNode]
    forced_actions: list[Substitution] = field(default_factory=list)  # Where only one action is enabled.
    endings: list[ExplainedEnding] = field(default_factory=list)
    rewards: list[ExplainedReward] = field(default_factory=list)
    worst_steps: WorstSteps | None = None  # Only for a process with no goal and no end.


def describe_controller(controller: Controller) -> Analysis:
    """Return the rules and the nodes, for a controller that cannot be run."""
    return Analysis(rules=list(iter_rules(controller)), nodes=_list_nodes(controller))


def analyze_behavior(
    controller: Controller,
    world: World,
    task: Task,
    behavior: Behavior,
    ending_probabilities: Mapping[str, float] | None = None,
) -> Analysis:
    """Return the analysis of `behavior`, with only the rules that it reaches, and without their costs.

    `ending_probabilities`, by the keys of `Score.endings`, replace those of a sampled `behavior`.
    """
    decisions = behavior.decisions
    exits = behavior.exits
    states = Variables.from_states(world, task, np.append(decisions.state, exits.state))
    observations = Variables.from_observations(
        controller, task, behavior.observation_names, np.append(decisions.observation, exits.observation)
    )
    describer = EndingDescriber(world, task, behavior, states, observations)
    reward_describer = RewardDescriber(task, behavior, states, observations)
    is_forced = find_forced_decisions(behavior, task.spaces)
    all_decisions = np.arange(len(is_forced))
    episode_count = len(behavior.episodes) if isinstance(behavior, SampledBehavior) else None
    action_names = [world.action_labels.get(name, name) for name in task.spaces.actions]
    rules = list_used_rules(controller, behavior, task.spaces, observations, episode_count is None)
    nodes = _describe_nodes(controller, behavior, states, observations)
    return Analysis(
        method="exact" if episode_count is None else "sampled",
        episode_count=episode_count,
        share_discount=behavior.share_discount,
        rules=rules,
        nodes=_add_previous_actions(nodes, rules, behavior, action_names),
        forced_actions=list_substitutions(
            behavior, all_decisions, is_forced, task.spaces.actions, observations
        ),
        endings=describer.list_endings(ending_probabilities),
        rewards=reward_describer.list_rewards(),
        worst_steps=reward_describer.describe_worst_steps(),
    )


def _list_nodes(controller: Controller) -> list[ExplainedNode]:
    names = controller.node_names
    return [
        ExplainedNode(node=node, name=names[node] if names else None) for node in range(len(controller.nodes))
    ]


def _describe_nodes(
    controller: Controller, behavior: Behavior, states: Variables | None, observations: Variables | None
) -> list[ExplainedNode]:
    decisions = behavior.decisions
    node_weights = np.bincount(decisions.node, decisions.weight, len(controller.nodes))
    shares = node_weights / (node_weights.sum() or 1)
    nodes = [replace(node, share=float(shares[node.node])) for node in _list_nodes(controller)]
    variables = states or observations
    if variables is None:
        return nodes
    indexes = decisions.state if states else decisions.observation
    contrast = BeliefContrast(variables.table, variables.sum_weights(indexes, decisions.weight))
    rows = variables.find_rows(indexes)
    described_nodes = set(np.argsort(-shares, kind="stable")[:_MAX_DESCRIBED_NODE_COUNT].tolist())
    for node, selected in group_indexes(decisions.node):
        if node in described_nodes:
            belief = contrast.describe_group(rows[selected], decisions.weight[selected])
            nodes[node] = replace(nodes[node], belief=belief)
    return nodes


def _add_previous_actions(
    nodes: list[ExplainedNode],
    rules: Sequence[ExplainedRule],
    behavior: Behavior,
    action_names: Sequence[str],
) -> list[ExplainedNode]:
    decisions = behavior.decisions
    next_nodes = np.full(len(decisions.action), -1)
    for rule in rules:
        next_nodes[rule.decisions] = rule.next_node
    has_action = (next_nodes >= 0) & (decisions.action >= 0)
    # Each episode also enters node 0 once with no action. Any other entry is one step after its decision.
    categories = (*action_names, _START_CATEGORY)
    actions = np.append(decisions.action[has_action], len(action_names))
    weights = np.append(behavior.share_discount * decisions.weight[has_action], 1.0)
    entered_nodes = np.append(next_nodes[has_action], 0)
    feature = Feature("previous_action", FeatureKind.CATEGORICAL, categories)
    table = FeatureTable((feature,), np.arange(len(categories), dtype=float)[:, None])
    contrast = BeliefContrast(table, np.asarray(np.bincount(actions, weights), float))
    described = list(nodes)
    for node, selected in itertools.islice(group_indexes(entered_nodes), _MAX_DESCRIBED_NODE_COUNT):
        for belief in contrast.describe_group(actions[selected], weights[selected]):
            if belief.probability - belief.probability_elsewhere >= _MIN_ACTION_DIFFERENCE:
                described[node] = replace(nodes[node], previous_action=belief)
    return described
