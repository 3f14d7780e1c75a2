"""Turn the results of a search for tables into a controller of decision trees.

It starts with two forests that need no search: one rule, and an exact imitation of the selected table. So
there is a result within any limit on rules, and with no limit the result stays within the margin.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.compute_budget import BudgetExhaustedError, ComputeBudget
from clew.core.controller import Controller
from clew.core.features import FeatureTable
from clew.core.rule_table import RuleTable
from clew.core.spaces import Spaces
from clew.core.tree import AvailabilityTree, Branch, Tree, list_subtrees
from clew.errors import InputError
from clew.evaluation.exact import evaluate_exactly
from clew.evaluation.score import Score
from clew.planning.action_mapping import ActionMapping
from clew.planning.anytime import CancellationToken
from clew.planning.pareto import ParetoFront
from clew.planning.trees.candidates import CandidateSet
from clew.planning.trees.fitting import fit_exactly
from clew.planning.trees.forest import Forest, SubtreeFactory
from clew.planning.trees.front import TreeFront
from clew.planning.trees.labels import LabelCodec
from clew.planning.trees.search import TreeSearch
from clew.planning.trees.simplification import simplify_forest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TreePlannerConfig:
    # The cost that an exact imitation may take. Higher gives trees, and not tables, to larger controllers.
    max_imitation_cost: float = 4e9
    # One descent takes at most this fraction of the cost. Higher suits large forests, but explores less.
    descent_cost_fraction: float = 0.07
    # The search ends after this many descents in a row that do not change the selection: with a limit on
    # rules, and with none. More find better trees, but delay the result on small problems.
    max_stalled_descents_with_limit: int = 40
    max_stalled_descents: int = 8
    # This fraction of the cost goes to forests of 4, 8, 16... rules, which show what simplicity costs.
    # Higher makes their values more accurate, but leaves less for the selection.
    small_sizes_fraction: float = 0.35
    max_small_size: int = 64
    # The teachers include this many of the tables within the margin. More add larger, costlier starts.
    max_teachers_within_margin: int = 3


_CONFIG: Final = TreePlannerConfig()


class PlannedTrees(NamedTuple):
    controller: Controller  # It has no metadata.
    table: RuleTable  # Its expansion, with the world's actions.
    score: Score
    value_by_rule_count: dict[int, float]


class TreePlanner:
    """Like a `ParetoFront`, it gives its current result to another thread at any time.

    Args:
        table_front: The results for `mapping.compact_problem`.
        spaces: The spaces of the original problem.
        features: The features of its observations.
        evaluate: Scores a table of the compact problem. Default: exact evaluation.
        initial_trees: The nodes of the user's controller, which become a start for the search.
    """

    def __init__(
        self,
        table_front: ParetoFront,
        mapping: ActionMapping,
        spaces: Spaces,
        features: FeatureTable,
        max_rule_count: int | None = None,
        evaluate: Callable[[RuleTable], Score] | None = None,
        initial_trees: Sequence[Tree] = (),
    ) -> None:
        self._table_front = table_front
        self._mapping = mapping
        self._spaces = spaces
        self._features = features
        conditions = [tree.condition for tree in list_subtrees(initial_trees) if isinstance(tree, Branch)]
        self._factory = SubtreeFactory(CandidateSet.from_features(features, conditions))
        self._codec = LabelCodec(spaces.actions, mapping.list_effective_actions())
        evaluate = evaluate or (lambda table: evaluate_exactly(table, table_front.problem)[0])
        self._front = TreeFront(table_front, self._codec, max_rule_count, evaluate)
        self._availability: AvailabilityTree | None = None
        self._is_representable = self._fit_availability()
        if max_rule_count and not self._is_representable:
            raise InputError(
                "--max-rules needs a tree for the available actions, but they are too irregular."
            )
        if initial_trees:
            self._front.evaluate_and_add(
                tuple(self._factory.convert_tree(tree, self._codec.encode_leaf) for tree in initial_trees)
            )

    def add_imitation(self, table: RuleTable) -> None:
        """Add a forest that acts exactly as `table` does, unless that is too costly to find."""
        with suppress(BudgetExhaustedError):
            forest = self._fit_imitation(self._table_front.fill_missing_rules(table))
            if forest is not None:
                self._front.evaluate_and_add(forest)

    def add_single_rules(self) -> None:
        for action in range(len(self._spaces.actions)):
            self._front.evaluate_and_add((self._factory.create_leaf(action),))

    def run(
        self, cost: float, rng: np.random.Generator, token: CancellationToken, run_until_stopped: bool = False
    ) -> None:
        """Search for about `cost` units or, with `run_until_stopped`, until `token` says to stop."""
        front = self._front
        if not self._is_representable:
            return
        budget = ComputeBudget(np.inf if run_until_stopped else cost, token.stop_requested.is_set)
        budget.on_charge = lambda: token.report_progress(budget.spent / cost)
        max_stalled_count = (
            _CONFIG.max_stalled_descents_with_limit if front.max_rule_count else _CONFIG.max_stalled_descents
        )
        with suppress(BudgetExhaustedError):
            search = TreeSearch(front, self._select_teachers(), self._factory, budget, rng)
            search.fit_size_range()
            self._search_small_sizes(search, _CONFIG.small_sizes_fraction * cost)
            stalled_count = 0
            while stalled_count < max_stalled_count:
                selected = front.selected
                search.run_descent(front.max_rule_count, _CONFIG.descent_cost_fraction * cost)
                stalled_count = stalled_count + 1 if front.selected is selected else 0
        logger.info("Tree search finished: value by rule count %s", front.list_values())

    def select_trees(self, ignore_margin: bool = False) -> PlannedTrees | None:
        """Return the selected forest, or None if none is within the margin of the best table.

        With `ignore_margin`, return the best forest instead, if there is one.
        """
        entries = self._front.entries
        selected = entries[-1] if ignore_margin and entries else self._front.selected
        if selected is None or not self._is_representable:
            return None
        _, reachable_rules = evaluate_exactly(
            self._codec.to_table(selected.forest), self._table_front.problem
        )
        forest = simplify_forest(
            selected.forest, reachable_rules, self._spaces.action_mask, self._factory, self._codec
        )
        trees = [tree.to_tree(self._codec.to_leaf) for tree in forest]
        controller = Controller(trees, features=self._features.features, availability=self._availability)
        table = self._mapping.to_original(self._codec.to_table(forest))
        value_by_rule_count = {
            rule_count: value
            for rule_count, value in self._front.list_values().items()
            if not controller.rule_count <= rule_count <= selected.rule_count
        }
        value_by_rule_count[controller.rule_count] = selected.score.value
        return PlannedTrees(controller, table, selected.score, dict(sorted(value_by_rule_count.items())))

    def _search_small_sizes(self, search: TreeSearch, cost: float) -> None:
        """Run two descents for each power of two that is well below the rule count of the selection."""
        front = self._front
        selected = front.selected
        max_size = min(
            _CONFIG.max_small_size, selected.rule_count // 2 if selected else _CONFIG.max_small_size
        )
        sizes = [2**exponent for exponent in range(2, max_size.bit_length()) for _ in range(2)]
        for size in sizes:
            search.run_descent(size, cost / len(sizes))

    def _select_teachers(self) -> Sequence[RuleTable]:
        """Return the nondominated tables, up to the first few within the margin or the limit on rules."""
        front = self._table_front
        min_value = front.get_min_selectable_value()
        entries = [entry for entry in front.find_pareto_optimal() if front.is_within_size_limit(entry.table)]
        end = sum(entry.score.value < min_value for entry in entries) + _CONFIG.max_teachers_within_margin
        tables = [entry.table for entry in entries[:end]]
        if max_rule_count := self._front.max_rule_count:
            tables = [table for table in tables if table.node_count <= max(max_rule_count // 2, 2)]
        return [front.fill_missing_rules(table) for table in tables or [front.select_controller()]]

    def _fit_imitation(self, table: RuleTable) -> Forest | None:
        _, reachable_rules = evaluate_exactly(table, self._table_front.problem)
        budget = ComputeBudget(_CONFIG.max_imitation_cost)
        choices = table.action * table.node_count + table.target
        forest = []
        for node in range(table.node_count):
            observations = np.flatnonzero(reachable_rules[node])
            is_correct = (
                self._codec.list_choices(node, table.node_count, observations)
                == choices[node, observations, None]
            )
            tree = fit_exactly(self._factory, budget, observations, is_correct)
            if tree is None:
                return None
            forest.append(tree)
        return tuple(forest)

    def _fit_availability(self) -> bool:
        """Fit a tree for the actions that the world enables, and return whether that succeeded."""
        if self._spaces.available is None or self._spaces.available.all():
            return True
        masks, mask_indexes = np.unique(self._spaces.available, axis=0, return_inverse=True)
        is_correct = mask_indexes.reshape(-1, 1) == np.arange(len(masks))
        tree = fit_exactly(self._factory, ComputeBudget(), np.arange(len(is_correct)), is_correct)
        if tree is not None:
            actions = self._spaces.actions
            self._availability = tree.to_tree(
                lambda label: tuple(actions[index] for index in np.flatnonzero(masks[label]))
            )
        return tree is not None
