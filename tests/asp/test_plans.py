"""The plan graph and DARLING's filter, against enumeration of every plan by clingo."""

import itertools
from pathlib import Path

import clingo
import numpy as np
import pytest
from support import generate_maze_text, load_maze

import clew
from clew.asp.binding import build_symbolic_model
from clew.asp.redundancy import PlanFilterConfig, filter_redundant_plans

TIMED_MOVE_RULES = """
pos(X, Y-1, I+1) :- north(I), pos(X, Y, I), I = 0..n-1.
pos(X+1, Y, I+1) :- east(I), pos(X, Y, I), I = 0..n-1.
pos(X, Y+1, I+1) :- south(I), pos(X, Y, I), I = 0..n-1.
pos(X-1, Y, I+1) :- west(I), pos(X, Y, I), I = 0..n-1.
:- pos(X, Y, I), not cell(X, Y).
"""
DISPLACEMENTS = {"north": (0, -1), "east": (1, 0), "south": (0, 1), "west": (-1, 0)}
ACTIONS = list(DISPLACEMENTS)


def generate_timed_rules(grid):
    return TIMED_MOVE_RULES + " ".join(f"cell({x},{y})." for y, x in np.argwhere(grid.free))


def enumerate_plans_with_clingo(grid, stretch):
    """Return the answer sets of the whole timed program, at every horizon within the length limit."""
    start_x, start_y = grid.starts[0]
    goal_x, goal_y = grid.goals[0]
    task_rules = f"""
        pos({start_x},{start_y},0).
        1 {{ north(I); east(I); south(I); west(I) }} 1 :- I = 0..n-1.
        :- not pos({goal_x},{goal_y},n).
        :- pos({goal_x},{goal_y},I), I < n.
        #show north/1. #show east/1. #show south/1. #show west/1.
    """
    plans = set()
    for horizon in itertools.count(1):
        if plans and horizon > stretch * min(map(len, plans)):
            break
        control = clingo.Control(["0", "-c", f"n={horizon}"])
        control.add(generate_timed_rules(grid) + task_rules)
        control.ground([("base", [])])
        with control.solve(yield_=True) as models:
            for model in models:
                atoms = sorted(model.symbols(shown=True), key=lambda atom: atom.arguments)
                plans.add(tuple(atom.name for atom in atoms))
    return plans


def collect_pairs(plans, start):
    """Return the (state name, action name) pairs on `plans`."""
    pairs = set()
    for plan in plans:
        x, y = start
        for action in plan:
            pairs.add((f"{x},{y}", action))
            dx, dy = DISPLACEMENTS[action]
            x += dx
            y += dy
    return pairs


def decode_pairs(symbolic_model, pairs):
    return {(symbolic_model.state_names[pair // 4], ACTIONS[pair % 4]) for pair in pairs}


def is_redundant(plan, valid_plans):
    blocks = itertools.combinations(range(len(plan) + 1), 2)
    return any(plan[:start] + plan[end:] in valid_plans for start, end in blocks)


@pytest.mark.parametrize("seed", range(10))
def test_plan_graph_and_filter_match_enumeration(seed):
    world_with_map_rules = load_maze(generate_maze_text(seed, 4, 3, wall_probability=0.15))
    grid = world_with_map_rules.grid_states.grid
    start = grid.starts[0]
    Path("timed.lp").write_text(generate_timed_rules(grid))
    world_with_timed_rules = clew.load_world(world_with_map_rules, rules="timed.lp")

    for world, stretch in itertools.product([world_with_map_rules, world_with_timed_rules], [1, 1.5, 2]):
        expected = enumerate_plans_with_clingo(grid, stretch)
        plans = clew.plans(world, stretch=stretch)
        symbolic_model = build_symbolic_model(world, 0)
        assert sorted(map(tuple, plans)) == sorted(expected)
        assert plans.count() == len(expected)
        assert decode_pairs(symbolic_model, np.flatnonzero(plans.graph.is_on_plan)) == collect_pairs(
            expected, start
        )

        filtered_plans = filter_redundant_plans(plans.graph)
        nonredundant = [plan for plan in expected if not is_redundant(plan, expected)]
        assert filtered_plans.is_exact
        assert decode_pairs(symbolic_model, filtered_plans.start_pairs) == collect_pairs(nonredundant, start)


def test_filter_returns_superset_at_step_limit():
    graph = clew.plans(load_maze("S.../..../...G"), stretch=2).graph
    exact = filter_redundant_plans(graph)
    approximate = filter_redundant_plans(graph, PlanFilterConfig(max_steps_per_state=10))
    assert exact.is_exact
    assert not approximate.is_exact
    assert set(exact.start_pairs) <= set(approximate.start_pairs)


def test_doors_has_expected_plan_counts():
    assert [task.plans for task in clew.inspect("doors").tasks] == [36, 18]


def test_plans_are_counted_and_iterated_without_enumeration():
    rows = ["." * 40] * 40
    plans = clew.plans(load_maze("/".join(rows), start="0,0", goal="39,39"))
    assert plans.count() == 27217014869199032015600  # 78 choose 39
    assert len(next(iter(plans))) == 78


def test_each_start_has_own_length_limit():
    plans = clew.plans(load_maze("...G", start="any"), stretch=2)
    assert plans.count() == len(list(plans)) == 1 + 3 + 3
