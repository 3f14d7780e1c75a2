"""Decide when more steps are unlikely to give a better controller."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.agents.base import RemainingBudget
from clew.agents.scout.policy_selector import CandidatePolicy, PolicySelector
from clew.array_types import BoolArray
from clew.core.problem import Problem
from clew.model_learning.hmm import Hmm
from clew.planning.mdp import compute_optimal_return


@dataclass(frozen=True)
class StoppingConfig:
    """Higher step counts and stall factors find more late improvements, and take longer."""

    min_step_count: int = 10_000
    # The incumbent improves if its mean return exceeds the best so far by the value tolerance plus this many
    # standard errors. Lower lets noise prolong the run.
    improvement_z_score: float = 2
    # Stopping requires step_count >= stall_factor * last_improvement_step.
    stall_factor: float = 8
    # Replaces stall_factor if the model is deterministic and complete, and the incumbent is optimal in it.
    deterministic_stall_factor: float = 3
    # In any other model, stopping also requires this fraction of the budget or this many steps.
    min_budget_fraction: float = 0.5
    sufficient_step_count: int = 400_000
    # It requires this many steps instead if the incumbent has just changed, or if the model mispredicts it by
    # more than `max_prediction_error` value tolerances.
    uncertain_step_count: int = 800_000
    max_prediction_error: float = 5


_DEFAULT_CONFIG: Final = StoppingConfig()


class StoppingCriterion:
    def __init__(
        self, selector: PolicySelector, allowed: BoolArray, config: StoppingConfig = _DEFAULT_CONFIG
    ) -> None:
        self._selector = selector
        self._allowed = allowed
        self._config = config
        self._previous_incumbent: CandidatePolicy | None = None
        self._best_return = -math.inf
        self._last_improvement_step = 0

    def check_convergence(self, budget: RemainingBudget, hmm: Hmm, problem: Problem | None) -> bool:
        """Record the round that has just ended, and return whether to stop. Call it once for each round.

        Args:
            problem: The problem that was learned from `hmm`, or None if there was nothing to plan for.
        """
        config = self._config
        selector = self._selector
        incumbent = selector.incumbent
        step_count = budget.get_step_count()
        tolerance = selector.compute_value_tolerance()
        is_new_incumbent = incumbent is not self._previous_incumbent
        self._previous_incumbent = incumbent
        sampling_margin = config.improvement_z_score * selector.compute_standard_error(incumbent)
        if (
            incumbent.episode_count
            and incumbent.mean_return - sampling_margin > self._best_return + tolerance
        ):
            self._best_return = incumbent.mean_return
            self._last_improvement_step = step_count

        if problem is None or step_count < config.min_step_count:
            return False
        if problem.spaces.has_goal and not incumbent.goal_count:
            return False
        has_stalled = step_count >= config.stall_factor * self._last_improvement_step
        is_mispredicted = (
            selector.compute_prediction_error(incumbent) > config.max_prediction_error * tolerance
        )
        if is_new_incumbent or is_mispredicted:
            return has_stalled and step_count >= config.uncertain_step_count
        total_budget = step_count + budget.get_remaining_steps()
        if has_stalled and step_count >= min(
            config.min_budget_fraction * total_budget, config.sufficient_step_count
        ):
            return True
        return (
            step_count >= config.deterministic_stall_factor * self._last_improvement_step
            and self._is_deterministic_and_complete(hmm)
            and selector.estimate_value(incumbent) >= compute_optimal_return(problem) - tolerance
        )

    def _is_deterministic_and_complete(self, hmm: Hmm) -> bool:
        """Return whether every allowed action has exactly one transition in every state."""
        transition_counts = np.diff(hmm.transitions.indptr).reshape(hmm.state_count, -1)[1:]
        return bool((transition_counts == 1)[self._allowed[hmm.modal_observation[1:]]].all())
