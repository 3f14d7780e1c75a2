"""The planning step of scout's loop: solve the learned model, and add the results as candidates."""

import logging
import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.agents.base import Brief
from clew.agents.scout.memoryless_policy import compute_memoryless_policy
from clew.agents.scout.model_store import ModelStore
from clew.agents.scout.policy_selector import CandidatePolicy, PolicySelector
from clew.core.problem import Problem
from clew.jit.random import Rng, draw_bits
from clew.model_learning.cost_model import estimate_planning_setup_effort
from clew.model_learning.learned_problem import adapt_controller, restrict_to_tried_actions
from clew.model_learning.smoothing import SlipSmoothing
from clew.planning.base import SolveOptions
from clew.planning.mdp import compute_optimal_return
from clew.planning.plan import plan_on_model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GeneratorConfig:
    # The planner's effort halves in each round without a gain, down to this fraction.
    # Lower saves time, and finds late improvements less often.
    min_effort_scale: float = 0.25
    # The planner starts from an incumbent with more nodes than this, which would be slow to find again.
    # Starting from scratch gives smaller controllers.
    max_cold_start_nodes: int = 8
    # Planning is skipped if the incumbent has at most this many nodes, and is within this fraction of the
    # value tolerance of the fully observable optimum. Higher values save time, and may miss a better one.
    max_skip_nodes: int = 2
    skip_tolerance_fraction: float = 0.25
    # A model that is too large for the effort so far is still solved once near the end, if it has more than
    # this many states for each observation. With fewer, the memoryless policy is about as good.
    min_states_per_observation: float = 2


_DEFAULT_CONFIG: Final = GeneratorConfig()


class CandidateGenerator:
    def __init__(
        self,
        brief: Brief,
        store: ModelStore,
        selector: PolicySelector,
        max_nodes: int | None,
        config: GeneratorConfig = _DEFAULT_CONFIG,
    ) -> None:
        self._brief = brief
        self._store = store
        self._selector = selector
        self._max_nodes = max_nodes
        self._config = config
        self._unspent_effort = 0.0
        self._effort_scale = 1.0
        self._has_planned_near_end = False
        self._memoryless_candidate: CandidatePolicy | None = None

    def generate_candidates(self, effort: float, seconds: float, is_near_end: bool) -> Problem | None:
        """Update the selector's predictions for the current model, and add new candidates to it.

        Args:
            effort: This round's planning budget, in units of the planner's `effort` parameter.
            seconds: The planner's time limit, which may be ∞.
            is_near_end: Whether this is one of the last rounds.

        Returns:
            The learned problem, or None if every step so far has the same reward symbol.
        """
        sequence = self._store.hmm.sequence
        if not np.ptp(sequence.reward_symbol[sequence.timestep > 0]):
            return None
        spaces = self._brief.spaces
        selector = self._selector
        problem = restrict_to_tried_actions(
            self._store.build_problem(SlipSmoothing()), sequence, spaces.allowed
        )

        previous = self._memoryless_candidate
        current = selector.add_candidate(
            compute_memoryless_policy(sequence, spaces, self._store.build_objective())
        )
        self._memoryless_candidate = current
        incumbent_value = selector.update_predictions(problem)
        tolerance = selector.compute_value_tolerance()
        if previous and previous.episode_count and not current.episode_count:
            # It comes from the memoryless model, which has only gained data since `previous` was evaluated.
            current.predicted_value = max(selector.estimate_value(current), selector.estimate_value(previous))

        effort = self._allocate_effort(problem, effort, is_near_end)
        if effort and not self._is_incumbent_optimal(problem, incumbent_value, tolerance):
            best_value = self._plan(problem, effort * self._effort_scale, seconds)
            logger.debug("Planning reached %.4g; the incumbent has %.4g", best_value, incumbent_value)
            if best_value > incumbent_value + tolerance:
                self._effort_scale = 1.0
            else:
                self._effort_scale = max(self._effort_scale / 2, self._config.min_effort_scale)
        return problem

    def _allocate_effort(self, problem: Problem, effort: float, is_near_end: bool) -> float:
        """Accumulate `effort`. Return the total if it covers the planner's setup, and otherwise 0."""
        self._unspent_effort += effort
        hmm = self._store.hmm
        setup_effort = estimate_planning_setup_effort(
            len(problem.model.outcomes.reward), problem.objective.max_steps
        )
        observation_count = len(np.unique(hmm.modal_observation))
        needs_memory = hmm.state_count > self._config.min_states_per_observation * observation_count
        must_plan = is_near_end and needs_memory and not self._has_planned_near_end
        if self._unspent_effort < setup_effort and not must_plan:
            return 0.0
        effort = max(self._unspent_effort, setup_effort)
        self._unspent_effort = 0.0
        self._has_planned_near_end = is_near_end
        return effort

    def _is_incumbent_optimal(self, problem: Problem, incumbent_value: float, tolerance: float) -> bool:
        config = self._config
        if self._selector.incumbent.rules.node_count > config.max_skip_nodes:
            return False
        return incumbent_value >= compute_optimal_return(problem) - config.skip_tolerance_fraction * tolerance

    def _plan(self, problem: Problem, effort: float, seconds: float) -> float:
        """Add the planner's best controllers as candidates, and return the best value within `max_nodes`."""
        incumbent_rules = self._selector.incumbent.rules
        is_warm_start = incumbent_rules.node_count > self._config.max_cold_start_nodes
        options = SolveOptions(
            rng=Rng.create(state=draw_bits(self._brief.rng)),
            seconds=seconds if seconds < math.inf else None,
            initial_controller=adapt_controller(incumbent_rules, problem.spaces) if is_warm_start else None,
        )
        front = plan_on_model(problem, options, effort, self._max_nodes)
        real_observation_count = len(problem.spaces.allowed) - 1
        for table, score in front.select_shortlist():
            rules = front.fill_missing_rules(table).resize(real_observation_count)
            self._selector.add_candidate(rules).predicted_value = score.value
        return front.get_best_value(within_size_limit=True)
