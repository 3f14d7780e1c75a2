"""Features, conditions, and controllers whose nodes are decision trees."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clew import Controller, InputError
from clew.core.conditions import Count, Membership, Threshold
from clew.core.features import Feature, FeatureKind, FeatureTable, format_record, parse_record
from clew.core.spaces import Spaces
from clew.core.table_nodes import Rule
from clew.core.tree import Branch, Leaf

RECORDS = [
    {"x": 0, "y": 2, "load": "low", "alarm": False, "level": 0.5},
    {"x": 3, "y": 1, "load": "high", "alarm": True},
    {"x": 2, "y": 2, "load": "high", "alarm": False, "level": 2},
]
TABLE = FeatureTable.from_records(RECORDS)
ACTIONS = ("run", "stop", "wait")


def make_spaces(records=RECORDS):
    names = [format_record(record) for record in records]
    allowed = np.ones((len(records), len(ACTIONS)), bool)
    return Spaces(ACTIONS, names, allowed, has_goal=False, features=FeatureTable.from_records(records))


def make_controller(**changes):
    shared = Branch(Threshold("x", "<=", 0, "y"), Leaf("run"), Leaf("stop", 0))
    nodes = [Branch(Membership("alarm", (True,)), Leaf("wait", 1), shared), shared]
    return Controller(**{"nodes": nodes, "features": TABLE.features} | changes)


def test_kinds_are_inferred_and_records_are_recovered():
    assert TABLE.features == (
        Feature("x", FeatureKind.INTEGER),
        Feature("y", FeatureKind.INTEGER),
        Feature("load", FeatureKind.CATEGORICAL, ("high", "low")),
        Feature("alarm", FeatureKind.BOOLEAN),
        Feature("level", FeatureKind.REAL, is_optional=True),
    )
    assert [TABLE.get_record(row) for row in range(3)] == RECORDS


@given(st.dictionaries(st.text(), st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()))
def test_a_record_is_recovered_from_its_name(record):
    assert repr(parse_record(format_record(record))) == repr(record)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (Threshold("x", "<=", 2), [True, False, True]),
        (Threshold("x", ">", 0, "y"), [False, True, False]),
        (Threshold("level", "<", 9), [True, False, True]),
        (Threshold("level", ">=", 1), [False, False, True]),
        (Membership("load", ("high",)), [False, True, True]),
        (Membership("level", (None, 2)), [False, True, True]),
        (Membership("alarm", (False,)), [True, False, True]),
        (Count(("x", "y"), ">=", 3), [False, True, False]),
        (Count(("x", "y", "level"), "==", 2, 2), [False, False, True]),
    ],
)
def test_a_condition_agrees_on_records_and_tables(condition, expected):
    assert [condition.test_record(record) for record in RECORDS] == expected
    assert condition.test_table(TABLE).tolist() == expected


def test_trees_expand_to_a_table():
    table = make_controller().to_table(make_spaces())
    assert table.action.tolist() == [[0, 2, 0], [0, 1, 0]]
    assert table.target.tolist() == [[0, 1, 0], [1, 0, 1]]


def test_a_tree_acts_on_an_observation_that_it_never_saw():
    record = {"x": 70, "y": -4, "load": "medium", "alarm": False}
    assert make_controller().rule(1, record) == Rule("stop", 0)
    assert make_controller().rule(1, "x=70,y=71,load=low,alarm=true") == Rule("run", 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"x": "3"}, "integer feature 'x' is '3'"), ({"y": None}, "'y' is missing"), ({"lod": 1}, "'load'")],
)
def test_a_tree_rejects_an_observation_of_the_wrong_form(change, message):
    with pytest.raises(InputError, match=message):
        make_controller().rule(0, RECORDS[0] | change)


def test_an_action_that_is_not_enabled_falls_back_to_the_first_that_is():
    availability = Branch(Membership("load", ("high",)), ("wait", "stop"), ACTIONS)
    controller = make_controller(availability=availability)
    assert controller.to_table(make_spaces()).action.tolist() == [[0, 2, 2], [0, 1, 2]]
    assert controller.rule(1, RECORDS[2]) == Rule("wait", 1)


def test_a_subtree_counts_once_across_nodes_but_each_time_within_a_node():
    assert make_controller().rule_count == 3
    shared = make_controller().nodes[1]
    assert make_controller(nodes=[Branch(Membership("alarm", (True,)), shared, shared)]).rule_count == 4
    assert make_controller(nodes=[Leaf("run", 0), Leaf("run", 0)]).rule_count == 2


def test_trees_are_saved_as_version_2(tmp_path):
    controller = make_controller(availability=Branch(Count(("x", "y"), ">", 2), ("stop",), ACTIONS))
    controller.save(tmp_path / "controller.json")
    assert json.loads((tmp_path / "controller.json").read_text())["version"] == 2
    assert Controller.load(tmp_path / "controller.json") == controller


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (Leaf("run", 1), "node 1, which does not exist"),
        (Branch(Threshold("load", "<=", 1), Leaf("run"), Leaf("stop")), "has no order"),
        (Branch(Membership("load", ("hihg",)), Leaf("run"), Leaf("stop")), "Did you mean 'high'"),
        (Branch(Threshold("z", "<=", 1), Leaf("run"), Leaf("stop")), "Unknown feature 'z'"),
    ],
)
def test_an_invalid_tree_is_rejected(tree, message):
    with pytest.raises(InputError, match=message):
        make_controller(nodes=[tree])


def test_a_world_that_lacks_a_feature_is_rejected():
    with pytest.raises(InputError, match="reads the feature 'y'"):
        make_controller().to_table(make_spaces([{"x": 1}]))
