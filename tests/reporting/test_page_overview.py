"""The sections of `replay.html` that say what a controller does and when it fails."""

from dataclasses import replace

import numpy as np
import pytest
from explained_models import create_crossing_controller, load_crossing

import clew
from clew.core.conditions import Membership, Threshold
from clew.core.tree import Branch, Leaf
from clew.display.numbers import format_share
from clew.envs.code.docstrings import list_method_docstrings
from clew.explanation.behavior import Episode
from clew.explanation.sampled_behavior import SampledBehavior
from clew.reporting.replay_rules import _round_share
from clew.reporting.result_facts import find_smaller_controller
from clew.reporting.solution_page import build_solution_replay
from clew.simulation.rollout import RecordedStep


class Counter:
    """It counts from 0 to 59, one step for each."""

    actions = ("low", "high", "odd")
    discount = 1.0
    max_steps = 60

    def reset(self, rng):
        return 0, {"count": 0}

    def step(self, state, action, rng):
        return (state + 1) % 60, {"count": (state + 1) % 60}, 0.0, False


class Machine:
    """It breaks with probability 0.1, and the next step repairs it at a cost of 50 or 55."""

    actions = ("run", "repair")
    discount = 0.5
    max_steps = None

    def reset(self, rng):
        return False, {"broken": False}

    def step(self, state, action, rng):
        is_broken = not state and rng.bernoulli(0.1)
        cost = rng.choice([50, 55]) if state else rng.choice([0, 1])
        return is_broken, {"broken": is_broken}, -float(cost), False


def build_page_data(controller, world, extras=None):
    assessment = clew.evaluate(controller, world).tasks[0]
    return build_solution_replay(controller, world, world.tasks[0], assessment, extras or {})[0]


def create_controller(world, trees):
    return clew.Controller(trees, features=world.spaces.features.features)


def test_large_controller_has_a_summary_with_its_match_fraction():
    world = clew.load_world(Counter())
    # Node 0 covers counts 0 to 29. Node 1 covers 30 to 59, and takes "high".
    low_tree = high_tree = Leaf("low", 1)
    for count in range(29):
        low_tree = Branch(Membership("count", (count,)), Leaf("low"), low_tree)
    for count in range(30, 60):
        high_tree = Branch(Membership("count", (count,)), Leaf("high"), high_tree)
    document = build_page_data(create_controller(world, [low_tree, high_tree]), world)["document"]
    assert document["all_rules"] is None
    assert sorted(document["rule_summary"]["rows"]) == [
        ["count <= 29", "low", "50%", "100%"],
        ["count > 29", "high", "50%", "100%"],
    ]

    # No tree of 8 rules can give an action that changes at every step.
    tree = Leaf("low")
    for count in range(60):
        tree = Branch(Membership("count", (count,)), Leaf(Counter.actions[count % 3]), tree)
    summary = build_page_data(create_controller(world, [tree]), world)["document"]["rule_summary"]
    match_count = sum(
        action == Counter.actions[count % 3]
        for condition, action, *_ in summary["rows"]
        for count in range(60)
        if condition == "always" or eval(condition, {"count": count})
    )
    assert len(summary["rows"]) <= 8
    assert summary["match"] == format_share(match_count / 60) != "100%"


def test_summary_uses_every_feature_if_the_controller_tests_none():
    world = clew.load_world(Counter())
    trees = [Leaf("low" if node else "high", (node + 1) % 60) for node in range(60)]
    summary = build_page_data(create_controller(world, trees), world)["document"]["rule_summary"]
    assert summary["rows"][0][1:] == ["low", "98.3%", "100%"]


def test_small_controller_lists_every_rule_and_counts_shared_subtrees():
    world = clew.load_world(Counter())
    shared = Branch(Threshold("count", "<=", 29), Leaf("low", 1), Leaf("high", 0))
    controller = create_controller(world, [shared, shared])
    document = build_page_data(controller, world, {"upper_bound": 1.0, "gap": 1.0})["document"]
    assert [row[3] for row in document["all_rules"]["rows"]] == ["48.3%", "1.7%", "48.3%", "1.7%"]
    assert document["result"]["size"] == "2 nodes, 2 rules (4 with shared subtrees written out)"
    assert document["result"]["bound"].endswith("may be unattainable")


def test_rule_condition_merges_a_bound_with_an_adjacent_exclusion():
    world = clew.load_world(Counter())
    tree = Branch(Threshold("count", "<=", 2), Leaf("low"), Leaf("high"))
    for count in (3, 1):
        tree = Branch(Membership("count", (count,)), Leaf("odd"), tree)
    conditions = {rule.condition for rule in clew.explain(create_controller(world, [tree]), world).rules}
    assert conditions == {"count == 1", "count == 3", "count != 1 and count <= 2", "count > 3"}


def test_endless_process_reports_the_undiscounted_frequency_of_its_worst_steps():
    world = clew.load_world(Machine())
    is_broken = Membership("broken", (True,))
    controller = create_controller(world, [Leaf("run", 1), Branch(is_broken, Leaf("repair", 0), Leaf("run"))])
    transitions = np.array([[0.9, 0.1], [1.0, 0.0]])
    expected = np.mean([np.linalg.matrix_power(transitions, step)[0, 1] for step in range(200)])
    explanation = clew.explain(controller, world)
    worst = explanation.worst_steps
    assert (worst.reward, worst.best_reward, worst.step_count) == (-55, -50, 200)
    assert worst.share == pytest.approx(expected)
    assert "about once in 11 steps" in str(explanation)
    page_data = build_page_data(controller, world)["document"]["worst_steps"]
    assert page_data["title"].startswith("Its worst steps earn -55 to -50, only when")
    assert "broken" in page_data["title"]

    # Node 0 is entered once at the start, and all of its other weight follows a repair.
    start_node = explanation.nodes[0]
    start_fraction = (1 - Machine.discount) / start_node.share
    assert start_node.previous_action.distribution['"(start)"'] == pytest.approx(start_fraction)


def test_failure_titles_name_their_causes():
    world = load_crossing()
    replay = build_page_data(create_crossing_controller(world), world)
    titles = [ending["title"] for ending in replay["document"]["endings"]]
    assert titles == ["It reaches the goal", 'It fails: "crash"', "It fails: fuel == 0"]
    assert [episode["title"] for episode in replay["episodes"]] == titles[1:]
    assert replay["document"]["worst_steps"] is None


def test_rows_mark_forced_and_replaced_actions():
    world = load_crossing()
    tree = Branch(Threshold("x", "<=", 1), Leaf("go"), Leaf("begin"))  # "begin" is not enabled at x = 2.
    replay = build_page_data(replace(create_crossing_controller(world), nodes=[tree]), world)
    # The first rule makes the forced step, the step at x = 0, and with probability 0.85 that at x = 1.
    expected = [f"the world forces begin in {1 / 2.85:.1%} of its uses", "stored as begin"]
    assert [line["note"] for line in replay["trees"][0]] == expected
    assert [row[-1] for row in replay["document"]["all_rules"]["rows"]] == expected


@pytest.mark.parametrize(
    ("value_by_size", "baseline", "expected"),
    [
        ({2: 50.0, 5: 93.0, 9: 99.0}, 0.0, 5),
        ({2: 50.0, 5: 93.0, 9: 99.0}, 80.0, 9),
        ({2: 50.0, 20: 99.0}, 0.0, None),
    ],
)
def test_smaller_controller_keeps_most_of_the_value_and_of_the_gain(value_by_size, baseline, expected):
    world = clew.load_world(Counter())
    assessment = clew.evaluate(create_controller(world, [Leaf("low")]), world).tasks[0]
    assessment = replace(assessment, value=100.0, baseline=baseline, rule_count=30)
    smaller = find_smaller_controller(world.tasks[0], assessment, {"rule_sizes": value_by_size})
    assert (smaller and smaller["rule_count"]) == expected


def test_typical_episode_has_the_median_length():
    step = RecordedStep._make([0] * len(RecordedStep._fields))
    episodes = [Episode([step] * length, 0, 0, 0, 0) for length in (9, 1, 2, 30, 4)]
    behavior = SampledBehavior(episodes, ["only"], clew.load_world(Counter()).tasks[0].objective)
    assert len(behavior.select_typical_episode().steps) == 4


@pytest.mark.parametrize("share", [0.156499, 0.156501, 0.0625, 0.0009999, 0.00001, 0.99949])
def test_embedded_share_is_displayed_like_the_exact_one(share):
    assert format_share(_round_share(share)) == format_share(share)


def test_short_method_docstrings_are_listed():
    class Base:
        def read_gauge(self):
            """-1 is
            no reading."""

    class Model(Base):
        def __init__(self):
            """Create it."""

        def step(self):
            pass

        def reset(self):
            pass

        reset.__doc__ = "word " * 100

    assert list_method_docstrings(Model) == ["read_gauge: -1 is no reading."]
