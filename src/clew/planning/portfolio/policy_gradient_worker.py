"""The worker that seeks the best controller of each small size, by restarts of natural policy gradient.

Each restart takes the size on which the least has been spent, and ends with policy iteration. A restart spans
several steps: one to choose its starting point, and one for each batch of gradient iterations.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Final, override

import numpy as np

from clew.planning.fsc.policy_evaluator import EvaluatedGraph
from clew.planning.fsc.policy_gradient import NaturalPolicyGradient, estimate_iteration_cost
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.fsc.vectors import Float32Array
from clew.planning.portfolio.archive import ArchiveEntry, ArchiveFront, SolutionArchive
from clew.planning.portfolio.context import SearchContext
from clew.planning.portfolio.initial_graphs import create_blind_graph
from clew.planning.portfolio.workers import SearchWorker


class RestartKind(IntEnum):
    """Where a restart begins. If the archive has no such controller, it begins from random logits."""

    FROM_LARGER = 0  # The next larger archived controller, merged down to the size.
    FROM_RANDOM = 1
    FROM_BEST = 2  # The best archived controller within the size.
    MUTATE_BEST = 3  # That controller with a few random rules, and no gradient iterations.


@dataclass(frozen=True)
class PolicyGradientWorkerConfig:
    # The largest size to optimize. An iteration's cost grows with the square of the size.
    max_node_count: int = 16
    # A run has up to `base_iterations` + state_count iterations. It is shortened to cost `max_run_cost`, but
    # not below `min_iterations`. Longer runs reach better optima, but allow fewer restarts.
    base_iterations: int = 100
    max_run_cost: float = 150_000_000
    min_iterations: int = 30
    # That length is then multiplied by a random factor in this range.
    length_factor_range: tuple[float, float] = (0.3, 1)
    # A mutation's rule count is geometric with this parameter. A lower one makes larger jumps.
    mutation_stop_probability: float = 0.5
    # The limit on policy iteration after each restart. More repairs rounding better, but delays the next.
    final_iterations: int = 4


DEFAULT_GRADIENT_CONFIG: Final = PolicyGradientWorkerConfig()
# Fewer sizes and longer runs, for a search that needs very small controllers.
SMALL_CONTROLLER_GRADIENT_CONFIG: Final = PolicyGradientWorkerConfig(max_node_count=6, min_iterations=240)


class PolicyGradientWorker(SearchWorker):
    def __init__(
        self,
        context: SearchContext,
        archive: SolutionArchive,
        seed: np.random.SeedSequence,
        config: PolicyGradientWorkerConfig,
    ) -> None:
        super().__init__(context, archive, seed)
        self._config = config
        self._cost_by_size = np.zeros(config.max_node_count)  # Indexed by node count - 1.
        self._node_count = 1  # The size of the current restart.
        self._optimizer: NaturalPolicyGradient | None = None  # None between restarts.

    @override
    def initialize(self) -> None:
        create_blind_graph(self.evaluator)  # Gives the archive a first entry.

    @override
    def iterate(self, front: ArchiveFront) -> None:
        spent_before = self.budget.spent
        if self._optimizer is None:
            self._begin_restart(front)
        else:
            self._optimizer.run_batch(self.budget)
            if self._optimizer.is_finished:
                self._finish_restart(self._optimizer.round_policy(), self._optimizer.initial_values)
        self._cost_by_size[self._node_count - 1] += self.budget.spent - spent_before

    def _begin_restart(self, front: ArchiveFront) -> None:
        node_count = self._select_node_count(front)
        self._node_count = node_count
        self.update_value_tolerance(front.best_value if front.entries else 0.0)
        kind = RestartKind(int(self.rng.integers(len(RestartKind))))
        value_scale = self.rng.integers(2)  # Without an origin, values start at either 0 or the MDP's.

        origin = _find_origin(front, kind, node_count)
        if origin is None:
            class_values = (value_scale * self.context.mdp_class_values).astype(np.float32)
            self._start_optimizer(None, class_values[:, None].repeat(node_count, axis=1))
            return
        start = self.local_search.shrink_to_size(self.evaluator.evaluate(origin.graph), node_count)
        if kind is RestartKind.MUTATE_BEST:
            self._finish_restart(self._mutate_rules(start), start.values)
        else:
            self._start_optimizer(start.graph, start.values[:, np.arange(node_count) % start.node_count])

    def _finish_restart(self, graph: PolicyGraph, initial_values: Float32Array) -> None:
        evaluated = self.evaluator.evaluate(graph, initial_values)
        self.local_search.improve_rules(evaluated, self._config.final_iterations)
        self._optimizer = None

    def _select_node_count(self, front: ArchiveFront) -> int:
        """Return the least searched size, up to one more than that of the controller to be selected."""
        selected_node_count = front.find_smallest_within_margin().node_count if front.entries else 1
        return 1 + int(self._cost_by_size[: selected_node_count + 1].argmin())

    def _start_optimizer(self, initial_graph: PolicyGraph | None, initial_values: Float32Array) -> None:
        config = self._config
        model = self.context.model
        affordable_iterations = config.max_run_cost / estimate_iteration_cost(model, self._node_count)
        max_iterations = min(
            config.base_iterations + model.state_count, max(affordable_iterations, config.min_iterations)
        )
        iteration_count = round(max_iterations * self.rng.uniform(*config.length_factor_range))
        self._optimizer = NaturalPolicyGradient(
            model, initial_graph, initial_values, iteration_count, self.rng
        )

    def _mutate_rules(self, evaluated: EvaluatedGraph) -> PolicyGraph:
        """Give random choices to a few rules, sampled by the square root of their occupancy."""
        weights = np.sqrt(evaluated.rule_analysis.rule_occupancy)
        rule_count = self.rng.geometric(self._config.mutation_stop_probability)
        action = evaluated.graph.action.copy()
        next_node = evaluated.graph.next_node.copy()
        for rule in self.rng.choice(weights.size, rule_count, p=weights.ravel() / weights.sum()):
            observation, node = divmod(rule, evaluated.node_count)
            available_actions = np.flatnonzero(self.context.model.action_mask[observation])
            action[observation, node] = self.rng.choice(available_actions)
            next_node[observation, node] = self.rng.integers(evaluated.node_count)
        return PolicyGraph(action, next_node, evaluated.graph.start_node)


def _find_origin(front: ArchiveFront, kind: RestartKind, node_count: int) -> ArchiveEntry | None:
    match kind:
        case RestartKind.FROM_LARGER:
            return front.find_smallest_above_size(node_count)
        case RestartKind.FROM_RANDOM:
            return None
        case RestartKind.FROM_BEST | RestartKind.MUTATE_BEST:
            return front.find_best_within_size(node_count)
