"""Heuristic controllers from which the workers start."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.core.completion import fill_missing_rules
from clew.core.problem import Problem
from clew.core.spaces import Ending
from clew.planning import cost_model, deterministic
from clew.planning.fsc.most_likely_state import build_most_likely_state_graph
from clew.planning.fsc.policy_evaluator import EvaluatedGraph, PolicyEvaluator
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.portfolio.context import SearchContext, compute_mdp_q_values

_MAX_Q_VALUE_COUNT: Final = 120_000_000  # Limits the memory that evaluating the nominal path takes.


@dataclass(frozen=True)
class InitialGraphConfig:
    # The most-likely-state controller is merged once with each of these rule occupancy thresholds.
    # A higher one gives a smaller controller, which tracks the state less well.
    merge_thresholds: tuple[float, ...] = (0.0, 0.05)
    # A merged controller with a higher sweep cost is discarded, as improving it would take too long.
    max_sweep_cost: float = 4_000_000


_CONFIG: Final = InitialGraphConfig()


def create_blind_graph(evaluator: PolicyEvaluator) -> EvaluatedGraph:
    """Return the best blind policy: one node that takes the same action wherever it is available."""
    action_mask = evaluator.model.action_mask
    fallback_actions = action_mask.argmax(axis=1)

    def evaluate_action(action: int) -> EvaluatedGraph:
        actions = np.where(action_mask[:, action], action, fallback_actions)[:, None]
        return evaluator.evaluate(PolicyGraph(actions, next_node=np.zeros_like(actions)))

    candidates = map(evaluate_action, range(evaluator.model.action_count))
    return max(candidates, key=lambda candidate: candidate.start_value)


def create_nominal_path_graph(context: SearchContext, evaluator: PolicyEvaluator) -> EvaluatedGraph:
    """Return a controller that follows the nominal path, or the blind policy if that would be too large."""
    path = _trace_nominal_path(context.surrogate.problem)
    spaces = context.surrogate.problem.spaces
    table = deterministic.build_path_controller(path, len(spaces.allowed))
    evaluator.budget.charge(cost_model.estimate_nominal_path(len(path)))
    graph = context.to_policy_graph(fill_missing_rules(table, spaces.allowed, spaces.action_mask))
    if context.model.reward.size * graph.node_count > _MAX_Q_VALUE_COUNT:
        return create_blind_graph(evaluator)
    return evaluator.evaluate(graph)


def create_most_likely_state_graphs(
    context: SearchContext, evaluator: PolicyEvaluator
) -> list[EvaluatedGraph]:
    """Return the merged versions of the most-likely-state controller that are small enough to improve."""
    graph, rule_occupancy = build_most_likely_state_graph(context.model, context.mdp_q_values)
    evaluator.budget.charge(cost_model.estimate_most_likely_state(evaluator.model_size))
    candidates = []
    for threshold in _CONFIG.merge_thresholds:
        merged, _ = graph.merge_compatible_nodes(rule_occupancy, threshold)
        evaluator.budget.charge(cost_model.estimate_compatible_merge(rule_occupancy.size, merged.node_count))
        if evaluator.estimate_sweep_cost(merged.node_count) <= _CONFIG.max_sweep_cost:
            candidates.append(evaluator.evaluate(merged))
    return candidates


def _trace_nominal_path(problem: Problem) -> list[tuple[int, int]]:
    """Follow the optimal MDP policy through the most probable start and outcomes, until it ends or loops.

    Return the observation and the action of each step.
    """
    model = problem.model
    outcomes = model.outcomes
    q_values = compute_mdp_q_values(problem)
    start = model.initial.probability.argmax()
    state = int(model.initial.state[start])
    observation = int(model.initial.observation[start])
    step_by_state: dict[int, tuple[int, int]] = {}
    while state not in step_by_state:
        action = int(np.where(model.spaces.allowed[observation], q_values[state], -np.inf).argmax())
        step_by_state[state] = (observation, action)
        row = state * model.actions + action
        first_outcome = outcomes.indptr[row]
        outcome = first_outcome + outcomes.probability[first_outcome : outcomes.indptr[row + 1]].argmax()
        if outcomes.ending[outcome] != Ending.CONTINUES:
            break
        state = int(outcomes.next_state[outcome])
        observation = int(outcomes.observation[outcome])
    return list(step_by_state.values())
