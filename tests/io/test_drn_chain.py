"""Labels in the initial state, and the exported chain as Storm reads it."""

import dataclasses
import re
from pathlib import Path

import pytest
from support import load_maze

import clew

stormpy = pytest.importorskip("stormpy")

# Every state leads to `far-away`.
POMDP_TEMPLATE = """discount: 0.9
states: at-home at_home init far-away
actions: go
observations: o
start: %s
T: go : * : far-away 1
O: * : * : o 1
R: go : * : * : * 3
"""


def export_chain(solution, **options):
    return clew.export(dataclasses.replace(solution.controller, warning=None), "drn", **options)


def check_chain(text, formula=None):
    """Return Storm's value for `formula`, or else for the property in the chain's comments."""
    Path("chain.drn").write_text(text)
    chain = stormpy.build_model_from_drn("chain.drn")
    formula = formula or re.search("// Property: (.*)", text)[1]
    return stormpy.model_checking(chain, stormpy.parse_property(formula))[chain.initial_states[0]]


def solve_and_check(path, formula, expected):
    solution = clew.learn(path, property=formula, parameters={"effort": 0.02})
    assert solution.property_value == pytest.approx(expected)
    chain = export_chain(solution)
    assert check_chain(chain) == pytest.approx(expected)
    assert check_chain(chain, 'P=? [F "no_rule"]') == 0
    return chain


@pytest.mark.parametrize(
    ("start", "formula", "expected"),
    [
        ("1 0 0 0", 'Pmax=? [F "at-home"]', 1),
        ("1 0 0 0", 'Pmin=? [F "at-home"]', 1),
        ("1 0 0 0", 'Pmax=? [!"at-home" U "far-away"]', 0),
        ("1 0 0 0", 'Pmin=? [!"at-home" U "far-away"]', 0),
        ("1 0 0 0", 'P=? [F "at_home"]', 0),
        ("1 0 0 0", 'P=? [F "init"]', 0),
        ("1 0 0 0", 'R{"reward"}min=? [F "at-home"]', 0),
        (".25 .75 0 0", 'Pmax=? [F "at-home"]', 0.25),
        (".25 .75 0 0", 'Pmax=? ["at-home" U "far-away"]', 0.25),
        (".25 .75 0 0", 'Pmax=? [!"at-home" U "far-away"]', 0.75),
        (".25 .75 0 0", 'Pmax=? [F !"at-home" & !"far-away"]', 0.75),
        (".25 .75 0 0", 'Pmax=? [false U "at-home"]', 0.25),
        (".25 .5 .25 0", 'Pmax=? [F "at-home" <=> !"init"]', 0.5),
        (".25 0 0 .75", 'R{"reward"}max=? [F "far-away"]', 0.75),
    ],
)
def test_labels_of_pomdp_file_hold_in_initial_state(start, formula, expected):
    Path("trip.POMDP").write_text(POMDP_TEMPLATE % start)
    solve_and_check("trip.POMDP", formula, expected)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ('R{"steps"}min=? [F "safe"]', 0),
        ('Pmax=? [F !"goal"]', 1),
        ('Pmax=? ["goal" U "goal"]', 0),
        ('R{"steps"}min=? [F "goal"]', 1),
    ],
)
def test_default_labels_hold_in_initial_state(formula, expected):
    load_maze("SG")
    solve_and_check("maze.txt", formula, expected)


def test_chain_has_state_names_without_property():
    Path("trip.POMDP").write_text(POMDP_TEMPLATE % "1 0 0 0")
    chain = clew.export(clew.Controller([{"*": ("go", 0)}]), "drn", world="trip.POMDP")
    assert '"at_home_2" stands for: at-home' in chain
    assert check_chain(chain, 'P=? ["at_home_2" U "far_away"]') == 1
    assert check_chain(chain, 'P=? [F "at_home"]') == 0


def test_numbered_state_is_a_label():
    Path("two.POMDP").write_text("discount: 0.5 states: 2 actions: 1 start: 0.25 0.75 T: 0 identity")
    solve_and_check("two.POMDP", 'Pmax=? [F "1"]', 0.75)


@pytest.mark.parametrize(
    ("formula", "label", "expected"),
    [
        ("Pmax=? [F x=2]", "x_eq_2", 1),
        ("Pmax=? [x<=0 U x = 2]", "x_le_0", 0.5),
        ('Pmax=? [F !"init" & x!=1]', "model_init", 1),
        ("Rmin=? [F x>1]", "x_gt_1", 4.5),
        ('R{"time"}min=? [F x>1]', "x_gt_1", 1.5),
    ],
)
def test_prism_expressions_become_labels_that_storm_can_name(formula, label, expected):
    Path("walk.prism").write_text(
        """mdp module m x : [0..2]; [a] x=0 -> 0.5:(x'=1) + 0.5:(x'=2); [a] x=1 -> (x'=2); endmodule
        rewards [a] true : 3; endrewards rewards "time" true : 1; endrewards"""
    )
    assert f'The label "{label}" stands for' in solve_and_check("walk.prism", formula, expected)
