"""Cost-sensitive tree fitting: maximize the total payoff of the labels, minus a penalty for each rule.

`grow` builds a tree greedily from the top and prunes it from the bottom, as CART does (Breiman et al., 1984).
`revise` improves one branch of an existing tree given its subtrees, as in tree alternating optimization
(Carreira-Perpiñán and Tavallali, 2018). In both, an *option* is what may be put on one side of a condition:
a leaf, or a subtree that exists already.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.algorithms.vectors import add_scaled
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.jit.compiler import jit_kernel
from clew.planning import cost_model
from clew.planning.trees.forest import Subtree, SubtreeFactory

_MAX_DEPTH: Final = 60
_TIE_TOLERANCE: Final = 1e-6  # Relative. Payoffs come from values with single precision.


@dataclass(frozen=True)
class FittingConfig:
    # What a condition on several features costs, in rules. Higher gives simpler conditions, but more rules.
    compound_condition_cost: float = 0.1
    # What a reference to another node's subtree costs, in rules. It adds none, but is more to read.
    shared_subtree_cost: float = 0.3
    # `revise` considers the subtrees up to this many levels below a branch. More make each call slower.
    option_depth: int = 2


_CONFIG: Final = FittingConfig()


class Fit(NamedTuple):
    tree: Subtree
    objective: float  # The total payoff, minus the penalties. The best label of each observation pays 0.


class TreeFitter:
    """Fits subtrees to one payoff matrix. Its methods take `rows`, which are indexes in `observations`.

    Args:
        observations: (row_count,). The observations that matter.
        payoffs: (row_count, label_count). The payoff of each label on each of them.
        penalty: The payoff that one more rule must earn.
        shared: Subtrees of other nodes. A tree can use each of their branches once without adding rules.
        free: All the branches of other nodes.
        used: The branches that the rest of the tree uses.
    """

    def __init__(
        self,
        factory: SubtreeFactory,
        budget: ComputeBudget,
        observations: IntArray,
        payoffs: FloatArray,
        penalty: float,
        shared: Sequence[Subtree] = (),
        free: frozenset[Subtree] = frozenset(),
        used: frozenset[Subtree] = frozenset(),
    ) -> None:
        self.all_rows = np.arange(len(observations))
        self._factory = factory
        self._budget = budget
        self._observations = observations
        self._results = factory.candidates.results[observations]
        self._penalty = penalty
        self._condition_costs = _CONFIG.compound_condition_cost * factory.candidates.is_compound
        self._shared = list(shared)
        self._label_count = payoffs.shape[1]
        self._label_regrets = payoffs.max(axis=1, keepdims=True) - payoffs
        self._option_regrets = np.hstack([self._label_regrets, self._gather_regrets(shared, self.all_rows)])
        self._free = free
        self._used = used

    def grow(self) -> Subtree:
        """Return a new tree."""
        return self._grow(self.all_rows, self._used, depth=0).tree

    def _grow(self, rows: IntArray, used: frozenset[Subtree], depth: int) -> Fit:
        regrets = self._option_regrets[rows]
        totals = regrets.sum(axis=0)
        losses = totals + self._penalty * self._list_option_costs(used)
        option = int(losses.argmin())
        unsplit = Fit(self._get_option(option, rows), -float(losses[option]))
        if totals[option] <= self._penalty or depth == _MAX_DEPTH:
            return unsplit

        conditions, true_regrets, false_regrets = self._sum_by_side(rows, regrets)
        if not len(conditions):
            return unsplit
        impurities = _compute_impurity(true_regrets / totals[option]) + _compute_impurity(
            false_regrets / totals[option]
        )
        costs = self._condition_costs[conditions]
        condition = int(conditions[_find_first_minimum(impurities * (1 + 0.1 * costs))])
        is_true = self._results[rows, condition]
        if_true = self._grow(rows[is_true], used, depth + 1)
        if_false = self._grow(rows[~is_true], used.union(if_true.tree.branches), depth + 1)
        split = self._join(condition, if_true, if_false)
        return split if split.objective > unsplit.objective else unsplit

    def revise(
        self, tree: Subtree, rows: IntArray, noise: FloatArray | None = None, force_change: bool = False
    ) -> Fit:
        """Return the best option, or the best condition with an option on each side.

        The options include `tree` and its nearest subtrees. So this can prune it, change its condition, hoist
        a subtree, split a leaf, or put a new rule ahead of it.

        Args:
            noise: (condition_count,). Added to each condition's cost, in rules.
            force_change: Whether to exclude the current condition of `tree`.
        """
        subtrees = _list_upper_branches(tree)
        regrets = np.hstack([self._option_regrets[rows], self._gather_regrets(subtrees, rows)])
        costs = self._penalty * np.append(
            self._list_option_costs(self._used.union(tree.branches)),
            [self._count_own_rules(subtree) for subtree in subtrees],
        )
        losses = regrets.sum(axis=0) + costs
        if force_change:
            losses[self._option_regrets.shape[1] if tree.children else tree.index] = np.inf
        option = int(losses.argmin())
        unsplit = Fit(self._get_option(option, rows, subtrees), -float(losses[option]))
        conditions, true_regrets, false_regrets = self._sum_by_side(rows, regrets)
        if not len(conditions) or tree.depth >= _MAX_DEPTH:
            return unsplit

        true_losses = true_regrets + costs[:, None]
        false_losses = false_regrets + costs[:, None]
        condition_costs = self._condition_costs if noise is None else self._condition_costs + noise
        split_losses = (
            true_losses.min(axis=0) + false_losses.min(axis=0) + self._penalty * condition_costs[conditions]
        )
        if force_change and tree.children:
            split_losses[conditions == tree.index] = np.inf
        best = _find_first_minimum(split_losses)
        if split_losses[best] >= losses[option] * (1 - _TIE_TOLERANCE):
            return unsplit
        condition = int(conditions[best])
        is_true = self._results[rows, condition]
        if_true = self._get_option(int(true_losses[:, best].argmin()), rows[is_true], subtrees)
        if_false = self._get_option(int(false_losses[:, best].argmin()), rows[~is_true], subtrees)
        return Fit(self._factory.create_branch(condition, if_true, if_false), -float(split_losses[best]))

    def revise_all(self, tree: Subtree, rows: IntArray) -> Fit:
        """Apply `revise` to each subtree of `tree`, from the bottom up."""
        if tree.children and len(rows) and tree not in self._free:
            is_true = self._results[rows, tree.index]
            if_true = self.revise_all(tree.children[0], rows[is_true]).tree
            if_false = self.revise_all(tree.children[1], rows[~is_true]).tree
            tree = self._factory.create_branch(tree.index, if_true, if_false)
        return self.revise(tree, rows)

    def _list_option_costs(self, used: frozenset[Subtree]) -> FloatArray:
        """Return the rules that each option adds to a tree that has the branches `used`."""
        shared_costs = [
            _CONFIG.shared_subtree_cost if used.isdisjoint(subtree.branches) else subtree.leaf_count
            for subtree in self._shared
        ]
        return np.append(np.ones(self._label_count), shared_costs)

    def _count_own_rules(self, subtree: Subtree) -> float:
        if subtree in self._free:
            return _CONFIG.shared_subtree_cost
        return sum(map(self._count_own_rules, subtree.children)) or 1

    def _get_option(self, option: int, rows: IntArray, own_subtrees: Sequence[Subtree] = ()) -> Subtree:
        """Return the tree of `option`, or a leaf if that tree would give all `rows` one label."""
        if option < self._label_count:
            return self._factory.create_leaf(option)
        subtree = [*self._shared, *own_subtrees][option - self._label_count]
        labels = subtree.labels[self._observations[rows]]
        is_constant = len(labels) and labels.min() == labels.max()
        return self._factory.create_leaf(int(labels[0])) if is_constant else subtree

    def _gather_regrets(self, subtrees: Sequence[Subtree], rows: IntArray) -> FloatArray:
        """Return the regret of each of `subtrees` on each of `rows`, of shape (len(rows), len(subtrees))."""
        observations = self._observations[rows]
        labels = np.array([subtree.labels[observations] for subtree in subtrees], int)
        return np.asarray(self._label_regrets[rows[:, None], labels.reshape(len(subtrees), len(rows)).T])

    def _sum_by_side(self, rows: IntArray, regrets: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
        """Return the conditions that split `rows`, and the total regrets where they are true and are false.

        The totals have shape (option_count, len(conditions)).
        """
        condition_count = self._results.shape[1]
        true_totals = np.zeros((condition_count, regrets.shape[1]))
        true_counts = np.zeros(condition_count, np.int64)
        _sum_where_true(self._results, rows, np.ascontiguousarray(regrets), true_totals, true_counts)
        conditions = np.flatnonzero((true_counts > 0) & (true_counts < len(rows)))
        self._budget.charge(cost_model.estimate_tree_split(len(rows), condition_count, regrets.shape[1]))
        true_totals = true_totals[conditions]
        return conditions, true_totals.T, (regrets.sum(axis=0) - true_totals).clip(0).T

    def _join(self, condition: int, if_true: Fit, if_false: Fit) -> Fit:
        objective = if_true.objective + if_false.objective - self._penalty * self._condition_costs[condition]
        return Fit(self._factory.create_branch(condition, if_true.tree, if_false.tree), objective)


def fit_exactly(
    factory: SubtreeFactory, budget: ComputeBudget, observations: IntArray, is_correct: BoolArray
) -> Subtree | None:
    """Return a tree that gives each of `observations` a correct label, or None if it would be too deep.

    `is_correct` has shape (len(observations), label_count).
    """
    labels = np.flatnonzero(is_correct.any(axis=0))
    if not len(labels):
        return factory.create_leaf(0)
    penalty = 0.5 / len(observations)  # All rules together cost less than one wrong label.
    fitter = TreeFitter(factory, budget, observations, is_correct[:, labels].astype(float), penalty)
    tree = factory.map_labels(fitter.grow(), labels.tolist())
    return tree if is_correct[fitter.all_rows, tree.labels[observations]].all() else None


@jit_kernel
def _sum_where_true(
    results: BoolArray, rows: IntArray, regrets: FloatArray, totals: FloatArray, counts: IntArray
) -> None:
    """For each condition, add to `totals` and `counts` those of `rows` on which it is true."""
    for index in range(len(rows)):
        row_results = results[rows[index]]
        for condition in range(len(row_results)):
            if row_results[condition]:
                counts[condition] += 1
                add_scaled(totals[condition], 1.0, regrets[index])


def _compute_impurity(regrets: FloatArray) -> FloatArray:
    """Return a smooth minimum over the options. Unlike the minimum, it rewards a split that only nears one.

    With two labels and equal costs, it is the Gini impurity.
    """
    return np.asarray(1 / (1 / (regrets + _TIE_TOLERANCE)).sum(axis=0))


def _find_first_minimum(losses: FloatArray) -> int:
    """Return the first index within rounding error of the minimum, since simpler conditions come first."""
    minimum = losses.min()
    return int((losses <= minimum + _TIE_TOLERANCE * abs(minimum)).argmax())


def _list_upper_branches(tree: Subtree) -> list[Subtree]:
    branches = level = [tree] if tree.children else []
    for _ in range(_CONFIG.option_depth):
        level = [child for branch in level for child in branch.children if child.children]
        branches = branches + level
    return branches
