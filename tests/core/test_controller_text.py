"""A controller's text: how it is printed, and how edited text is read back."""

import itertools
import re
from pathlib import Path

import pytest

import clew
from clew.core.conditions import Count, Membership, Threshold
from clew.core.features import Feature, FeatureKind
from clew.core.tree import Branch, Leaf

SERVICE = Branch(Count(("wear[0]", "wear[1]", "wear[2]"), ">=", 3), Leaf("repair", 1), Leaf("run"))
PUMPS = clew.Controller(
    [
        Branch(
            Threshold("fuel", "<=", 2),
            Leaf("refuel"),
            Branch(
                Membership("load", ("low", None)),
                Branch(Threshold("fuel", ">", -0.5, "demand"), Leaf("run"), Leaf("wait")),
                SERVICE,
            ),
        ),
        Branch(Membership("alarm", (True,)), Leaf("wait", 0), SERVICE),
    ],
    world_actions=["run", "wait", "repair", "refuel"],
    options={"const": {"n": 3}},
    node_names=["normal", "after repair"],
    features=[
        Feature("fuel", FeatureKind.INTEGER),
        Feature("demand", FeatureKind.REAL),
        Feature("alarm", FeatureKind.BOOLEAN),
        Feature("load", FeatureKind.CATEGORICAL, ("high", "low"), is_optional=True),
        *(Feature(f"wear[{index}]", FeatureKind.INTEGER) for index in range(3)),
    ],
    availability=Branch(Threshold("fuel", "<=", 0), ("refuel",), ("run", "wait", "repair", "refuel")),
)
PUMP_RULES = """\
node normal:
    if fuel <= 2: refuel
    elif load in (low, absent):
        if fuel - demand > -0.5: run
        else: wait
    else: use shared_1

node "after repair":
    if alarm: wait -> normal
    else: use shared_1

subtree shared_1:
    if any of wear[0..2] >= 3: repair -> "after repair"
    else: run"""
PUMP_TEXT = f"""\
clew controller text 1
options: {{"const": {{"n": 3}}}}
world_actions: ["run", "wait", "repair", "refuel"]
features:
    fuel: integer
    demand: real
    alarm: boolean
    load: categorical (high, low) or absent
    wear[0..2]: integer
{PUMP_RULES}
available:
    if fuel <= 0: refuel
    else: run, wait, repair, refuel
"""
TABLE_TEXT = """\
clew controller text 1
node search:  # Heads north.
    on 0011, 0101: north
    on "#.G": south -> back
node back:
    else: east -> search
"""


def load_text(text):
    Path("edited.txt").write_text(text, "utf-8")
    return clew.Controller.load("edited.txt")


def test_print_gives_the_rules():
    assert str(PUMPS) == PUMP_RULES
    assert "fuel &lt;= 2: refuel" in PUMPS._repr_html_()


def test_handwritten_and_exported_text_give_the_same_controller():
    assert load_text(PUMP_TEXT) == PUMPS
    assert load_text(PUMPS.to_text()) == PUMPS


def test_table_text_has_named_nodes_comments_and_lists():
    expected_nodes = [
        {"0011": ("north", 0), "0101": ("north", 0), "#.G": ("south", 1)},
        {"*": ("east", 0)},
    ]
    assert load_text(TABLE_TEXT) == clew.Controller(expected_nodes, node_names=["search", "back"])


def test_table_round_trips_with_special_names_and_all_metadata():
    names = [
        'a"b\\',
        "if",
        "else",
        "é\n\u2028\u202e",
        "",
        " a",
        "-",
        "a->b",
        "1..2",
        "# x",
        "[2,-1]",
        "\ud800",
    ]
    controller = clew.Controller(
        [{name: (names[index - 1], index % 3) for index, name in enumerate(names)}, {}, {"*": ("if", 2)}],
        world="a # b.txt",
        options={"slip": 1e-05, "goal": [[5, -8]], "env": {"map": None, "on": True}},
        world_sha256="0" * 64,
        world_actions=names,
        told=[],
        warning='It "never"  arrives.',
        node_names=["2", "use", "→"],
    )
    assert load_text(controller.to_text()) == controller


def test_node_numbers_are_names_when_nodes_are_reordered():
    controller = load_text("clew controller text 1\nnode 1: a -> 0\nnode 0: b -> 1")
    assert controller.nodes == (Leaf("a", 1), Leaf("b", 0))
    assert controller.node_names == ("1", "0")


@pytest.mark.parametrize(
    "expression",
    [
        "a and x > 1 or not b",
        "not (a or b) and x != 2",
        "a or b and x not in (0, 1)",
        "not not a and (x-y >= 1 or x - y < 0)",
    ],
)
def test_boolean_operators_agree_with_python(expression):
    features = "features:\n a: boolean\n b: boolean\n x: integer\n y: integer"
    controller = load_text(f"clew controller text 1\n{features}\nnode 0:\n\tif {expression}: yes\n\telse: no")
    for values in itertools.product([False, True], [False, True], range(3), range(3)):
        record = dict(zip("abxy", values, strict=True))
        assert (controller.rule(0, record).action == "yes") == eval(expression, {}, record)


@pytest.mark.parametrize(
    ("original", "replacement", "line_number", "message"),
    [
        ("text 1", "text 2", 1, "reads version 1 of the text format, not 2"),
        ("clew controller text 1\n", "", 1, "The first line must be"),
        ("options", "option", 2, "Did you mean 'options'"),
        ('{"const": {"n": 3}}', "[1]", 2, "Bad options"),
        ('"refuel"]', '"refuel"', 3, "not valid JSON"),
        ("demand: real", "fuel: real", 6, "listed twice"),
        ("demand: real", "demand: float", 6, "found `float`"),
        ("wear[0..2]: integer", "wear[2..0]: integer", 9, "must have from 1"),
        ("if fuel <= 2", "if feul <= 2", 11, "Did you mean 'fuel'"),
        ("if fuel <= 2", "if fuel = 2", 11, "found `=`"),
        ("if fuel <= 2", "if fuel <= 2,5", 11, "Expected `:`, but found `,`"),
        ("if fuel <= 2", "if fuel", 11, "needs a comparison"),
        ("if fuel <= 2", "if load <= 2", 11, "has no order"),
        ("2: refuel", "2: refeul", 11, "Did you mean 'refuel'"),
        ("2: refuel", "2:", 11, "Expected a rule"),
        ("2: refuel", "2: refuel\n        run", 12, "Unexpected indentation"),
        ("(low, absent)", "(lwo, absent)", 12, "Did you mean 'low'"),
        ("elif load", "if load", 12, "Expected `elif` or `else`"),
        ("        else: wait\n", "", 13, "has no `else`"),
        ("        else: wait", "      else: wait", 14, "differs from that of line 13"),
        ("else: use shared_1", "else: use shared_2", 15, "Unknown subtree"),
        ("else: use shared_1", "else: run\n    else: wait", 16, "never reached"),
        ('node "after repair"', "node normal", 17, "already on line 10"),
        ('node "after repair"', 'node "after repair', 17, "no closing quote"),
        ("-> normal", "-> norml", 18, "Did you mean 'normal'"),
        ("    if alarm", "if alarm", 18, "must be indented"),
        ("any of", "at least 4 of", 22, "cannot have the minimum 4"),
        ("    else: run\n", "    else: use shared_1\n", 23, "uses itself"),
        ("available:", "subtree spare: run\navailable:", 24, "No node uses"),
    ],
)
def test_tree_errors_name_the_line(original, replacement, line_number, message):
    with pytest.raises(clew.InputError, match=rf"^edited.txt, line {line_number}: .*{re.escape(message)}"):
        load_text(PUMP_TEXT.replace(original, replacement, 1))


@pytest.mark.parametrize(
    ("original", "replacement", "line_number", "message"),
    [
        ('"#.G"', "0101", 4, "already has a rule for '0101'"),
        ('"#.G"', "#.G", 4, "Expected an observation"),
        ("else: east", "if x: east", 6, "Expected `on` or `else`"),
        ("node back", "available: east\nnode back", 5, "applies to trees"),
    ],
)
def test_table_errors_name_the_line(original, replacement, line_number, message):
    with pytest.raises(clew.InputError, match=rf"^edited.txt, line {line_number}: .*{re.escape(message)}"):
        load_text(TABLE_TEXT.replace(original, replacement, 1))


def test_edited_text_is_evaluated_with_its_stored_options():
    Path("row.txt").write_text("S..G")
    controller = clew.Controller([{"*": ("west", 0)}], options={"max_steps": 7})
    Path("edited.txt").write_text(controller.to_text())
    assert clew.evaluate("edited.txt", "row.txt").value == -7
    Path("edited.txt").write_text(controller.to_text().replace("west", "east"))
    assert clew.evaluate("edited.txt", "row.txt").value == 100 - 3


@pytest.mark.parametrize(
    ("pattern", "rule_count"), [("text\n(clew controller", 6), (r'json\n(\{[^\n]*"version": 2', 3)]
)
def test_documented_trees_load(pattern, rule_count):
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text()
    controller = load_text(re.search(f"```{pattern}.*?)```", page, re.DOTALL)[1])
    assert controller.rule_count == rule_count
