"""`evaluate` names the rules for observations that the world lacks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import TIGER_POMDP, load_maze, run_cli

import clew
from clew.core.conditions import Membership
from clew.core.features import Feature, FeatureKind
from clew.core.tree import Branch, Leaf


def add_rule(controller, observation):
    first, *others = controller.tables
    return replace(controller, nodes=[{**first, observation: next(iter(first.values()))}, *others])


def list_unmatched(controller, world, **options):
    rules = clew.evaluate(controller, world, **options).unmatched_rules
    return [(rule.observation, rule.nearest) for rule in rules]


def test_a_misspelled_observation_is_named_with_the_nearest():
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    controller = clew.Controller([{"*": ("listen", 1)}, {"hear-L": ("right", 0), "haer-R": ("left", 0)}])
    controller.save("controller.json")
    evaluation = clew.evaluate(controller, "tiger.POMDP")
    assert evaluation["unmatched_rules"] == [{"observation": "haer-R", "nodes": [1], "nearest": "hear-R"}]
    assert "'haer-R' in node 1 never applies" in evaluation.warning
    assert "'hear-R'" in run_cli("evaluate", "controller.json", "tiger.POMDP").output
    assert "'hear-R'" in run_cli("evaluate", "controller.json", "tiger.POMDP", "--discount", "0.5,0.9").output


@pytest.mark.parametrize(
    ("sensor", "malformed"), [("walls", "10110"), ("position", "0;0"), ("neighbours", "##.####")]
)
def test_another_maze_reports_only_malformed_names(sensor, malformed):
    controller = clew.learn(load_maze("S..../####./G....", sensor=sensor)).controller
    Path("other.txt").write_text("S.G")
    assert list_unmatched(controller, "other.txt") == []
    assert [name for name, _ in list_unmatched(add_rule(controller, malformed), "other.txt")] == [malformed]


def test_a_position_is_reported_on_the_same_map_unless_it_is_blocked():
    controller = clew.learn(load_maze("S..G/....", sensor="position")).controller
    assert list_unmatched(add_rule(controller, "22,1"), "maze.txt", slip=0.1) == [("22,1", "2,1")]
    assert list_unmatched(controller, "maze.txt", block="1,0,1,0") == []


def test_a_family_has_the_observations_of_all_its_members():
    controller = clew.Controller([{"1011": ("east", 0), "101": ("east", 0), "*": ("east", 0)}])
    Path("a.txt").write_text("S.G")
    Path("b.txt").write_text("S..G")
    assert [name for name, _ in list_unmatched(controller, ["a.txt", "b.txt"])] == ["101"]


def test_a_simulator_reports_only_names_of_another_form():
    controller = clew.Controller([{"[20,10,0]": ("0", 0), "[4,1,1]": ("1", 0), "*": ("0", 0)}])
    assert list_unmatched(controller, "gym:Blackjack-v1") == []
    assert [name for name, _ in list_unmatched(add_rule(controller, "(13, 10, 0)"), "gym:Blackjack-v1")] == [
        "(13, 10, 0)"
    ]


def test_a_discrete_space_reports_an_integer_outside_it():
    controller = clew.Controller([{"0": ("1", 0), "155": ("1", 0), "*": ("2", 0)}])
    assert list_unmatched(controller, "gym:FrozenLake-v1", stepped=True) == [("155", "15")]


def test_a_log_reports_an_unseen_name_only_if_the_controller_was_made_from_it():
    rows = [
        f"{episode},{['dry', 'wet'][episode % 2]},{episode % 3},{episode % 3},dry,1,0"
        for episode in range(90)
    ]
    Path("log.csv").write_text(
        "\n".join(["episode,observation,action,reward,next_observation,terminated,truncated", *rows])
    )
    controller = add_rule(clew.learn("log.csv").controller, "wett")
    assert list_unmatched(controller, "log.csv") == [("wett", "wet")]
    assert list_unmatched(replace(controller, world_sha256="another"), "log.csv") == []


def test_a_tree_reports_a_category_or_an_optional_feature_that_the_world_lacks():
    world = clew.from_arrays(
        np.full((1, 2, 2), 0.5), [0, 1], 0, actions=["a"], observations=["load=low", "load=high"]
    )
    features = [
        Feature("load", FeatureKind.CATEGORICAL, ("low", "hihg")),
        Feature("laod", FeatureKind.BOOLEAN, is_optional=True),
    ]
    inner = Branch(Membership("laod", (True,)), Leaf("a"), Leaf("a", 0))
    controller = clew.Controller(
        [Branch(Membership("load", ("low", "hihg")), Leaf("a"), inner)], features=features
    )
    assert list_unmatched(controller, world) == [("laod", "load"), ("load=hihg", "load=high")]
