"""The read-only data that all workers of one search share."""

import math
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.planning.fsc.factored_model import UNAVAILABLE_Q, FactoredModel, build_factored_model
from clew.planning.fsc.policy_evaluator import PolicyEvaluator
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.fsc.sparse_lu_evaluator import SparseLuEvaluator, should_use_sparse_lu
from clew.planning.fsc.surrogate import Surrogate, build_surrogate
from clew.planning.fsc.vectors import compute_inner_product
from clew.planning.mdp import build_stationary_mdp, compute_optimal_values
from clew.planning.value_iteration import compute_q_values


@dataclass(frozen=True)
class SearchContextConfig:
    # A trial's depth is `depth_per_horizon` horizons, up to `max_horizon_depth`: deeper trials cost more, and
    # reach only similar beliefs. But it is at least `depth_per_goal_distance` times the distance to the goal.
    depth_per_horizon: int = 3
    max_horizon_depth: int = 100
    depth_per_goal_distance: int = 2
    # The value tolerance, as a fraction of the value. A lower one pursues smaller gains, with more sweeps.
    relative_tolerance: float = 1e-4
    # The value may be near 0 until a distant reward is found, so it counts as at least this fraction of the
    # MDP's value.
    min_mdp_value_fraction: float = 0.1


_CONFIG: Final = SearchContextConfig()


class SearchContext(NamedTuple):
    problem: Problem  # The true problem.
    surrogate: Surrogate
    model: FactoredModel  # The surrogate's model.
    original_states: IntArray  # The index in the surrogate of each state of `model`.
    original_observations: IntArray  # The same for observations.
    # The surrogate's optimal values under full observability.
    mdp_q_values: FloatArray  # (state_count, action_count)
    mdp_class_values: FloatArray  # (class_count,)
    mdp_start_value: float
    trial_depth: int
    evaluator_class: type[PolicyEvaluator]

    @classmethod
    def from_problem(cls, problem: Problem) -> SearchContext:
        surrogate = build_surrogate(problem)
        pomdp = surrogate.problem.model
        mdp_values = compute_optimal_values(surrogate.problem)
        model, states, observations = build_factored_model(surrogate.problem, surrogate.horizon, mdp_values)
        mdp_q_values = np.maximum(compute_mdp_q_values(surrogate.problem)[states], UNAVAILABLE_Q)
        mdp_class_values = mdp_q_values.max(axis=1).repeat(np.diff(model.class_indptr))
        horizon_depth = min(_CONFIG.depth_per_horizon * surrogate.horizon, _CONFIG.max_horizon_depth)
        goal_depth = _CONFIG.depth_per_goal_distance * pomdp.max_start_distance
        return cls(
            problem=problem,
            surrogate=surrogate,
            model=model,
            original_states=states,
            original_observations=observations,
            mdp_q_values=mdp_q_values,
            mdp_class_values=mdp_class_values,
            mdp_start_value=compute_inner_product(model.build_start_distribution(), mdp_class_values),
            trial_depth=int(max(horizon_depth, goal_depth)),
            evaluator_class=SparseLuEvaluator if should_use_sparse_lu(pomdp) else PolicyEvaluator,
        )

    def compute_value_tolerance(self, start_value: float) -> float:
        """Return the smallest significant difference between controllers worth about `start_value`."""
        mdp_scale = abs(self.mdp_start_value)
        scale = max(abs(start_value), _CONFIG.min_mdp_value_fraction * mdp_scale)
        scale = min(scale, mdp_scale or math.inf)
        return _CONFIG.relative_tolerance * (scale or float(abs(self.model.reward).max()))

    def to_policy_graph(self, table: RuleTable) -> PolicyGraph:
        """Convert a controller for the true problem, which must have no missing rule."""
        return PolicyGraph.from_rule_table(table, self.original_observations)

    def to_rule_table(self, graph: PolicyGraph) -> RuleTable:
        return graph.to_rule_table(self.original_observations, len(self.problem.spaces.allowed))


def compute_mdp_q_values(problem: Problem) -> FloatArray:
    """Return the optimal Q-values under full observability, of shape (state_count, action_count)."""
    return compute_q_values(build_stationary_mdp(problem), compute_optimal_values(problem))
