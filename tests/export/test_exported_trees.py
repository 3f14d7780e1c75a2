"""Every export of a tree controller agrees with the controller."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from exported import load_exported_python, requires_c_compiler, run_exported_c
from support import run_cli

import clew
from clew.core.conditions import Count, Membership, Threshold
from clew.core.features import Feature, FeatureKind, FeatureTable, format_record
from clew.core.tree import Branch, Leaf

ACTIONS = ["run", "if", 'say "é" */', "a-b", "a_b"]
NODE_NAMES = ["start", "*/ \\", "else", "Start"]
# The values of each feature. None makes it optional.
DOMAINS = {
    "fuel": [-2, 0, 1, 5, 2**40],
    "Fuel": [0, 3, None],
    "int": [0.1, -2.5, 1e-07, 3.0, 1 / 3],
    'a "b",c=\\': [0.5, 2.0, None],
    "alarm": [False, True],
    "is_invalid": [False, True, None],
    "wear[0]": [0, 1, 2],
    "wear[1]": [0, 1, 2, None],
    "wear[2]": [0, 1, 2],
    "action": ["run", "other", "1", "true", "a b", "??/", "é\n"],
    "温度": ["低", "高", None],
    "mixed": [2, "2", "absent"],
    "cell[1][0]": ["wall", "key"],
    "cell[1][1]": ["wall", "key"],
}
NUMERIC_NAMES = ["fuel", "Fuel", "int", 'a "b",c=\\', "wear[0]", "wear[1]", "wear[2]"]
FEATURES = FeatureTable.from_records(
    [{name: values[row % len(values)] for name, values in DOMAINS.items()} for row in range(7)]
).features
HORIZON = 4


def choose(rng, options):
    return options[rng.integers(len(options))]


def choose_several(rng, options, max_count):
    return tuple(options[index] for index in rng.permutation(len(options))[: rng.integers(1, max_count + 1)])


def generate_condition(rng):
    operator = choose(rng, ["<=", "<", ">=", ">"])
    match rng.integers(6):
        case 0:
            name = choose(rng, NUMERIC_NAMES)
            return Threshold(name, operator, choose(rng, [v for v in DOMAINS[name] if v is not None]))
        case 1:
            return Threshold(
                choose(rng, NUMERIC_NAMES), operator, choose(rng, [0, -1, 0.5]), choose(rng, NUMERIC_NAMES)
            )
        case 2:
            names = choose(rng, [("wear[0]", "wear[1]", "wear[2]"), choose_several(rng, NUMERIC_NAMES, 5)])
            return Count(names, choose(rng, [operator, "=="]), 1, int(rng.integers(len(names))) + 1)
        case 3:
            names, value = choose(
                rng,
                [
                    (("cell[1][0]", "cell[1][1]"), "key"),
                    (("Fuel", "温度"), None),
                    (("alarm", "is_invalid"), False),
                ],
            )
            return Count(names, "==", value, choose(rng, [1, 2]))
    name = choose(rng, list(DOMAINS))
    return Membership(name, choose_several(rng, DOMAINS[name], 2))


def generate_trees(rng, count, generate_leaf):
    """Return `count` trees, which reuse each other's subtrees at random."""
    branches = []

    def generate_tree(depth):
        draw = rng.random()
        if draw < 0.15 and branches:
            return choose(rng, branches)
        if draw > 0.9 - 0.15 * depth:
            return generate_leaf()
        branches.append(Branch(generate_condition(rng), generate_tree(depth + 1), generate_tree(depth + 1)))
        return branches[-1]

    return [generate_tree(0) for _ in range(count)]


def generate_controller(rng):
    node_count = int(rng.integers(1, 5))
    nodes = generate_trees(
        rng, node_count, lambda: Leaf(choose(rng, ACTIONS), choose(rng, [None, *range(node_count)]))
    )
    return clew.Controller(
        nodes,
        features=FEATURES,
        world_actions=ACTIONS,
        node_names=choose(rng, [None, NODE_NAMES[:node_count]]),
        availability=choose(rng, [None, *generate_trees(rng, 1, lambda: choose_several(rng, ACTIONS, 5))]),
    )


def generate_records(rng, count):
    return [{name: choose(rng, values) for name, values in DOMAINS.items()} for _ in range(count)]


def compute_exported_value(exported, records, transitions, rewards):
    """Return the expected return from state 0, by carrying the distribution of (state, node) forward."""
    distribution = {(0, 0): 1.0}
    value = 0
    for _ in range(HORIZON):
        successors = {}
        for (state, node), probability in distribution.items():
            exported.node = node
            action = ACTIONS.index(exported.act(records[state]))
            value += probability * rewards[state, action]
            for next_state, step_probability in enumerate(transitions[action, state]):
                key = (next_state, exported.node)
                successors[key] = successors.get(key, 0) + probability * step_probability
        distribution = successors
    return value


@requires_c_compiler
@pytest.mark.parametrize("seed", range(25))
def test_score_table_python_c_and_text_agree_on_random_trees(seed):
    rng = np.random.default_rng(seed)
    controller = generate_controller(rng)
    records = generate_records(rng, 40)
    names = list(map(format_record, records))
    transitions = rng.dirichlet(np.ones(len(records)), (len(ACTIONS), len(records)))
    rewards = rng.normal(size=(len(records), len(ACTIONS)))
    world = clew.from_arrays(transitions, rewards, 0, actions=ACTIONS, observations=names, max_steps=HORIZON)

    table = controller.to_table(world.spaces)
    rows = rng.integers(len(records), size=300)
    node = 0
    expected_actions = []
    for row in rows:
        expected_actions.append(ACTIONS[table.action[node, row]])
        node = table.target[node, row]
    for observations in (records, names):
        exported = load_exported_python(controller)
        assert [exported.act(observations[row]) for row in rows] == expected_actions
    compiler = ["c++"] if seed % 5 == 0 else ["cc", "-std=c99"]
    assert run_exported_c(controller, [names[row] for row in rows], compiler=compiler) == expected_actions

    clew.export(controller, "text", out="controller.txt")
    assert clew.Controller.load("controller.txt") == controller
    expected_value = compute_exported_value(load_exported_python(controller), records, transitions, rewards)
    assert clew.evaluate("controller.txt", world).value == pytest.approx(expected_value)


PUMP = clew.Controller(
    [
        Branch(
            Threshold("level", "<=", 2.5),
            Leaf("refill", 1),
            Branch(Membership("load", ("high",)), Leaf("stop"), Leaf("run")),
        ),
        Branch(Count(("wear[0]", "wear[1]"), ">=", 3), Leaf("stop"), Leaf("run", 0)),
    ],
    node_names=["normal", "refilled"],
    features=[
        Feature("level", FeatureKind.REAL, is_optional=True),
        Feature("load", FeatureKind.CATEGORICAL, ("high", "low")),
        Feature("wear[0]", FeatureKind.INTEGER),
        Feature("wear[1]", FeatureKind.INTEGER),
    ],
)
PUMP_RECORD = {"level": 1.0, "load": "high", "wear[0]": 0, "wear[1]": 3}


def test_python_takes_numpy_values_arrays_and_absent_features():
    exported = load_exported_python(PUMP)
    assert exported.act({"load": "unseen", "wear": np.array([0, 0])}) == "run"
    assert exported.act(PUMP_RECORD | {"level": np.nan}) == "stop"
    assert exported.act(PUMP_RECORD | {"level": np.float32(2.5)}) == "refill"
    assert exported.act(PUMP_RECORD) == "stop"
    exported.reset()
    assert exported.act(PUMP_RECORD) == "refill"


@pytest.mark.parametrize(
    ("observation", "error_type", "message"),
    [
        (PUMP_RECORD | {"levle": 1}, ValueError, "Unknown feature 'levle'"),
        (PUMP_RECORD | {"load": None}, ValueError, "'load' is missing"),
        (None, ValueError, "'load' is missing"),
        ((1.0, "high", 0, 3), ValueError, "Unknown feature"),
        ({"load": "low", "wear": [0, 0, 0]}, ValueError, r"Unknown feature 'wear\[2\]'"),
        ("load=low,wear[0]", ValueError, "Expected features"),
        ("load=very low,wear[0]=0,wear[1]=0", ValueError, "in double quotes"),
        ("load=very-low,wear[0]=0,wear[1]=0", ValueError, "in double quotes"),
        ("load=low, wear[0]=0, wear[1]=0", ValueError, "Expected features"),
        (PUMP_RECORD | {"level": "1"}, TypeError, "real feature 'level' is '1'"),
        (PUMP_RECORD | {"level": True}, TypeError, "'level' is True"),
        (PUMP_RECORD | {"wear[0]": 0.5}, TypeError, "is 0.5"),
        (PUMP_RECORD | {"load": 1}, TypeError, "'load' is 1"),
    ],
)
def test_python_rejects_an_observation_that_does_not_fit(observation, error_type, message):
    exported = load_exported_python(PUMP)
    with pytest.raises(error_type, match=message):
        exported.act(observation)
    assert exported.node == 0


def test_python_plays_a_gymnasium_environment():
    features = clew.load_world("gym:Blackjack-v1").spaces.features.features
    tree = Branch(Threshold("observation[0]", "<", 17), Leaf("1"), Leaf("0"))
    exported = load_exported_python(clew.Controller([tree], features=features))
    env = gymnasium.make("Blackjack-v1")
    observations = [env.reset(seed=seed)[0] for seed in range(30)]
    assert list(map(exported.act, observations)) == [int(total < 17) for total, _, _ in observations]
    assert exported.act((12, 3, True)) == 1
    assert exported.act("[20,3,0]") == "0"


@requires_c_compiler
def test_c_takes_a_struct_of_features():
    statements = """
    clew_features features = clew_create_features();
    #define ACT printf("%s%c", clew_action_name(clew_act(&controller, features)), 0)
    ACT;
    features.load = CLEW_LOAD_HIGH; ACT;
    features.has_level = true; features.level = 2.5; ACT;
    if (controller.node != CLEW_NODE_REFILLED) return 1;
    features.wear[1] = 3; ACT;"""
    assert run_exported_c(PUMP, statements=statements) == ["run", "stop", "refill", "stop"]


@requires_c_compiler
def test_c_has_no_rule_for_a_name_that_does_not_fit():
    suffixes = ["", ",load=1", ",load=low,", ",load=low,x=1", ",load=low,level=a", ",load=", ',load="low']
    names = [f"wear[0]=0,wear[1]=0{suffix}" for suffix in suffixes]
    names += ["", "nothing", "load=low,wear[0]=0.5,wear[1]=0", f"load=low,wear[0]=0,wear[1]={10**30}"]
    names += [f"load={text},wear[0]=0,wear[1]=0" for text in ("very low", "very-low")]
    valid_names = [f"wear[1]=0,load={text},wear[0]=0" for text in ("high", '"high"', "higher", '"very low"')]
    assert run_exported_c(PUMP, names + valid_names) == [""] * len(names) + ["stop", "stop", "run", "run"]


@requires_c_compiler
@pytest.mark.parametrize("is_nested", [False, True])
def test_the_deepest_tree_is_exported(is_nested):
    tree = Leaf("a0")
    for limit in range(1, 251):
        leaf = Leaf(f"a{limit}")
        tree = (
            Branch(Threshold("x", "<", limit), tree, leaf)
            if is_nested
            else Branch(Threshold("x", ">=", limit), leaf, tree)
        )
    controller = clew.Controller([tree], features=[Feature("x", FeatureKind.INTEGER)])
    names = [f"x={value}" for value in range(251)]
    expected_actions = [f"a{value}" for value in range(251)]
    assert list(map(load_exported_python(controller).act, names)) == expected_actions
    assert run_exported_c(controller, names) == expected_actions
    clew.export(controller, "text", out="deep.txt")
    assert clew.Controller.load("deep.txt") == controller


@requires_c_compiler
def test_a_tree_without_features_is_exported():
    controller = clew.Controller([Leaf("a", 1), Leaf("b")])
    assert list(map(load_exported_python(controller).act, [None, {}, "nothing"])) == ["a", "b", "b"]
    assert run_exported_c(controller, ["nothing", "x=1", "nothing"]) == ["a", "", "b"]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_dot_shows_every_line_of_the_rules():
    controller = replace(generate_controller(np.random.default_rng(0)), availability=None)
    graph = json.loads(
        subprocess.check_output(["dot", "-Tjson"], input=clew.export(controller, "dot").encode())
    )
    lines = [
        part["text"] for vertex in graph["objects"] for part in vertex.get("_ldraw_", []) if "text" in part
    ]
    assert sorted(lines) == sorted(filter(None, str(controller).splitlines()))


@pytest.mark.parametrize("export_format", ["pg", "drn"])
def test_a_tree_and_its_table_give_the_same_graph_and_chain(export_format):
    transitions = np.random.default_rng(0).dirichlet(np.ones(3), (2, 3))
    world = clew.from_arrays(
        transitions, np.eye(3, 2), 0, actions=["a", "b"], observations=["x=0", "x=1", "x=2"]
    )
    trees = [Branch(Threshold("x", "<=", 1), Leaf("a"), Leaf("b", 1)), Leaf("b", 0)]
    tree_controller = clew.Controller(trees, features=[Feature("x", FeatureKind.INTEGER)])
    table_controller = clew.Controller([{"x=2": ("b", 1), "*": ("a", 0)}, {"*": ("b", 0)}])
    expected = clew.export(table_controller, export_format, world=world)
    assert clew.export(tree_controller, export_format, world=world) == expected


@pytest.mark.parametrize("export_format", ["text", "python", "c", "dot"])
def test_the_warning_precedes_the_rules(export_format):
    replace(PUMP, warning="Not recommended.").save("controller.json")
    run_cli("export", "controller.json", "--to", export_format, "--out", "exported")
    text = Path("exported").read_text()
    assert text.index("Not recommended.") < text.index("refill")
