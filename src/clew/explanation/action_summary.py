"""Approximate a tree controller's actions by one small tree that ignores its nodes."""

import itertools
from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.array_types import FloatArray
from clew.core.controller import Controller
from clew.core.features import FeatureTable
from clew.core.rule_table import NO_RULE
from clew.core.tree import Branch, Leaf, Tree, iter_leaf_rows, list_subtrees
from clew.envs.world import Task
from clew.explanation.behavior import Behavior
from clew.explanation.rule_usage import find_forced_decisions
from clew.explanation.tree_paths import format_path
from clew.explanation.variables import Variables
from clew.planning.trees.candidates import CandidateSet
from clew.planning.trees.fitting import TreeFitter
from clew.planning.trees.forest import SubtreeFactory

_MAX_RULE_COUNT: Final = 8
_MIN_RULE_GAIN: Final = 0.005  # The fraction of decisions that one more rule must match.
_PENALTY_FACTOR: Final = 1.5  # Applied to the gain that a rule needs, until the tree is small enough.
# Conditions on several features are harder to read, so they must match this fraction more.
_MIN_COMPOUND_GAIN: Final = 0.05
_MAX_FITTED_OBSERVATION_COUNT: Final = 2000  # The most frequent ones. The match is measured on all.


class SummaryRule(NamedTuple):
    condition: str
    action: str
    share: float  # Of the decisions with a choice.
    match_fraction: float  # The fraction of its decisions in which the controller takes `action`.


class ActionSummary(NamedTuple):
    rules: list[SummaryRule]  # Most used first. Exactly one applies to each observation.
    match_fraction: float  # Of the decisions with a choice.


def fit_action_summary(controller: Controller, task: Task, behavior: Behavior) -> ActionSummary | None:
    """Fit a tree to the decisions of `behavior` that have a choice, by weight. Return None if none has."""
    decisions = behavior.decisions
    action_names = task.spaces.actions
    is_choice = ~find_forced_decisions(behavior, task.spaces) & (decisions.action != NO_RULE)
    is_choice &= decisions.weight > 0
    if not is_choice.any():
        return None
    observation_indexes = decisions.observation[is_choice]
    observations = Variables.from_observations(
        controller, task, behavior.observation_names, observation_indexes
    )
    assert observations
    table = _select_tested_features(observations.table, controller)
    weights = np.zeros((len(observations.indexes), len(action_names)))
    cells = (observations.find_rows(observation_indexes), decisions.action[is_choice])
    np.add.at(weights, cells, decisions.weight[is_choice])
    weights /= weights.sum()

    rows = np.argsort(-weights.sum(axis=1), kind="stable")[:_MAX_FITTED_OBSERVATION_COUNT]
    candidates = CandidateSet.from_features(table.select_rows(rows))
    simple, compound = (
        _evaluate_tree(_fit_tree(selected, weights[rows], action_names), table, weights, action_names)
        for selected in (_select_simple_conditions(candidates), candidates)
    )
    return compound if compound.match_fraction >= simple.match_fraction + _MIN_COMPOUND_GAIN else simple


def _select_simple_conditions(candidates: CandidateSet) -> CandidateSet:
    is_simple = ~candidates.is_compound
    conditions = list(itertools.compress(candidates.conditions, is_simple))
    return CandidateSet(
        conditions, candidates.results[:, is_simple].copy(), candidates.is_compound[is_simple]
    )


def _evaluate_tree(
    tree: Tree, table: FeatureTable, weights: FloatArray, action_names: Sequence[str]
) -> ActionSummary:
    """`weights` has shape (len(table), len(action_names)), and sums to 1."""
    rules = []
    for path, leaf, rows in iter_leaf_rows(tree, table):
        share = float(weights[rows].sum())
        matched_share = float(weights[rows, action_names.index(leaf.action)].sum())
        condition = format_path(tree, path, table.features)
        rules.append(SummaryRule(condition, leaf.action, share, matched_share / share))
    rules.sort(key=lambda rule: -rule.share)
    return ActionSummary(rules, sum(rule.share * rule.match_fraction for rule in rules))


def _select_tested_features(table: FeatureTable, controller: Controller) -> FeatureTable:
    """Return the columns of `table` that the trees of `controller` test, or all if they test none."""
    branches = (subtree for subtree in list_subtrees(controller.trees) if isinstance(subtree, Branch))
    names = {name for branch in branches for name in branch.condition.features}
    features = tuple(feature for feature in table.features if feature.name in names)
    if not features:
        return table
    return FeatureTable(features, np.column_stack([table.get_column(feature.name) for feature in features]))


def _fit_tree(candidates: CandidateSet, weights: FloatArray, action_names: Sequence[str]) -> Tree:
    """`weights` has a row for each observation of `candidates`, and a column for each of `action_names`."""
    actions = np.flatnonzero(weights.any(axis=0))
    factory = SubtreeFactory(candidates)
    payoffs = weights[:, actions]
    penalty = _MIN_RULE_GAIN
    while True:
        tree = TreeFitter(factory, ComputeBudget(), np.arange(len(weights)), payoffs, penalty).grow()
        if tree.leaf_count <= _MAX_RULE_COUNT:
            return tree.to_tree(lambda label: Leaf(action_names[actions[label]]))
        penalty *= _PENALTY_FACTOR
