"""The main loop of the portfolio: divide each round among the workers, then merge their results.

The sequence of rounds does not depend on a limit on nodes, nor on the effort unless `max_setup_fraction`
applies. So a longer search extends a shorter one, and a node limit only selects among the same controllers.
"""

import logging
import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.planning import cost_model
from clew.planning.anytime import CancellationToken
from clew.planning.mdp import compute_optimal_return
from clew.planning.pareto import ParetoFront
from clew.planning.portfolio.archive import SolutionArchive
from clew.planning.portfolio.compression_worker import CompressionWorker
from clew.planning.portfolio.context import SearchContext
from clew.planning.portfolio.fsvi_worker import FsviWorker
from clew.planning.portfolio.hsvi_worker import HsviWorker
from clew.planning.portfolio.policy_gradient_worker import (
    DEFAULT_GRADIENT_CONFIG,
    SMALL_CONTROLLER_GRADIENT_CONFIG,
    PolicyGradientWorker,
)
from clew.planning.portfolio.scheduler import Worker, start_workers
from clew.planning.portfolio.scoring_worker import ScoringWorker
from clew.planning.portfolio.workers import SearchWorker

logger = logging.getLogger(__name__)

_COST_PER_EFFORT: Final = 11.5e9  # About ten seconds on two cores.


@dataclass(frozen=True)
class Allocation:
    """The fraction of a round's cost that each worker gets. A fraction of 0 stops a worker permanently."""

    fsvi: float
    compression: float
    gradient: float
    hsvi: float
    scoring: float


@dataclass(frozen=True)
class PortfolioConfig:
    # A round costs this fraction of the search so far, within the two limits. Shorter rounds share results
    # sooner, but synchronize the threads more often.
    round_cost_fraction: float = 0.25
    min_round_cost: float = 2e7
    max_round_cost: float = 7e8

    # The opening phase favors HSVI: a gap that can be closed at all usually closes within `opening_cost`.
    opening_cost: float = 6e8
    opening: Allocation = Allocation(fsvi=0.3, compression=0.15, gradient=0.05, hsvi=0.45, scoring=0.05)
    # Afterwards, most of the cost goes to better controllers instead of a tighter bound.
    open_gap: Allocation = Allocation(fsvi=0.33, compression=0.3, gradient=0.14, hsvi=0.17, scoring=0.06)
    # Once the gap is closed, only the size can improve.
    closed_gap: Allocation = Allocation(fsvi=0, compression=0.4, gradient=0.5, hsvi=0, scoring=0.1)
    # Replaces all three if `prefer_small` is set.
    prefer_small: Allocation = Allocation(fsvi=0.2, compression=0.2, gradient=0.55, hsvi=0, scoring=0.05)
    # The fraction for the worker that starts from the user's controller. It is additional, so that the other
    # workers find exactly what they would without it.
    warm_start_fraction: float = 0.2

    # After the gap closes, the search continues for this fraction of its cost so far, and for at least
    # `min_shrinking_cost`. Longer finds smaller controllers, but delays the result on easy problems.
    shrinking_cost_fraction: float = 0.5
    min_shrinking_cost: float = 3.5e8
    # If only a few node counts are smaller, that minimum is this much for each of them.
    shrinking_cost_per_size: float = 6e7
    # The setup is charged at most this fraction of the total, so that a very large model is still searched.
    max_setup_fraction: float = 0.5


_CONFIG: Final = PortfolioConfig()


def run_portfolio(
    pareto_front: ParetoFront, seed: int, effort: float, cancellation: CancellationToken, prefer_small: bool
) -> None:
    """Search for controllers for `pareto_front.problem`.

    Args:
        pareto_front: Receives the exactly scored controllers and the upper bound.
        seed: With `effort`, it determines the result, unless `cancellation` stops the search.
        effort: The total cost, where 1 is about ten seconds. If infinite, `cancellation` must end the search.
        cancellation: Stops the search, and receives its progress.
        prefer_small: Whether to favor controllers with a few nodes, which generalize to other worlds.
    """
    problem = pareto_front.problem
    context = SearchContext.from_problem(problem)
    cancellation.raise_if_cancelled()
    logger.info(
        "Searching for controllers: %d states, %d observations, discount %.6g",
        context.model.state_count,
        context.model.observation_count,
        context.model.discount,
    )
    portfolio = _Portfolio(context, pareto_front, seed, cancellation, prefer_small)
    pareto_front.upper_bound = min(pareto_front.upper_bound, compute_optimal_return(problem))

    max_cost = _COST_PER_EFFORT * effort
    spent = min(cost_model.estimate_search_setup(problem), _CONFIG.max_setup_fraction * max_cost)
    is_gap_closed = False
    early_stop_cost = math.inf
    with start_workers(portfolio.workers, cancellation.stop_requested) as scheduler:
        while spent < max_cost and cancellation.should_continue():
            if spent >= early_stop_cost and pareto_front.is_size_limit_harmless():
                break
            round_cost = _compute_round_cost(spent)
            allocation = _select_allocation(spent, is_gap_closed, prefer_small)
            grants = portfolio.allocate_round(round_cost, allocation, is_gap_closed)
            spent += round_cost
            pareto_front.search_cost += round_cost
            cutoffs = scheduler.run_round(grants, is_last=spent >= max_cost)
            portfolio.merge_results(cutoffs)
            cancellation.report_progress(spent / max_cost)
            if not is_gap_closed and portfolio.archive.front.entries and pareto_front.is_gap_closed():
                logger.info("The gap to the upper bound is closed; searching only for fewer nodes")
                is_gap_closed = True
                early_stop_cost = spent + _compute_shrinking_cost(spent, portfolio.archive)
        scheduler.cancel_workers()
        portfolio.score_final_entries()
    logger.info(
        "Search finished: best value %.6g, upper bound %.6g",
        pareto_front.get_best_value(),
        pareto_front.upper_bound,
    )


def _compute_round_cost(spent: float) -> float:
    return min(max(_CONFIG.round_cost_fraction * spent, _CONFIG.min_round_cost), _CONFIG.max_round_cost)


def _select_allocation(spent: float, is_gap_closed: bool, prefer_small: bool) -> Allocation:
    if prefer_small:
        return _CONFIG.prefer_small
    if is_gap_closed:
        return _CONFIG.closed_gap
    return _CONFIG.opening if spent < _CONFIG.opening_cost else _CONFIG.open_gap


def _compute_shrinking_cost(spent: float, archive: SolutionArchive) -> float:
    """Return the cost to spend on smaller controllers, given that the gap closed at `spent`."""
    smaller_size_count = archive.front.find_smallest_within_margin().node_count - 1
    if not smaller_size_count:
        return 0.0
    min_cost = min(_CONFIG.shrinking_cost_per_size * smaller_size_count, _CONFIG.min_shrinking_cost)
    return max(_CONFIG.shrinking_cost_fraction * spent, min_cost)


class _Portfolio:
    """The workers of one search, and the archives that they share."""

    def __init__(
        self,
        context: SearchContext,
        pareto_front: ParetoFront,
        seed: int,
        cancellation: CancellationToken,
        prefer_small: bool,
    ) -> None:
        self._pareto_front = pareto_front
        self.archive = SolutionArchive(context)
        seeds = np.random.SeedSequence(seed).spawn(5)
        gradient_config = SMALL_CONTROLLER_GRADIENT_CONFIG if prefer_small else DEFAULT_GRADIENT_CONFIG
        self._fsvi = FsviWorker(context, self.archive, seeds[0])
        self._compression = CompressionWorker(context, self.archive, seeds[1])
        self._gradient = PolicyGradientWorker(context, self.archive, seeds[2], gradient_config)
        self._hsvi = HsviWorker(context, self.archive, seeds[3])
        self._scoring = ScoringWorker(context, self.archive, pareto_front, cancellation)
        self._search_workers: list[SearchWorker] = [self._fsvi, self._compression, self._gradient, self._hsvi]

        # A separate archive keeps the user's initial controller from influencing the other workers.
        self._warm_start_archive = SolutionArchive(context)
        self._warm_start: FsviWorker | None = None
        if pareto_front.initial_controller is not None:
            initial_graph = context.to_policy_graph(pareto_front.initial_controller)
            self._warm_start = FsviWorker(context, self._warm_start_archive, seeds[4], initial_graph)
            self._search_workers.append(self._warm_start)

    @property
    def workers(self) -> list[Worker]:
        return [*self._search_workers, self._scoring]

    def allocate_round(
        self, round_cost: float, allocation: Allocation, is_gap_closed: bool
    ) -> dict[Worker, float]:
        """Return the cost that each worker may spend in the next round."""
        fractions: dict[Worker, float] = {
            self._fsvi: allocation.fsvi,
            self._compression: allocation.compression,
            self._gradient: allocation.gradient,
            self._hsvi: allocation.hsvi,
            self._scoring: allocation.scoring,
        }
        if self._warm_start is not None:
            fractions[self._warm_start] = 0 if is_gap_closed else _CONFIG.warm_start_fraction
        return {worker: round_cost * fraction for worker, fraction in fractions.items()}

    def merge_results(self, cutoffs: dict[Worker, float]) -> None:
        """Publish the results that each worker produced before its cutoff, in a fixed order of workers."""
        for worker in self._search_workers:
            worker.archive.add_entries(worker.results.pop_before(cutoffs[worker]))
        self._scoring.publish_scores()
        for upper_bound in self._hsvi.upper_bounds.pop_before(cutoffs[self._hsvi]):
            self._pareto_front.upper_bound = min(self._pareto_front.upper_bound, upper_bound)
        logger.debug(
            "Round merged: surrogate value by node count %s, upper bound %.6g",
            {entry.node_count: entry.start_value for entry in self.archive.front.entries},
            self._pareto_front.upper_bound,
        )

    def score_final_entries(self) -> None:
        self._scoring.score_final_entries(self._warm_start_archive.front)
