"""The base class of the workers that grow a controller by point-based trials."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.planning import cost_model
from clew.planning.fsc.policy_evaluator import EvaluatedGraph
from clew.planning.point_based.alpha_vector_bound import AlphaVectorBound
from clew.planning.point_based.beliefs import BeliefStack, BeliefUpdater
from clew.planning.point_based.trials import TrialState
from clew.planning.portfolio.archive import ArchiveEntry, ArchiveFront, SolutionArchive
from clew.planning.portfolio.context import SearchContext
from clew.planning.portfolio.workers import SearchWorker

# Limits on memory.
_MAX_NEW_ALPHA_ENTRIES: Final = 30_000_000  # States times new nodes.
_MAX_PATH_ENTRIES: Final = 2_000_000  # The total support size of the beliefs on one trial's path.


@dataclass(frozen=True)
class PointBasedWorkerConfig:
    """All fields are multiples of the value tolerance."""

    # The default size penalty, with which doubling the node count must gain 0.14% of the value.
    size_penalty: float = 20
    # A worker switches to an archived controller that is this much better. Switching less keeps diversity.
    min_adoption_gain: float = 5
    # A backup must gain this much to add a node. A lower limit fills the lower bound with smaller gains.
    min_backup_gain: float = 0.1


_CONFIG: Final = PointBasedWorkerConfig()


class PointBasedWorker(SearchWorker):
    current: EvaluatedGraph  # The controller that the next trials start from. `initialize` must set it.

    def __init__(
        self, context: SearchContext, archive: SolutionArchive, seed: np.random.SeedSequence
    ) -> None:
        super().__init__(context, archive, seed)
        self.relative_size_penalty = _CONFIG.size_penalty  # In value tolerances.
        self._updater = BeliefUpdater.create(context.model)
        self._path = BeliefStack.create(context.trial_depth, _MAX_PATH_ENTRIES)

    def update_size_penalty(self) -> None:
        self.local_search.size_penalty = self.relative_size_penalty * self.evaluator.value_tolerance

    def sync_with_archive(self, front: ArchiveFront) -> None:
        """Rescale the penalty and tolerance, and adopt the best entry of `front` if it is clearly better."""
        self.update_size_penalty()
        self.update_value_tolerance(self.current.start_value)
        if not front.entries:
            return

        def get_penalized_value(entry: ArchiveEntry) -> float:
            return entry.start_value - self.local_search.size_penalty * math.log(entry.node_count)

        best = max(front.entries, key=get_penalized_value)
        min_gain = _CONFIG.min_adoption_gain * self.evaluator.value_tolerance
        if get_penalized_value(best) >= self.local_search.get_penalized_value(self.current) + min_gain:
            self.current = self.evaluator.evaluate(best.graph)

    def create_trial_state(self, max_new_nodes: int) -> TrialState:
        """Build a lower bound from `current`, with capacity for up to `max_new_nodes` and zero cost."""
        lower_bound = AlphaVectorBound.from_graph(
            self.current,
            max_new_nodes=min(max_new_nodes, _MAX_NEW_ALPHA_ENTRIES // self.context.model.state_count),
            min_gain=_CONFIG.min_backup_gain * self.evaluator.value_tolerance,
        )
        self.budget.charge(cost_model.estimate_alpha_vector_setup(lower_bound.alpha_vectors.size))
        self._updater.counters.cost = 0
        return TrialState(lower_bound, self._updater, self._path)
