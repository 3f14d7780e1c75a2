"""The worker that maximizes value, by policy iteration with point-based growth (after Hansen, 1998).

Each iteration adds nodes to the controller by FSVI backups, improves all its rules by policy iteration, and
merges the nodes that are not worth the size penalty.
"""

from dataclasses import dataclass
from typing import Final, override

import numpy as np

from clew.planning import cost_model
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.fsc.vectors import Float32Array
from clew.planning.point_based.fsvi import run_fsvi_trials
from clew.planning.point_based.trials import add_start_node
from clew.planning.portfolio.archive import ArchiveFront, SolutionArchive
from clew.planning.portfolio.context import SearchContext
from clew.planning.portfolio.initial_graphs import create_blind_graph
from clew.planning.portfolio.point_based_worker import PointBasedWorker


@dataclass(frozen=True)
class FsviWorkerConfig:
    # Trials may double the node count, or add this many nodes. More gain more, but take longer to merge.
    min_new_nodes: int = 16
    # Trials also stop at the cost of `trial_sweep_count` sweeps plus `base_trial_cost`. This balances them
    # against policy iteration when few backups succeed.
    trial_sweep_count: int = 300
    base_trial_cost: float = 1e6
    # The probability that an iteration's trials ignore the controller's policy. Those find new routes, but
    # rarely refine the current one.
    heuristic_only_probability: float = 0.1
    # An iteration may lose this many value tolerances and still be accepted, which helps to cross plateaus.
    max_accepted_loss: float = 2
    # The limit on policy iteration for a controller that the user gave. More delays the first trials.
    initial_iterations: int = 4


_CONFIG: Final = FsviWorkerConfig()


class FsviWorker(PointBasedWorker):
    """Starts from `initial_graph`, or by default from the best blind policy."""

    def __init__(
        self,
        context: SearchContext,
        archive: SolutionArchive,
        seed: np.random.SeedSequence,
        initial_graph: PolicyGraph | None = None,
    ) -> None:
        super().__init__(context, archive, seed)
        self._initial_graph = initial_graph

    @override
    def initialize(self) -> None:
        self.update_size_penalty()
        if self._initial_graph is None:
            self.current = create_blind_graph(self.evaluator)
            self._grow_and_compress(heuristic_only=True)
        else:
            initial = self.evaluator.evaluate(self._initial_graph)
            self.current = self.local_search.improve_rules(initial, _CONFIG.initial_iterations)

    @override
    def iterate(self, front: ArchiveFront) -> None:
        self.sync_with_archive(front)
        self._grow_and_compress(heuristic_only=self.rng.random() < _CONFIG.heuristic_only_probability)

    def _grow_and_compress(self, heuristic_only: bool) -> None:
        search = self.local_search
        grown_graph, values = self._grow_graph(heuristic_only)
        candidate = search.compress_grown_graph(grown_graph, values, parent=self.current)
        max_loss = _CONFIG.max_accepted_loss * self.evaluator.value_tolerance
        if search.get_penalized_value(candidate) > search.get_penalized_value(self.current) - max_loss:
            self.current = candidate

    def _grow_graph(self, heuristic_only: bool) -> tuple[PolicyGraph, Float32Array]:
        """Return `current` with the nodes that FSVI trials add, and the values of the result."""
        node_count = self.current.node_count
        new_node_count = max(node_count, _CONFIG.min_new_nodes)
        sweep_cost = self.evaluator.estimate_sweep_cost(node_count)
        # The last trial may exceed the limit on nodes by its depth.
        trials = self.create_trial_state(max_new_nodes=new_node_count + self.context.trial_depth)
        run_fsvi_trials(
            trials,
            self.context.mdp_q_values,
            self.kernel_rng,
            max_depth=self.context.trial_depth,
            max_node_count=node_count + new_node_count,
            max_cost=_CONFIG.trial_sweep_count * sweep_cost + _CONFIG.base_trial_cost,
            heuristic_only=heuristic_only,
        )
        self.budget.charge(cost_model.estimate_fsvi_batch(trials.get_cost()))
        add_start_node(trials)
        return trials.lower_bound.extract_graph()
