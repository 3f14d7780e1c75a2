"""Exact evaluation of a controller on a known model, through the Markov chain that they induce."""

from collections.abc import Callable
from dataclasses import replace
from typing import Final

import numpy as np

from clew.array_types import BoolArray, FloatArray
from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE, RuleTable
from clew.evaluation import finite_horizon
from clew.evaluation.induced_chain import ROOT, InducedChain
from clew.evaluation.score import Score
lazy from clew.evaluation import infinite_horizon

_MAX_EDGE_UPDATE_COUNT: Final = 2_000_000_000  # Edges × steps, which takes about two seconds.
_MIN_DIVISOR: Final = 1e-300


def evaluate_exactly(
    table: RuleTable, problem: Problem, progress_callback: Callable[[float], object] = lambda fraction: None
) -> tuple[Score, BoolArray]:
    """Evaluate the controller `table` on `problem`.

    Args:
        progress_callback: A slow evaluation calls it with the fraction completed. It may raise to cancel.

    Returns:
        The score, and a (node_count, observation_count) mask of the reachable rules, including missing ones.
    """
    chain = InducedChain(table, problem)
    if problem.objective.step_limit is None:
        totals = infinite_horizon.compute_totals(chain, problem)
    else:
        totals = finite_horizon.compute_totals(chain, problem, progress_callback)
    score = Score.from_totals(totals, table.node_count, problem.spaces.has_goal)
    rule_count = int(np.count_nonzero(chain.reachable_rules & (table.action != NO_RULE)))
    return replace(score, rule_count=rule_count), chain.reachable_rules


def compute_success_by_state(table: RuleTable, problem: Problem) -> FloatArray:
    """Return the success probability from each initial state, and 0 for other states: shape (state_count,).

    The step limit is ignored if applying it would take more than _MAX_EDGE_UPDATE_COUNT edge updates.
    """
    chain = InducedChain(table, problem)
    horizon = problem.objective.horizon
    if chain.edge_count * horizon <= _MAX_EDGE_UPDATE_COUNT:
        goal_probabilities = finite_horizon.compute_goal_probabilities(chain, horizon)
    else:
        goal_probabilities = infinite_horizon.compute_goal_probabilities(chain)

    model = problem.model
    root_edges = slice(chain.indptr[ROOT], chain.indptr[ROOT + 1])
    first_vertices = chain.targets[root_edges]
    edge_success = chain.probabilities[root_edges] * goal_probabilities[first_vertices]
    joint_success = np.bincount(chain.get_states(first_vertices), edge_success, model.states)
    initial_probabilities = np.bincount(model.initial.state, model.initial.probability, model.states)
    return np.asarray(joint_success / np.maximum(initial_probabilities, _MIN_DIVISOR))
