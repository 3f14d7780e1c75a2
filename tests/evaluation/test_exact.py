"""Exact evaluation with a step limit, and controller minimization."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import generate_maze_text, load_maze, score_by_recursion

import clew
from clew.core.minimization import minimize_controller
from clew.core.rule_table import NO_RULE
from clew.core.table_nodes import convert_to_named_rules
from clew.evaluation.exact import evaluate_exactly


def make_random_table(seed, node_count, observation_count=16, action_count=4):
    """About 5% of the rules are missing."""
    rng = np.random.default_rng(seed)
    shape = (node_count, observation_count)
    is_missing = rng.random(shape) < 0.05
    actions = np.where(is_missing, NO_RULE, rng.integers(action_count, size=shape))
    return clew.RuleTable.of(actions, rng.integers(node_count, size=shape))


def unroll_policy_tree(table, node, depth):
    """Return the behavior of `node` over `depth` steps, as nested (action, subtree) pairs."""
    if depth == 0:
        return ()
    return tuple(
        (action, None if action == NO_RULE else unroll_policy_tree(table, target, depth - 1))
        for action, target in zip(table.action[node], table.target[node], strict=True)
    )


def test_slippery_corridor_matches_closed_form():
    score = clew.evaluate(clew.Controller([{"*": ("east", 0)}]), load_maze("SG", slip=0.4, max_steps=2))
    assert score.success == pytest.approx(0.7 + 0.3 * 0.7)
    assert score.mean_steps == pytest.approx((0.7 + 2 * 0.21) / 0.91)
    assert score.value == pytest.approx(0.7 * 99 + 0.21 * 98 - 0.09 * 2)


def test_missing_rule_is_charged_for_every_remaining_step():
    score = clew.evaluate(clew.Controller([{"1011": ("east", 0)}]), load_maze("S.G"))
    assert (score.success, score.mean_steps, score.value) == (0, None, -250)


@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from([1, 0.9]))
def test_score_matches_recursion_over_all_outcomes(seed, node_count, discount):
    world = load_maze(generate_maze_text(seed, 3, 3), slip=0.3, max_steps=4, discount=discount)
    controller = clew.Controller(convert_to_named_rules(make_random_table(seed, node_count), world.spaces))
    score = clew.evaluate(controller, world)
    assert [score.success, score.value] == pytest.approx(score_by_recursion(controller, world.tasks[0]))


@given(st.integers(0, 999), st.integers(1, 8), st.sampled_from([0, 0.2]))
def test_minimizing_over_reachable_rules_preserves_score(seed, node_count, slip):
    problem = load_maze(generate_maze_text(seed), slip=slip, max_steps=12).tasks[0].problem
    table = make_random_table(seed, node_count)
    original_score, reachable_rules = evaluate_exactly(table, problem)
    score, _ = evaluate_exactly(minimize_controller(table, reachable_rules), problem)
    assert (score.success, score.value) == pytest.approx((original_score.success, original_score.value))
    assert score.nodes <= reachable_rules.any(axis=1).sum()


@given(st.integers(0, 9999), st.integers(1, 6))
def test_minimizing_leaves_one_node_per_reachable_behavior(seed, node_count):
    table = make_random_table(seed, node_count, observation_count=2, action_count=2)
    successors = [table.target[node][table.action[node] != NO_RULE].tolist() for node in range(node_count)]
    reachable_nodes = {0}
    for _ in range(node_count):
        reachable_nodes |= {target for node in reachable_nodes for target in successors[node]}
    minimized = minimize_controller(table)
    assert unroll_policy_tree(minimized, 0, depth=7) == unroll_policy_tree(table, 0, depth=7)
    assert minimized.node_count == len({unroll_policy_tree(table, node, depth=7) for node in reachable_nodes})
