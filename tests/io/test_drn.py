"""DRN and PRISM models, their properties, and the export of a controller's Markov chain."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pytest
from support import TIGER_POMDP, load_maze, run_cli

import clew

# A hidden coin is tossed. `peek` reveals it for a fee of 2. A correct guess leads to `goal`, and a wrong one
# to `pit`.
COIN_MODEL = """// A comment.
@type: POMDP
@parameters

@reward_models
time fee
@nr_states
7
@nr_choices
11
@model
state 0 {5} [1, 0] init safe
	action toss [0, 0]
		1 : 1/4
		2 : 0.75
state 1 {1} [1, 0] safe
	action peek [0, 2]
		3 : 1
	action heads [0, 0]
		5 : 1
	action tails [0, 0]
		6 : 1
state 2 {1} [1, 0] safe
	action peek [0, 2]
		4 : 1
	action heads [0, 0]
		6 : 1
	action tails [0, 0]
		5 : 1
state 3 {2} [1, 0] safe shown
	action heads [0, 0]
		5 : 1
state 4 {3} [1, 0] safe shown
	action tails [0, 0]
		5 : 1
state 5 {4} [9, 9] goal "at last"
	action __NOLABEL__ [0, 0]
		6 : 1
state 6 {9} [1, 0] pit
	action climb [0, 4]
		5 : 1
"""
PRISM_MODEL = """pomdp
observables o endobservables
const int N;
module walk
  x : [0..N] init 0; o : bool init false;
  [step] x < N -> 0.5 : (x'=x+1) & (o'=!o) + 0.5 : true;
  [rest] x < N -> true;
endmodule
rewards "steps" [step] true : 1; endrewards
label "end" = x = N;
"""


def write_drn(text=COIN_MODEL):
    Path("coin.drn").write_text(text)
    return "coin.drn"


def check_with_storm(text, formula):
    stormpy = pytest.importorskip("stormpy")
    Path("chain.drn").write_text(text)
    chain = stormpy.build_model_from_drn("chain.drn")
    return stormpy.model_checking(chain, stormpy.parse_property(formula))[chain.initial_states[0]]


EXPECTED_PROPERTY_VALUES = [
    ('Pmax=? ["safe" U "goal"]', 1),
    ('Pmax=? [("safe" & !"shown") U "goal"]', 0.75),
    ('Pmax=? ["safe" U "pit"]', 0.75),
    ('Pmin=? [!"pit" U "goal"]', 0.25),
    ('Pmin=? ["safe" U "pit" | "shown"]', 0.25),
    ('Pmax=? [F "init"]', 1),
    ('Pmax=? ["shown" U "goal"]', 0),
    ('R{"fee"}min=? [F "goal"]', 1),
    ('R{"fee"}max=? [F "goal"]', 3),
    ('R{"time"}min=? [F "goal"]', 2.25),
    ('R{"time"}min=? [F "safe"]', 0),
]


@pytest.mark.parametrize(("formula", "expected"), EXPECTED_PROPERTY_VALUES)
def test_property_value_matches_derived_value_and_storm(formula, expected):
    solution = clew.learn(write_drn(), property=formula, parameters={"effort": 0.02})
    assert solution.property_value == pytest.approx(expected)
    assert solution.value == pytest.approx(-expected if "min" in formula else expected)
    assert clew.evaluate(solution.controller, "coin.drn").property_value == pytest.approx(expected)
    chain = clew.export(dataclasses.replace(solution.controller, warning=None), "drn")
    assert check_with_storm(chain, formula.replace("min", "").replace("max", "")) == pytest.approx(expected)


def test_observations_and_actions_keep_names_from_file():
    solution = clew.learn(write_drn(), property='R{"fee"}min=? [F "goal"]', parameters={"effort": 0.02})
    assert [solution.controller.rule(0, observation).action for observation in "51"] == ["toss", "tails"]


def test_expected_reward_is_infinite_when_goal_is_not_certain():
    path = write_drn(COIN_MODEL.replace("[0, 4]\n\t\t5", "[0, 0]\n\t\t6"))
    controller = clew.Controller([{"5": ("toss", 0), "1": ("tails", 0), "9": ("climb", 0)}])
    assert clew.evaluate(controller, path, property='Pmax=? [F "goal"]').property_value == pytest.approx(0.75)
    score = clew.evaluate(controller, path, property='R{"fee"}min=? [F "goal"]')
    assert score.property_value == np.inf
    assert "not certain" in score.warning
    solution = clew.learn(path, property='R{"fee"}min=? [F "goal"]', seconds=0.5)
    assert solution.property_value == pytest.approx(2)


def test_missing_rule_is_worst_case_when_minimizing():
    assert clew.evaluate(clew.Controller([{}]), write_drn(), property='Pmin=? [F "pit"]').property_value == 1


def test_mdp_uses_property_from_adjacent_props_file():
    Path("coin.props").write_text('// The cheapest.\nR{"fee"}min=? [F "goal"];\n')
    assert clew.learn(write_drn(COIN_MODEL.replace("POMDP", "MDP"))).property_value == 0


def test_encoding_and_placeholders_do_not_change_model():
    text = COIN_MODEL.replace("\t", "  ").replace("\n", " \r\n").replace("1/4", "$0")
    Path("coin.drn").write_bytes(
        text.replace("@nr_states", "@placeholders\n$0 : 2.5e-1\n@nr_states").encode("utf-16")
    )
    assert clew.inspect("coin.drn", property='Pmax=? [F "at last"]').optimal_return == pytest.approx(1)


@pytest.mark.parametrize(
    "line",
    [
        "state 1 {1} safe [1, 7]",
        'state 1 "safe" [1, 7] {1}',
        "state 1 safe {1} [1, 7] extra",
        "state 1 [1, 7] {1} safe // Not the goal",
    ],
)
def test_fields_of_state_may_come_in_any_order(line):
    path = write_drn(COIN_MODEL.replace("state 1 {1} [1, 0] safe", line))
    solution = clew.learn(path, property='R{"fee"}min=? [F "goal"]', parameters={"effort": 0.02})
    assert solution.property_value == pytest.approx(1 + 7 / 4)


@pytest.mark.parametrize(
    ("names", "operator", "expected"),
    [(" fee ", "R", 2.25), ("time  ", "R", 1), (" fee ", 'R{"fee"}', 1), ("time fee", "R{1}", 2.25)],
)
def test_unnamed_reward_is_located_by_its_space_in_header(names, operator, expected):
    path = write_drn(COIN_MODEL.replace("time fee", names))
    solution = clew.learn(path, property=f'{operator}min=? [F "goal"]', parameters={"effort": 0.02})
    assert solution.property_value == pytest.approx(expected)


def test_only_unnamed_reward_may_follow_label():
    states = "state 0 init [9]\naction go // [1]\n1 : 1 // Certain.\nstate 1 home\naction go\n1 : 1\n"
    assert clew.learn(write_drn(f"@type: MDP\n@model\n{states}"), property='Rmin=? [F "home"]').value == -9


def test_repeated_action_is_ambiguous_only_in_aliased_states():
    text = COIN_MODEL.replace("action heads", "action __NOLABEL__").replace(
        "action tails", "action __NOLABEL__"
    )
    with pytest.raises(clew.InputError, match=r"states 1 and 2.*several unlabelled choices"):
        clew.load_world(write_drn(text), property='Pmax=? [F "goal"]')
    path = write_drn(text.replace("POMDP", "MDP"))
    stored = clew.Controller([{"0": ("toss", 0), "*": ("__NOLABEL__#2", 0)}])
    assert clew.evaluate(stored, path, property='Pmax=? ["safe" U "goal"]').value == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (None, "needs a --property.*pit.*time, fee"),
        ('Pmax=? [F "gaol"]', "Unknown label 'gaol'. Did you mean 'goal'.*pit"),
        ('R{"cost"}min=? [F "goal"]', "Unknown reward 'cost'.*time, fee"),
        ('Rmin=? [F "goal"]', "must name a reward.*time, fee"),
        ('Pmax=? [G "safe"]', "Unknown operator.*F and U"),
        ('Pmax=? [F G "safe"]', "Unknown operator"),
        ('LRAmax=? ["safe"]', "Unknown operator 'LRA'"),
        ('Pmax=? [F<=3 "goal"]', "step bound"),
        ('P>=0.5 [F "goal"]', "has a bound"),
        ('P=? [F "goal"]', "min or max"),
        ("Pmax=? [F x=3]", "no label"),
        ('Pmax=? [F "goal" "pit"]', "Cannot read"),
        ('Pmax=? [F "goal"]; Pmin=? [F "goal"]', "2 properties"),
        ('Pmax=? [F "safe" => "pit" | "goal" => "shown"]', "ambiguous"),
        ('Pmax=? [F true ? "pit" : false | "goal"]', "parentheses"),
        ('R{3}min=? [F "goal"]', "no reward 3"),
        ("win", "no such file.*FILE:win"),
    ],
)
def test_invalid_property_raises_error_with_cause(formula, message):
    with pytest.raises(clew.InputError, match=message):
        clew.learn(write_drn(), property=formula)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("POMDP", "CTMC", "@type is CTMC"),
        ("0.75", "0.5", "state 0, action toss, sum to 0.75"),
        ("0.75", "p", "line 15"),
        ("3 : 1", "30 : 1", "state 30"),
        ("state 2 {1}", "state 2", "line 23.*needs an observation"),
        ("state 3 {2}", "state 3 {1}", "same observation"),
        ("[0, 2]", "[2]", "line 17.*2 rewards"),
        ("[1, 0] safe shown", "[1, 0] safe [2, 0]", "line 30.*at most"),
        ("[1, 0] safe shown", "safe [1, 0", "line 30.*unexpected"),
        ("time fee", "fee fee", "same name twice"),
        (" init", "", "label init"),
        (COIN_MODEL[COIN_MODEL.index("state 6") :], "", "truncated"),
        ("@parameters\n", "@parameters\np", "parameters"),
    ],
)
def test_invalid_file_raises_error_with_cause(old, new, message):
    with pytest.raises(clew.InputError, match=message):
        clew.load_world(write_drn(COIN_MODEL.replace(old, new, 1)), property='Pmax=? [F "goal"]')


def test_prism_model_accepts_constants_and_expressions():
    pytest.importorskip("stormpy")
    Path("walk.prism").write_text(PRISM_MODEL)
    for formula in ('R{"steps"}min=? [F "end"]', "Rmin=? [F x>=N & x>0]", 'Rmin=? [F "end" | (x=N+1)]'):
        solution = clew.learn("walk.prism", const="N=3", property=formula, parameters={"effort": 0.02})
        assert solution.property_value == pytest.approx(6)
    assert sorted(solution.world.spaces.observations) == ["o=false", "o=true"]
    for const, message in [(None, "--const N="), ("M=1", "Unknown constant 'M'"), ("N=x", "Storm cannot")]:
        with pytest.raises(clew.InputError, match=message):
            clew.load_world("walk.prism", const=const)
    Path("walk.prism").write_text(PRISM_MODEL.replace("[step] x < N", "[step] true"))
    with pytest.raises(clew.InputError, match="out of its range"):
        clew.load_world("walk.prism", const="N=2")


def test_prism_without_storm_raises_error_with_advice(monkeypatch):
    monkeypatch.setitem(sys.modules, "stormpy", None)
    Path("walk.prism").write_text(PRISM_MODEL)
    with pytest.raises(clew.InputError, match=r"pip install.*--exportbuild"):
        clew.load_world("walk.prism")


@pytest.mark.parametrize("name", ["drone-4-1", "network-2-8-20", "refuel-06"])
def test_prism_models_agree_with_their_drn_exports(data_directory, name):
    pytest.importorskip("stormpy")
    formula = 'R{"dropped_packets"}min=? [F "goal"]' if "network" in name else 'Pmax=? ["notbad" U "goal"]'
    worlds = (
        clew.load_world(data_directory / f"prism/{name}.prism"),
        clew.load_world(data_directory / f"drn/{name}.drn", property=formula),
    )
    prism_solution, drn_solution = (clew.learn(world, parameters={"effort": 0.02}) for world in worlds)
    assert prism_solution.baseline == pytest.approx(drn_solution.baseline, rel=1e-8)
    assert prism_solution.value == pytest.approx(drn_solution.value, rel=0.02)


def test_properties_apply_to_mazes_and_pomdp_files():
    load_maze("S../..G")
    solution = clew.learn(
        "maze.txt",
        slip=0.3,
        start="any",
        keep_out="1,0,1,0",
        property='Pmax=? ["safe" U "goal"]',
        sensor="position",
    )
    assert 0.5 < solution.property_value < 1
    chain = clew.export(solution.controller, "drn")
    assert check_with_storm(chain, 'P=? ["safe" U "goal"]') == pytest.approx(
        solution.property_value, rel=1e-5
    )
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    tiger_solution = clew.learn("tiger.POMDP", property='Pmax=? [F "L"]', seconds=0.5)
    assert tiger_solution.property_value == pytest.approx(1)


def test_summary_is_short_for_thousands_of_observations():
    states = "".join(
        f"state {state}{' init' if state == 0 else ''}\n\taction go\n\t\t{state + 1} : 1\n"
        for state in range(3000)
    )
    path = write_drn(f"@type: MDP\n@model\n{states}state 3000 goal\n\taction go\n\t\t0 : 1\n")
    output = run_cli("solve", path, "--property", 'Pmax=? [F "goal"]').output
    assert len(output.splitlines()) < 50
    assert "To list all: clew explain clew-results" in output
