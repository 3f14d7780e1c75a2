"""PRISM models: their observables, actions, rewards and property files."""

import json
from pathlib import Path

import pytest
from prism_models import generate_model
from support import run_cli

import clew
from clew.core.features import format_record

pytest.importorskip("stormpy")

# A hidden coin shows `left` with probability 0.7, and the agent picks a side.
GUESS_MODULE = """
module guess
  stage : [0..2] init 0; left : bool init false; hit : bool init false; unused : [0..1];
  [] stage=0 -> 0.7:(stage'=1)&(left'=true) + 0.3:(stage'=1);
  [pick_left] stage=1 -> (stage'=2)&(hit'=left);
  [pick_right] stage=1 -> (stage'=2)&(hit'=!left);
endmodule
label "goal" = stage=2 & hit;
"""
OBSERVED_STAGE = "observables stage endobservables"
# By `a` and then `c`, the goal has probability 0.5. By `b`, it has 0.2.
PLAIN_MDP = """mdp
module m
  x : [0..3] init 0;
  [a] x=0 -> 0.5:(x'=1) + 0.5:(x'=3);
  [b] x=0 -> 0.2:(x'=2) + 0.8:(x'=3);
  [c] x=1 -> (x'=2);
endmodule
label "goal" = x=2;
label "bad" = x=3;
"""
# A hidden coin sets `s` to 1 or 2. The commands for `t=1` are substituted.
ALIASED_POMDP = """pomdp
observables t endobservables
module m
  s : [0..4] init 0; t : [0..2] init 0;
  [flip] t=0 -> 0.25:(s'=1)&(t'=1) + 0.75:(s'=2)&(t'=1);
  %s
endmodule
label "goal" = s=3;
"""
PROPERTY_FILE = """// A comment; with a semicolon.
const int k = 2;
const int open;
const int after = open + 1;
formula is_done = x >= k;
label "ends" = "goal" | "bad";
"win": Pmax=? [ F "goal" ];
"lose":
  Pmax=? [ F "bad" ]
filter(max, Pmax=? [ F "goal" ])
Pmin=? [ F x=k ]
Pmax=? [ F x=after ]; /* Another comment. */
Pmin=? [ F "ends" & is_done ]
"""
REACH_GOAL = 'Pmax=? [F "goal"]'


def write_model(text, name="model.prism"):
    Path(name).write_text(text)
    return name


def solve_model(text, formula=REACH_GOAL, name="model.prism", **options):
    return clew.learn(write_model(text, name), property=formula, parameters={"effort": 0.02}, **options)


@pytest.mark.parametrize("seed", range(60))
def test_observation_features_equal_observables_evaluated_on_states(seed):
    generated = generate_model(seed)
    world = clew.load_world(write_model(generated.text))
    model = world.tasks[0].model
    states = [world.state_variables.get_record(state) for state in range(model.states)]
    assert sorted(states, key=format_record) == sorted(generated.states, key=format_record)
    features = world.spaces.features
    emissions = {
        *zip(model.outcomes.next_state, model.outcomes.observation, strict=True),
        *zip(model.initial.state, model.initial.observation, strict=True),
    }
    assert len(emissions) == len(states)
    for state, observation in emissions:
        expected = {name: evaluate(states[state]) for name, evaluate in generated.observables.items()}
        record = features.get_record(observation)
        assert record == expected
        assert all(isinstance(record[name], bool) == isinstance(expected[name], bool) for name in record)
        assert world.spaces.observations[observation] == format_record(record)
    assert len(set(world.spaces.observations)) == len(features)


def test_each_observable_has_its_own_value():
    text = (
        f'pomdp {OBSERVED_STAGE} observable "start" = stage=0; observable "danger" = stage=1; {GUESS_MODULE}'
    )
    controller = solve_model(text).controller
    assert controller.rule(0, "danger=true,stage=1,start=false").action == "pick_left"
    assert controller.rule(0, "danger=false,stage=0,start=true").action == "unlabelled"


def test_mdp_observations_are_its_variables():
    world = clew.load_world(write_model(PLAIN_MDP))
    assert sorted(world.spaces.observations) == ["x=0", "x=1", "x=2", "x=3"]
    assert world.get_state_name(0) == "x=0"


# Each table is as version 0.2.0 stored it for that model, with that value.
@pytest.mark.parametrize(
    ("header", "rules", "expected"),
    [
        (
            'pomdp observables stage, unused endobservables observable "start" = stage=0; '
            'observable "late" = stage*2;',
            {"late=0,stage=1,start=false": "pick_left", "late=1,stage=0,start=true": "__NOLABEL__"}
            | {"late=0,stage=2,start=false": "__NOLABEL__"},
            0.7,
        ),
        (
            'pomdp observable "start" = stage=0; observable "end" = stage=2;',
            {"0": "pick_left", "1": "__NOLABEL__", "2": "__NOLABEL__"},
            0.7,
        ),
        (
            "mdp",
            {
                "_OutOfBoundsBit=false,hit=false,left=false,stage=0": "__NOLABEL__",
                "_OutOfBoundsBit=false,hit=false,left=true,stage=1": "pick_left",
                "_OutOfBoundsBit=false,hit=false,left=false,stage=1": "pick_right",
            },
            1,
        ),
    ],
)
def test_controller_stored_with_former_names_keeps_its_value(header, rules, expected):
    path = write_model(header + GUESS_MODULE)
    nodes = [{name: [action, 0] for name, action in rules.items()}]
    document = {
        "format": "clew-controller",
        "version": 1,
        "options": {"property": REACH_GOAL},
        "nodes": nodes,
    }
    Path("stored.json").write_text(json.dumps(document))
    assert clew.evaluate("stored.json", path).property_value == pytest.approx(expected)
    solution = clew.learn(path, property=REACH_GOAL, start_from="stored.json", parameters={"effort": 0.02})
    assert solution.property_value == pytest.approx(expected)
    assert set(solution.controller.observations) <= set(clew.load_world(path).spaces.observations)


@pytest.mark.parametrize(
    ("text", "formula", "expected"),
    [
        (f'pomdp {OBSERVED_STAGE} observable "won" = stage=2 & hit; {GUESS_MODULE}', 'Pmax=? [F "won"]', 0.7),
        (f'pomdp observable "score" = hit ? 9 : stage; {GUESS_MODULE}', 'Pmin=? [F "score">2 & "goal"]', 0.3),
        (f'pomdp {OBSERVED_STAGE} observable "goal" = stage=2; {GUESS_MODULE}', REACH_GOAL, 0.7),
        (f'pomdp observable "half" = stage/2; {GUESS_MODULE}', REACH_GOAL, 0.7),
        (f'pomdp observable "hint" = stage + (left ? 0.5 : 0); {GUESS_MODULE}', REACH_GOAL, 1),
        (f"pomdp {GUESS_MODULE} {OBSERVED_STAGE}", REACH_GOAL, 0.7),
        (f"pomdp {OBSERVED_STAGE} {GUESS_MODULE} observables left endobservables", REACH_GOAL, 1),
        (f"pomdp {OBSERVED_STAGE} /* observables left endobservables */ {GUESS_MODULE}", REACH_GOAL, 0.7),
        (f"{GUESS_MODULE} {OBSERVED_STAGE} pomdp", REACH_GOAL, 0.7),
        (f"{OBSERVED_STAGE} {GUESS_MODULE}", REACH_GOAL, 0.7),
        (GUESS_MODULE, REACH_GOAL, 1),
        (f"nondeterministic {GUESS_MODULE} // No line break follows.", "Pmax=? [F hit]", 1),
    ],
)
def test_declarations_are_read_as_prism_reads_them(text, formula, expected):
    assert solve_model(text, formula).property_value == pytest.approx(expected)


@pytest.mark.parametrize("name", ["model.pomdp", "model.MDP"])
def test_prism_model_is_recognized_by_content(name):
    assert solve_model(f"pomdp {OBSERVED_STAGE} {GUESS_MODULE}", name=name).value == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN_MDP.replace("(x'=2);", "(x'=unif([0..2]));"), "line 6: Storm.*lacks `unif`"),
        (PLAIN_MDP.replace("(x'=2);", "(x'=func(min, 2, 3));"), "line 6: Storm.*lacks `func`"),
        (PLAIN_MDP.replace("0.2:", "[0.1,0.3]:"), "line 5: Storm.*lacks an interval"),
        (PLAIN_MDP + "system m endsystem", "line 10: Storm.*lacks `system"),
        (PLAIN_MDP + "hole int k in {1, 2};", "line 10: Storm.*lacks PAYNT's `hole`"),
        ("// Nothing.", "no `module`"),
        (f'pomdp observable "ratio" = 1/stage; {GUESS_MODULE}', "'ratio' is infinite or undefined"),
        (f'pomdp observable "rest" = mod(3, stage); {GUESS_MODULE}', "'rest' is infinite or undefined"),
        (PLAIN_MDP.replace("mdp", "popta"), "its type is popta"),
        (PLAIN_MDP.replace("mdp", "stochastic"), "its type is stochastic"),
        (
            PLAIN_MDP + "observables x endobservables",
            "PRISM reads that as a POMDP, and Storm as fully observed",
        ),
        ("/* A\ncomment. */" + PLAIN_MDP.replace("x=1 ->", "x=1 -"), "model.prism: .*error at 7:"),
        (f'pomdp {OBSERVED_STAGE} observable "stage" = 1; {GUESS_MODULE}', "'stage' differs"),
        (f'pomdp observable "a" = 1; observable "a" = 2; {GUESS_MODULE}', "'a' is declared twice"),
    ],
)
def test_unsupported_model_raises_error_with_cause(text, message):
    with pytest.raises(clew.InputError, match=message):
        clew.load_world(write_model(text))


@pytest.mark.parametrize("label", ["", "go"])
def test_aliased_states_with_different_commands_of_one_label_are_ambiguous(label):
    commands = """[L] t=1 & s=1 -> (s'=3)&(t'=2);
      [L] t=1 -> (s'=4)&(t'=2);
      [L] t=1 & s=2 -> (s'=3)&(t'=2);""".replace("L", label)
    with pytest.raises(clew.InputError, match=r"\(s=1,t=1\) and \(s=2,t=1\).*ambiguous"):
        solve_model(ALIASED_POMDP % commands)
    observed_model = (ALIASED_POMDP % commands).replace("observables t", "observables s, t")
    assert solve_model(observed_model).value == pytest.approx(1)


@pytest.mark.parametrize(("label", "expected_action"), [("", "unlabelled#2"), ("go", "go#2")])
def test_aliased_states_may_share_several_commands_of_one_label(label, expected_action):
    commands = f"[{label}] t=1 -> (s'=s+2)&(t'=2); [{label}] t=1 -> (s'=s+1)&(t'=2);"
    solution = solve_model(ALIASED_POMDP % commands)
    assert solution.value == pytest.approx(0.75)
    assert solution.controller.rule(0, "t=1").action == expected_action


@pytest.mark.parametrize("action", ["heads", "tails"])
def test_either_name_selects_only_action_of_aliased_states(action):
    commands = "[heads] t=1 & s=1 -> (s'=3)&(t'=2); [tails] t=1 & s=2 -> (t'=2);"
    assert solve_model(ALIASED_POMDP % commands).value == pytest.approx(0.25)
    controller = clew.Controller([{"t=0": ("flip", 0), "t=1": (action, 0)}])
    assert clew.evaluate(controller, "model.prism", property=REACH_GOAL).value == pytest.approx(0.25)


def test_unlabelled_command_keeps_distinct_name_from_action_called_unlabelled():
    world = clew.load_world(write_model(PLAIN_MDP.replace("[a]", "[unlabelled]").replace("[b]", "[]")))
    assert sorted(world.spaces.actions) == ["__NOLABEL__", "c", "unlabelled"]


@pytest.mark.parametrize(
    ("operator", "expected"), [("R", 1.5), ("R{1}", 1.5), ('R{"time"}', 1), ("R{2}", 1), ("R{3}", 7)]
)
def test_reward_structure_is_selected_by_name_number_or_default(operator, expected):
    rewards = """rewards [a] true : 1; [b] true : 5; [c] true : 1; endrewards
      rewards "time" true : 1; endrewards
      rewards x=0 : 7; endrewards"""
    assert solve_model(PLAIN_MDP + rewards, f"{operator}min=? [F x>=2]").property_value == pytest.approx(
        expected
    )


def test_unnamed_reward_after_named_one_is_no_default():
    text = PLAIN_MDP + 'rewards "time" true : 1; endrewards rewards true : 3; endrewards'
    with pytest.raises(clew.InputError, match="must name a reward"):
        solve_model(text, "Rmin=? [F x>=2]")


def test_property_of_markov_chain_needs_no_direction():
    text = """dtmc module m x : [0..2]; [] x=0 -> 0.25:(x'=1) + 0.75:(x'=2); [] x=2 -> 0.5:(x'=0) + 0.5:true;
      endmodule rewards true : 1; endrewards"""
    assert solve_model(text, "P=? [x<2 U x=1]", "chain.pm").property_value == pytest.approx(0.25)
    # v = 1 + 0.75 (2 + v)
    assert solve_model(text, "R=? [F x=1]", "chain.pm").property_value == pytest.approx(10)
    assert solve_model(text, "R=? [F x=2]", "chain.pm").property_value == float("inf")


@pytest.mark.parametrize(
    ("selector", "const", "expected"),
    [
        ("win", None, 0.5),
        ('"win"', "open=1", 0.5),
        (2, None, 0.8),
        ("lose", None, 0.8),
        ("4", None, 0.2),
        ("5", "open=2", 0.8),
        ("6", None, 1),
        ("other.props:lose", None, 0.8),
        ("other.props:4", None, 0.2),
    ],
)
def test_property_is_selected_from_file_and_stored_as_text(selector, const, expected):
    property_path = Path("other.props" if ":" in str(selector) else "model.props")
    property_path.write_text(PROPERTY_FILE)
    solution = solve_model(PLAIN_MDP, selector, const=const)
    assert solution.property_value == pytest.approx(expected)
    property_path.unlink()
    assert clew.evaluate(solution.controller, "model.prism").property_value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        (None, r'6 properties: \(1\) "win".*\(2\) "lose".*--property 1'),
        ("model.props", r"6 properties.*FILE:1"),
        ("wim", r"no property 'wim'.*\(1\) \"win\""),
        ("7", "no property '7'"),
        ("3", "Cannot read the property 'filter"),
        ("5", "--const open="),
    ],
)
def test_unselected_property_raises_error_that_lists_choices(selector, message):
    Path("model.props").write_text(PROPERTY_FILE)
    with pytest.raises(clew.InputError, match=message):
        solve_model(PLAIN_MDP, selector)


@pytest.mark.parametrize("properties", [PROPERTY_FILE, 'Pmax=? [X "goal"]'])
def test_inspect_needs_no_choice_of_property(properties):
    Path("model.props").write_text(properties)
    result = run_cli("inspect", write_model(PLAIN_MDP), "--json")
    assert json.loads(result.stdout)["states"] == 4


# On the grid, east, south, east, south... takes 23 steps in total from the eight starts. The cryptographers'
# protocol reveals nothing about which of two paid.
@pytest.mark.parametrize(
    ("model", "selector", "expected"),
    [("3x3grid", "grid.props", 2.875), ("crypt3", "crypt.props:1", 0.5), ("crypt3", "crypt.props:2", 0.5)],
)
def test_prism_examples_are_solved_with_their_properties(data_directory, model, selector, expected):
    directory = data_directory / "prism"
    solution = clew.learn(
        directory / f"{model}.prism", property=directory / selector, parameters={"effort": 0.05}
    )
    assert solution.property_value == pytest.approx(expected, rel=1e-3)
