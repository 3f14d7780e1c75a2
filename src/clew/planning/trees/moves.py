"""The moves of the local search. Each proposes a changed forest, by the first-order payoffs of its rules.

No proposal has a dead branch. A shared subtree therefore appears only where all its tests mean something.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.array_types import FloatArray, IntArray
from clew.planning.trees.evaluator import EvaluatedForest, RulePayoffs
from clew.planning.trees.fitting import TreeFitter
from clew.planning.trees.forest import Forest, Subtree, SubtreeFactory
from clew.planning.trees.labels import LabelCodec


@dataclass(frozen=True)
class MoveConfig:
    # The probabilities of the moves that change a whole subtree. They go farther, but fail more often.
    regrow_probability: float = 0.1
    revise_all_probability: float = 0.1
    # The probability that a change to a shared subtree applies to every node, and not to a copy for one.
    shared_edit_probability: float = 0.8
    # The probability of choosing where to edit by the gain that is available there, and not uniformly.
    greedy_site_probability: float = 0.4
    # The probability that `revise` must change the branch, even for the worse.
    force_probability: float = 0.3
    # The scale of the random cost of each condition, in rules. Higher explores more, with worse proposals.
    condition_noise: float = 0.3
    # The limit on other nodes' subtrees that a move considers. More find more sharing, but are slower.
    max_shared_options: int = 24
    # With more observations than this, a fit uses a sample of them. More are accurate, but slower.
    max_fitted_observations: int = 3000


_CONFIG: Final = MoveConfig()


class _Site(NamedTuple):
    """A subtree to edit: the one at `path` below each occurrence of `anchor` in the trees of `nodes`."""

    nodes: Sequence[int]
    anchor: Subtree
    path: Sequence[int]


@dataclass(frozen=True)
class MoveGenerator:
    factory: SubtreeFactory
    codec: LabelCodec
    budget: ComputeBudget
    rng: np.random.Generator

    def fit_forest(self, teacher: RulePayoffs, penalty: float, deviation_cost: float) -> Forest:
        """Grow a tree for each node of `teacher`. A later node may use the subtrees of earlier ones.

        Args:
            penalty: The value that one more rule must earn.
            deviation_cost: The cost of each decision that differs from the teacher's. Changes that each cost
                nothing can together form an endless loop, which first-order payoffs do not show.
        """
        forest: list[Subtree] = []
        for node in range(teacher.evaluated.node_count):
            payoffs = teacher.get_payoffs(node) - deviation_cost * teacher.compute_deviations(node)
            fitter = self._create_fitter(payoffs, penalty, forest)
            forest.append(self.factory.remove_dead_branches(fitter.grow()))
        return tuple(forest)

    def propose(self, current: EvaluatedForest, penalty: float, is_greedy: bool = False) -> Forest:
        """Return the forest after one random move.

        Args:
            penalty: The value that one more rule must earn.
            is_greedy: Whether to edit where much can be gained, and never for the worse.
        """
        forest = current.forest
        site = self._sample_site(current, is_greedy or self.rng.random() < _CONFIG.greedy_site_probability)
        subtree = site.anchor
        is_on_path = np.ones(len(subtree.labels), bool)
        for side in site.path:
            is_on_path &= subtree.is_true != side
            subtree = subtree.children[side]
        payoffs = sum(
            current.payoffs.get_payoffs(node)
            * (is_on_path & forest[node].find_observations(site.anchor))[:, None]
            for node in site.nodes
        )
        other_trees = [tree for node, tree in enumerate(forest) if node not in site.nodes]
        used = frozenset(forest[site.nodes[0]].branches).difference(subtree.branches)
        fitter = self._create_fitter(np.asarray(payoffs), penalty, other_trees, used)

        draw = self.rng.random()
        if draw < _CONFIG.regrow_probability:
            replacement = fitter.grow()
        elif draw < _CONFIG.regrow_probability + _CONFIG.revise_all_probability:
            replacement = fitter.revise_all(subtree, fitter.all_rows).tree
        else:
            noise = self.rng.exponential(_CONFIG.condition_noise, len(self.factory.candidates.conditions))
            noise -= _CONFIG.condition_noise
            force_change = not is_greedy and self.rng.random() < _CONFIG.force_probability
            replacement = fitter.revise(subtree, fitter.all_rows, noise, force_change).tree
        new_anchor = self.factory.replace_at_path(site.anchor, site.path, replacement)
        return tuple(
            self.factory.remove_dead_branches(self.factory.replace_branch(tree, site.anchor, new_anchor))
            if node in site.nodes
            else tree
            for node, tree in enumerate(forest)
        )

    def revise_tree(self, current: EvaluatedForest, node: int, penalty: float) -> Forest:
        """Return the forest after revising each branch that only `node` uses."""
        trees = list(current.forest)
        fitter = self._create_fitter(
            current.payoffs.get_payoffs(node), penalty, trees[:node] + trees[node + 1 :]
        )
        trees[node] = self.factory.remove_dead_branches(fitter.revise_all(trees[node], fitter.all_rows).tree)
        return tuple(trees)

    def copy_node(self, forest: Forest) -> Forest:
        """Make a random rule go to a new copy of its next node. Later moves can make the two differ."""
        node = int(self.rng.integers(len(forest)))
        path = _trace_path(forest[node], int(self.rng.integers(len(forest[node].labels))))
        leaf = forest[node]
        for side in path:
            leaf = leaf.children[side]
        target, action = divmod(leaf.index, len(self.codec.actions))
        new_leaf = self.factory.create_leaf(action + len(self.codec.actions) * (len(forest) + 1))
        trees = [*forest, forest[target - 1 if target else node]]
        trees[node] = self.factory.replace_at_path(forest[node], path, new_leaf)
        return tuple(trees)

    def merge_nodes(self, forest: Forest) -> Forest:
        """Send the rules that go to one random node to another instead. The first is then unreachable."""
        removed = self.rng.integers(1, len(forest))
        new_nodes = np.arange(len(forest))
        new_nodes[removed] = self.rng.choice(np.delete(new_nodes, removed))
        new_labels = self.codec.map_targets(new_nodes)
        return tuple(self.factory.map_labels(tree, new_labels) for tree in forest)

    def _sample_site(self, current: EvaluatedForest, is_greedy: bool) -> _Site:
        forest = current.forest
        slot_counts = np.array([2 * tree.leaf_count - 1 for tree in forest])
        if is_greedy and (gains := current.payoffs.evaluated.rule_analysis.gain.clip(0)).any():
            row, node = divmod(self._sample_index(gains.ravel()), len(forest))
            path = _trace_path(forest[node], int(current.payoffs.context.original_observations[row]))
            path = path[: self.rng.integers(len(path) + 1)]
        else:
            node = self._sample_index(np.sqrt(slot_counts))
            path = _find_slot(forest[node], int(self.rng.integers(slot_counts[node])))

        ancestors = [forest[node]]
        for side in path:
            ancestors.append(ancestors[-1].children[side])
        depth = len(path) if ancestors[-1].children else len(path) - 1  # Only branches are shared.
        if depth < 0 or self.rng.random() >= _CONFIG.shared_edit_probability:
            return _Site([node], forest[node], path)
        nodes = [node for node, tree in enumerate(forest) if ancestors[depth] in tree.branches]
        return _Site(nodes, ancestors[depth], path[depth:])

    def _create_fitter(
        self,
        payoffs: FloatArray,
        penalty: float,
        other_trees: Sequence[Subtree],
        used: frozenset[Subtree] = frozenset(),
    ) -> TreeFitter:
        shared = list(dict.fromkeys(branch for tree in other_trees for branch in tree.branches))
        free = frozenset(shared)
        if len(shared) > _CONFIG.max_shared_options:
            sizes = np.array([branch.leaf_count for branch in shared], float)
            indexes = self.rng.choice(len(shared), _CONFIG.max_shared_options, False, sizes / sizes.sum())
            shared = [shared[index] for index in indexes]
        observations, payoffs = self._sample_observations(payoffs)
        return TreeFitter(self.factory, self.budget, observations, payoffs, penalty, shared, free, used)

    def _sample_observations(self, payoffs: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the observations that matter, or an importance sample, with their weighted payoffs."""
        observations = np.flatnonzero(payoffs.any(axis=1))
        payoffs = payoffs[observations]
        if len(observations) <= _CONFIG.max_fitted_observations:
            return observations, payoffs
        stakes = np.abs(payoffs).sum(axis=1)
        probabilities = np.minimum(_CONFIG.max_fitted_observations * stakes / stakes.sum(), 1)
        is_kept = self.rng.random(len(observations)) < probabilities
        return observations[is_kept], payoffs[is_kept] / probabilities[is_kept, None]

    def _sample_index(self, weights: FloatArray) -> int:
        cumulative = weights.cumsum()
        return int(cumulative.searchsorted(self.rng.random() * cumulative[-1]))


def _trace_path(tree: Subtree, observation: int) -> list[int]:
    """Return the path to the leaf that `observation` reaches."""
    path = []
    while tree.children:
        path.append(0 if tree.is_true[observation] else 1)
        tree = tree.children[path[-1]]
    return path


def _find_slot(tree: Subtree, index: int) -> list[int]:
    """Return the path to the subtree that has `index` in a preorder traversal."""
    path = []
    while index:
        true_size = 2 * tree.children[0].leaf_count - 1
        side = int(index > true_size)
        index -= 1 + side * true_size
        path.append(side)
        tree = tree.children[side]
    return path
