"""Rules that clew generates, rules that users write, and the errors for invalid ones."""

import runpy
from pathlib import Path

import clingo
import numpy as np
import pytest
from support import DOORS_MAZE, load_maze, run_cli

import clew
from clew.asp.binding import build_symbolic_model
from clew.asp.names import format_name
from clew.core.reachability import compute_reachability

EXAMPLES = Path(__file__).parents[2] / "examples"
THIN_WALL_MAZE = (
    "+---+---+---+/| S 1   2   |/+   +-3-+   +/| K |     D |/+   +---+   +/|       | G |/+---+---+---+"
)
EAST_RULES = "pos(X+1, Y, I+1) :- east(I), pos(X, Y, I), I = 0..n-1.\n:- pos(X, Y, I), X > 2.\n"


def load_corridor_with_rules(text, **options):
    Path("rules.lp").write_text(text)
    return load_maze("S.G", rules="rules.lp", **options)


@pytest.mark.parametrize(
    "text",
    [
        "S.#./.#../...G",
        "K.#G/.SD./..#.",
        THIN_WALL_MAZE,
        THIN_WALL_MAZE.replace("K", " ").replace("D", " "),
        DOORS_MAZE,
    ],
)
@pytest.mark.parametrize("options", [{}, {"moves": 8}, {"moves": 8, "corners": False}, {"moves": "turns"}])
def test_generated_rules_match_transitions_of_map(text, options):
    world = load_maze(text, **options)
    model = world.tasks[0].model
    symbolic_model = build_symbolic_model(world, 0)
    state_names = symbolic_model.state_names
    for state in np.flatnonzero(compute_reachability(model).decision_states):
        true_next_states = model.outcomes.next_state.reshape(-1, model.actions)[state]
        expected = [None if target == state else world.get_state_name(target) for target in true_next_states]
        rule_next_states = symbolic_model.next_state[state_names.index(world.get_state_name(state))]
        assert [None if target < 0 else state_names[target] for target in rule_next_states] == expected


def test_exported_rules_can_be_edited_and_loaded():
    assert run_cli("inspect", "doors", "--rules-out", "doors.lp").exit_code == 0
    assert clew.plans("doors", rules="doors.lp").count() == 36
    Path("doors.lp").write_text(Path("doors.lp").read_text() + "avoid(3..5, 0..3).")
    assert clew.plans("doors", rules="doors.lp").count() == 18


def test_timed_rules_match_generated_rules_and_apply_constraint():
    rules_path = EXAMPLES / "doors-timed.lp"
    assert sorted(clew.plans("doors", rules=rules_path, task=1)) == sorted(clew.plans("doors", task=1))
    Path("doors.lp").write_text(rules_path.read_text() + ":- pos(3..5, 0..3, I).")
    assert clew.plans("doors", rules="doors.lp").count() == 18


def test_plans_ignore_obstacles_missing_from_believed_map():
    Path("believed.txt").write_text("S.G\n...")
    assert list(clew.plans(load_maze("S#G/...", believe="believed.txt"))) == [["east", "east"]]
    assert list(clew.plans(load_maze("S.G/...", block="1,0,1,0"))) == [["east", "east"]]


def test_deliveries_example_has_expected_plans_and_value():
    example = runpy.run_path(str(EXAMPLES / "deliveries.py"))
    world = example["build_world"]()
    rules = example["RULES_PATH"]
    assert list(clew.plans(world, rules=rules)) == [
        ["go(lab)", "go(store)", "pick", "go(lab)", "go(hall)", "go(office)"]
    ]
    Path("no-lab.lp").write_text(rules.read_text() + ":- at(lab, I).")
    assert [len(plan) for plan in clew.plans(world, rules="no-lab.lp")] == [8]
    assert clew.learn(world, "gdq", rules=rules, parameters={"stretch": 1.5, "alpha": 0.3}).value == 92


def test_plans_exclude_forbidden_states_and_actions():
    rules = "transition((X,Y), east, (X+1,Y); (X,Y), south, (X,Y+1)) :- X = 0..1, Y = 0..1.\n"
    for constraint, expected_plan in [
        ("forbidden((1,0)).", ["south", "east"]),
        ("forbidden((0,0), south).", ["east", "south"]),
    ]:
        Path("rules.lp").write_text(rules + constraint)
        assert list(clew.plans(load_maze("S./.G", rules="rules.lp"))) == [expected_plan]


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("(3,4)", "3,4"),
        ("(3,4,key,((),door(7),door(2),()))", "3,4,key,door2,door7"),
        ('"a, (b"', "a, (b"),
        ("go(a,b)", "go(a,b)"),
    ],
)
def test_term_is_formatted_as_name(term, name):
    assert format_name(clingo.parse_term(term)) == name


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (EAST_RULES + "a :- b c.", "line 3: syntax error"),
        ("a.\ntransition(1, 2 3).", "line 2: syntax error"),
        ("a.\ntransition(X, east, 1).", "line 2: unsafe variables"),
        (EAST_RULES + ":- pos(1, 0, I).", "no plan"),
        (EAST_RULES + "pos(X, Y, I+1) :- jump(I), pos(X, Y, I).", "line 3: jump/1 matches no action"),
        (EAST_RULES + ":- pso(1, 0, I), east(I).", "line 3: pso.* matches nothing"),
        ("transition((0,0), jump, (2,0)).", "'jump' matches nothing"),
        ("transition(hall, east, lab).", "no state of the rules matches the start, '0,0'"),
        ("transition((0,0), east, (1..2,0)).", "more than one result"),
        ("transition((0,0), east, (2,0)).\n:- pos(1, 0, I).", "line 2: .* use forbidden"),
        ("a.", "no atom matches an action"),
        (EAST_RULES + ":- east(I), pos(0, 0, I-2).", "line 3: it looks further back"),
        (EAST_RULES + "seen(X, Y) :- pos(X, Y, I).", "line 3: it looks further back"),
        (EAST_RULES + ":- not pos(2, 0, n).", "line 3: it names step n"),
        (EAST_RULES + ":- east(I), I > 3.", "line 3: it depends on the step number"),
        ("#script (python)\nopen('ran', 'w')\n#end.", "line 1: #script is not allowed"),
        ('%* \n *% #include "other.lp".', "line 2: #include is not allowed"),
    ],
)
def test_invalid_rules_raise_error_that_names_cause(rules, message):
    with pytest.raises(clew.InputError, match=message):
        clew.learn(load_corridor_with_rules(rules), "gdq")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "rules",
    ["transition(0, east, 1). transition(T, east, T+1) :- transition(_, _, T).", EAST_RULES.split("\n")[0]],
)
def test_unbounded_grounding_times_out(rules):
    with pytest.raises(clew.InputError, match="did not end within 1 s"):
        clew.learn(load_corridor_with_rules(rules, rules_seconds=1), "gdq")
