"""The worker that bounds the optimal value from above.

It computes the fast informed bound, and tightens it by HSVI trials on a sawtooth bound. The upper bound
persists across iterations, while the lower bound is rebuilt from the best controller for each one. HSVI's
lower bound is also a controller, which can contain detours for information that FSVI never takes.
"""

import math
from dataclasses import dataclass
from typing import Final, override

import numpy as np

from clew.planning import cost_model
from clew.planning.point_based.fast_informed_bound import (
    compute_fast_informed_bound,
    compute_finite_horizon_informed_bound,
)
from clew.planning.point_based.hsvi import get_hsvi_cost, run_hsvi_trials
from clew.planning.point_based.sawtooth_bound import SawtoothBound
from clew.planning.point_based.trials import TrialState, add_start_node
from clew.planning.portfolio.archive import ArchiveFront, SolutionArchive
from clew.planning.portfolio.context import SearchContext, compute_mdp_q_values
from clew.planning.portfolio.initial_graphs import create_blind_graph
from clew.planning.portfolio.point_based_worker import PointBasedWorker
from clew.planning.portfolio.scheduler import ResultQueue


@dataclass(frozen=True)
class HsviWorkerConfig:
    # An iteration may add `base_new_nodes` plus one node for each sawtooth point, up to `max_new_nodes`.
    # More nodes raise the lower bound further, but slow each lookup.
    base_new_nodes: int = 64
    max_new_nodes: int = 1000
    # An iteration's trials cost `base_trial_cost` plus this fraction of the worker's total so far. Longer
    # iterations rebuild the lower bound less often, but adopt better controllers later.
    base_trial_cost: float = 2e6
    trial_cost_fraction: float = 0.125
    # The cost of one kernel call. Smaller batches can be cancelled sooner, but have more overhead.
    max_batch_cost: float = 2e7
    # The gap, in value tolerances, at which trials stop. A lower one spends more on a nearly closed gap.
    gap_tolerance: float = 0.1
    # The range of log10 of the occupancy below which a rule may be overwritten when nodes are merged. It is
    # lower than for FSVI, which preserves rare detours but leaves more nodes.
    log_merge_threshold_range: tuple[float, float] = (-6, -3)
    # Pruning runs when the point count has grown by this factor. It costs one lookup for each point.
    pruning_growth_factor: float = 1.5


_CONFIG: Final = HsviWorkerConfig()


class HsviWorker(PointBasedWorker):
    _sawtooth: SawtoothBound  # Set by `initialize`.

    def __init__(
        self, context: SearchContext, archive: SolutionArchive, seed: np.random.SeedSequence
    ) -> None:
        super().__init__(context, archive, seed)
        self.upper_bounds = ResultQueue[float]()  # Each bounds the optimal value of the true problem.
        self._point_count_after_pruning = 0

    @override
    def initialize(self) -> None:
        model = self.context.model
        informed_q, start_bound = compute_fast_informed_bound(
            model, model.discount, self.context.mdp_q_values, self.budget
        )
        self._report_surrogate_bound(start_bound)
        if self.context.surrogate.bound_offset is None and self.context.surrogate.has_same_model:
            self.upper_bounds.push(self._compute_true_informed_bound(), self.budget)
        self._sawtooth = SawtoothBound.create(model, informed_q, corner_values=informed_q.max(axis=1))
        self.current = create_blind_graph(self.evaluator)

    @override
    def iterate(self, front: ArchiveFront) -> None:
        self.sync_with_archive(front)
        max_new_nodes = min(_CONFIG.base_new_nodes + self._sawtooth.points.get_size(), _CONFIG.max_new_nodes)
        trials = self.create_trial_state(max_new_nodes)
        self._run_trials(trials)
        self._update_controller(trials)
        self._prune_upper_bound()

    def _run_trials(self, trials: TrialState) -> None:
        sawtooth = self._sawtooth
        sawtooth.scalars.cost = 0
        total_cost = _CONFIG.base_trial_cost + _CONFIG.trial_cost_fraction * self.budget.spent
        batch_count = math.ceil(total_cost / _CONFIG.max_batch_cost)
        for max_cost in np.linspace(0, total_cost, batch_count + 1)[1:]:
            cost_before = get_hsvi_cost(trials, sawtooth)
            start_bound = run_hsvi_trials(
                trials,
                sawtooth,
                gap_tolerance=_CONFIG.gap_tolerance * self.evaluator.value_tolerance,
                max_cost=max_cost,
            )
            self._report_surrogate_bound(start_bound)
            self.budget.charge(cost_model.estimate_hsvi_batch(get_hsvi_cost(trials, sawtooth) - cost_before))

    def _update_controller(self, trials: TrialState) -> None:
        """Replace `current` by the lower bound's controller, if that is better once it is compressed."""
        if add_start_node(trials) > self.current.start_value + self.evaluator.value_tolerance:
            search = self.local_search
            graph, values = trials.lower_bound.extract_graph()
            threshold = 10 ** self.rng.uniform(*_CONFIG.log_merge_threshold_range)
            merged = search.merge_compatible_nodes(graph, values, self.current.node_count, threshold)
            self.current = max(self.current, search.shrink_graph(merged), key=search.get_penalized_value)

    def _prune_upper_bound(self) -> None:
        max_point_count = _CONFIG.pruning_growth_factor * self._point_count_after_pruning
        if self._sawtooth.points.get_size() > max_point_count or self._sawtooth.has_pending_corners:
            self._sawtooth = self._sawtooth.prune()
            self._point_count_after_pruning = self._sawtooth.points.get_size()
            self.budget.charge(cost_model.estimate_sawtooth_pruning(self._sawtooth.scalars.cost))

    def _report_surrogate_bound(self, surrogate_bound: float) -> None:
        """Queue the bound on the true problem that `surrogate_bound` implies, if it implies one."""
        offset = self.context.surrogate.bound_offset
        if offset is not None:
            self.upper_bounds.push(surrogate_bound + offset, self.budget)

    def _compute_true_informed_bound(self) -> float:
        """Return the fast informed bound under the true objective. The surrogate must have the same model."""
        context = self.context
        objective = context.problem.objective
        if objective.step_limit is not None:
            return compute_finite_horizon_informed_bound(
                context.model, objective.discount, objective.step_limit, self.budget
            )
        initial_q = compute_mdp_q_values(context.problem)[context.original_states]
        return compute_fast_informed_bound(context.model, objective.discount, initial_q, self.budget)[1]
