"""Evaluation with no step limit, by solving linear systems. Its cost does not depend on the discount."""

import numpy as np
from scipy.sparse import csr_array

from clew.array_types import FloatArray
from clew.core.problem import Problem
from clew.evaluation.absorbing_chain import AbsorbingChain
from clew.evaluation.induced_chain import ROOT, InducedChain
from clew.evaluation.score import Totals


def compute_totals(chain: InducedChain, problem: Problem) -> Totals:
    """Compute the expectations over an episode of unbounded length."""
    vertices = chain.vertices
    undiscounted = _build_undiscounted_chain(chain)
    goal_probabilities = undiscounted.solve_totals(vertices["goal"])
    goal = goal_probabilities[ROOT]
    failure = undiscounted.solve_totals(vertices["failure"])[ROOT]
    no_rule = undiscounted.solve_totals(vertices["no_rule"])[ROOT]
    # Summing the goal probability over visits counts the vertices of successful episodes, including the root.
    goal_steps = undiscounted.solve_totals(goal_probabilities)[ROOT] - goal

    if problem.objective.must_reach_goal and not _is_goal_almost_sure(chain):
        value = -np.inf
    elif problem.objective.discount == 1:
        value = undiscounted.solve_totals(vertices["reward"])[ROOT] + no_rule * problem.abort_reward
    else:
        value = _compute_discounted_value(chain, problem)
    return Totals(value=value, goal=goal, failure=failure, no_rule=no_rule, goal_steps=goal_steps)


def compute_goal_probabilities(chain: InducedChain) -> FloatArray:
    """Return each vertex's probability of eventually reaching the goal."""
    return _build_undiscounted_chain(chain).solve_totals(chain.vertices["goal"])


def _is_goal_almost_sure(chain: InducedChain) -> bool:
    can_fail = chain.vertices["failure"].any() or chain.vertices["no_rule"].any()
    return not can_fail and bool(chain.can_terminate.all())


def _compute_discounted_value(chain: InducedChain, problem: Problem) -> float:
    discount = problem.objective.discount
    matrix = _build_transition_matrix(chain)
    abort_values = chain.vertices["no_rule"] * problem.abort_reward / (1 - discount)
    discounted = AbsorbingChain(discount * matrix, max_absorption_time=1 / (1 - discount))
    values = discounted.solve_totals(chain.vertices["reward"] + discount * abort_values)
    # The root's edges are not a step, so they are not discounted.
    return float(abort_values[ROOT] + (matrix[[ROOT]] @ values)[0])


def _build_transition_matrix(chain: InducedChain) -> csr_array:
    shape = (chain.vertex_count, chain.vertex_count)
    return csr_array((chain.probabilities, chain.targets, chain.indptr), shape=shape)


def _build_undiscounted_chain(chain: InducedChain) -> AbsorbingChain:
    """Zero the edges of the vertices that cannot terminate, so that every vertex is eventually absorbed."""
    matrix = _build_transition_matrix(chain)
    matrix.data = matrix.data * chain.can_terminate.repeat(np.diff(chain.indptr))
    return AbsorbingChain(matrix)
