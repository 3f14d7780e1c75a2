"""The worker that seeks the smallest controller whose value is within the selection margin of the best.

It iterates like `FsviWorker`, but adapts the size penalty: the penalty rises while the controller is within
the margin, and falls while it is not. It starts from controllers that are built from the MDP's solution.
"""

from dataclasses import dataclass
from typing import Final, override

import numpy as np

from clew.planning.portfolio.archive import ArchiveFront
from clew.planning.portfolio.fsvi_worker import FsviWorker
from clew.planning.portfolio.initial_graphs import create_most_likely_state_graphs, create_nominal_path_graph


@dataclass(frozen=True)
class CompressionWorkerConfig:
    # Size penalties, in value tolerances. A higher penalty gives up more value to remove a node.
    initial_size_penalty: float = 40
    min_size_penalty: float = 20
    max_size_penalty: float = 1000
    # The penalty's factors inside and outside the margin. Nearer to 1, it adapts slower but oscillates less.
    penalty_increase: float = 1.4
    penalty_decrease: float = 0.7
    # The limit on policy iteration for each initial controller. More compares them better, but starts later.
    initial_iterations: int = 8


_CONFIG: Final = CompressionWorkerConfig()


class CompressionWorker(FsviWorker):
    _has_iterated = False

    @override
    def initialize(self) -> None:
        search = self.local_search
        self.relative_size_penalty = _CONFIG.initial_size_penalty
        self.update_size_penalty()
        nominal_path = create_nominal_path_graph(self.context, self.evaluator)
        self.current = search.improve_rules(nominal_path, _CONFIG.initial_iterations)
        if candidates := create_most_likely_state_graphs(self.context, self.evaluator):
            # Ties go to the last candidate, which was merged the most.
            most_likely_state = max(reversed(candidates), key=search.get_penalized_value)
            improved = search.improve_rules(most_likely_state, _CONFIG.initial_iterations)
            self.current = max(self.current, improved, key=search.get_penalized_value)

    @override
    def iterate(self, front: ArchiveFront) -> None:
        if self._has_iterated:
            self._adapt_size_penalty(front)
        super().iterate(front)
        self._has_iterated = True

    def _adapt_size_penalty(self, front: ArchiveFront) -> None:
        is_within_margin = front.entries and self.current.start_value >= front.best_value - front.value_margin
        factor = _CONFIG.penalty_increase if is_within_margin else _CONFIG.penalty_decrease
        self.relative_size_penalty = float(
            np.clip(factor * self.relative_size_penalty, _CONFIG.min_size_penalty, _CONFIG.max_size_penalty)
        )
