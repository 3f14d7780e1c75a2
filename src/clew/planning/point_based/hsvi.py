"""Heuristic search value iteration (HSVI; Smith and Simmons, 2004).

A trial takes the action with the highest upper bound, and the observation with the largest weighted excess
gap between the bounds. It then backs up both bounds. Unlike FSVI, this finds detours that gather information,
and it closes the gap at the initial belief.
"""

from dataclasses import dataclass
from typing import Final

from clew.jit.compiler import jit_inline, jit_kernel
from clew.planning import cost_model
from clew.planning.point_based.sawtooth_bound import SawtoothBound
from clew.planning.point_based.trials import NO_SUCCESSOR, TrialState


@dataclass(frozen=True)
class HsviConfig:
    # Each trial aims to leave this fraction of the gap at the initial belief. Lower values go deeper.
    target_gap_fraction: float = 0.5


_CONFIG: Final = HsviConfig()


def run_hsvi_trials(
    trials: TrialState, upper_bound: SawtoothBound, *, gap_tolerance: float, max_cost: float
) -> float:
    """Tighten both bounds until the lower bound is full or a limit is reached.

    Args:
        trials: The lower bound and the buffers. The capacity of `trials.path` limits a trial's depth.
        upper_bound: The upper bound.
        gap_tolerance: No trial starts once the gap at the initial belief is this small.
        max_cost: No trial starts once `get_hsvi_cost` has reached this.

    Returns:
        The upper bound at the initial belief.
    """
    return _run_trials(trials, upper_bound, gap_tolerance, max_cost, _CONFIG.target_gap_fraction)


@jit_inline
def get_hsvi_cost(trials: TrialState, upper_bound: SawtoothBound) -> float:
    """Return the sum of the cost counters that HSVI advances."""
    return trials.get_cost() + upper_bound.scalars.cost


@jit_kernel
def _run_trials(
    trials: TrialState,
    upper_bound: SawtoothBound,
    gap_tolerance: float,
    max_cost: float,
    target_gap_fraction: float,
) -> float:
    lower_bound = trials.lower_bound
    while True:
        trials.updater.expand_start()
        start_bound = upper_bound.evaluate_mean(trials.updater.successors)
        gap = start_bound - lower_bound.evaluate_mean(trials.updater.successors)
        if gap <= gap_tolerance or lower_bound.is_full() or get_hsvi_cost(trials, upper_bound) >= max_cost:
            return start_bound
        _explore_path(trials, upper_bound, target_gap_fraction * gap)
        _backup_path(trials, upper_bound)
        lower_bound.counters.cost += cost_model.TRIAL_OVERHEAD


@jit_inline
def _explore_path(trials: TrialState, upper_bound: SawtoothBound, target_gap: float) -> None:
    """Descend from the successors of the start, until no gap exceeds the target or the path is full."""
    path = trials.path
    updater = trials.updater
    path.clear()
    action = 0  # The successors of the start are stored under action 0.
    while trials.try_extend_path(_select_successor(trials, action, target_gap)):
        index = path.get_size() - 1
        updater.expand_all_actions(path, index)
        action = upper_bound.backup(path, index, updater.successors)
        target_gap /= updater.model.discount


@jit_inline
def _select_successor(trials: TrialState, action: int, target_gap: float) -> int:
    """Return the successor under `action` with the largest positive weighted excess gap, or NO_SUCCESSOR."""
    successors = trials.updater.successors
    best_index = NO_SUCCESSOR
    best_excess = 0.0
    for index in range(successors.get_size()):
        successor = successors.headers[index]
        if successor.action == action:
            gap = successor.upper_bound - trials.lower_bound.evaluate(successors, index)
            excess = successor.probability * (gap - target_gap)
            if excess > best_excess:
                best_index = index
                best_excess = excess
    return best_index


@jit_inline
def _backup_path(trials: TrialState, upper_bound: SawtoothBound) -> None:
    successors = trials.updater.successors
    for index in range(trials.path.get_size() - 1, -1, -1):
        trials.updater.expand_all_actions(trials.path, index)
        upper_bound.backup(trials.path, index, successors)
        if not trials.lower_bound.is_full():
            trials.lower_bound.backup(trials.path, index, successors)
