"""The data and the text of `replay.html`, and what `solve` prints. Browsers are in test_browsers.py."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import pytest
from explained_models import CROSSING_PROPERTY, create_crossing_controller, load_crossing
from support import TIGER_POMDP, get_next_state_distribution, load_maze, run_cli

import clew
from clew.core.conditions import Threshold
from clew.core.tree import Branch, Leaf
from clew.explanation.exact_behavior import ExactLimits
from clew.reporting import solution_page
from clew.reporting.names import RuleNames, shorten_observations
from clew.reporting.result_facts import list_size_rows
from clew.reporting.rule_printing import RulePrinter
from clew.reporting.terminal import render_plain_text


def build_page_data(controller, world):
    assessment = clew.evaluate(controller, world).tasks[0]
    replay, _ = solution_page.build_solution_replay(controller, world, world.tasks[0], assessment, {})
    return json.loads(json.dumps(replay, allow_nan=False))


def get_ending_episode(replay, ending):
    return [replay, *replay["episodes"]][ending["episode"]]


def test_page_states_the_property_value_bound_and_failures():
    load_crossing()
    page = clew.solve("crossing.prism", property=CROSSING_PROPERTY, out="result").page.read_text()
    for text in (
        "Pmax=? [&#34;safe&#34; U",
        "0.65025 (exact)",
        "no controller is above",
        "25.72%",
        "fuel == 0",
        "label &#34;crash&#34; = crashed;",
    ):
        assert text in page
    assert "NOLABEL" not in page


def test_minimized_property_has_a_lower_bound_in_its_own_sign():
    summary = str(clew.learn(load_maze("S..G", property='R{"steps"}min=? [F "goal"]')))
    assert "value           3 (exact)" in summary
    assert "no controller is below 3" in summary


def test_each_way_of_ending_has_an_episode_that_ends_that_way():
    world = load_crossing()
    replay = build_page_data(create_crossing_controller(world), world)
    goal, crash, empty = (
        get_ending_episode(replay, ending)["frames"] for ending in replay["document"]["endings"]
    )
    assert "x=3" in goal[-1]["hidden"]
    assert "crashed=true" in crash[-1]["hidden"]
    assert "fuel=0" in empty[-1]["hidden"]
    assert (crash[0]["path"], crash[0]["action"]) == ("1", "begin")


def test_rare_ending_has_an_episode_of_possible_steps():
    world = load_maze("S....G", slip=0.002, max_steps=7)
    controller = clew.Controller([{"*": ("east", 0)}])
    replay = build_page_data(controller, world)
    _, timeout = replay["document"]["endings"]
    assert timeout["probability"] == f"{clew.evaluate(controller, world).endings['timeout']:.1e}" == "1.8e-05"
    states = [frame["hidden"] for frame in get_ending_episode(replay, timeout)["frames"]]
    assert (states[0], len(states)) == ("0,0", 8)
    assert "5,0" not in states
    for state, next_state in itertools.pairwise(states):
        assert get_next_state_distribution(world, state, "east")[next_state] > 0


def test_large_chain_is_sampled_but_keeps_the_exact_ending_probabilities(monkeypatch):
    monkeypatch.setattr(solution_page, "_EFFORT", solution_page._EFFORT._replace(limits=ExactLimits(1, 1)))
    world = load_crossing()
    replay = build_page_data(create_crossing_controller(world), world)
    assert replay["method"] == "sampled"
    endings = replay["document"]["endings"]
    assert [float(ending["probability"][:-1]) for ending in endings] == pytest.approx(
        [65.025, 34.975], abs=0.006
    )
    assert [get_ending_episode(replay, ending)["failed"] for ending in endings] == [False, True]


def test_page_size_is_bounded_for_a_large_table():
    world = load_maze("S..G")
    rules = {f"unused observation {index}": ("west", 0) for index in range(100_000)} | {
        "1011": ("east", 0),
        "*": ("east", 0),
    }
    replay = build_page_data(clew.Controller([rules]), world)
    assert (replay["whole"], set(replay["nodes"][0])) == (False, {"1011", "*"})


def test_printed_table_puts_the_most_used_rule_first():
    class Clock:
        """It shows each of 40 names once, and then "z" for 80 steps."""

        actions = ("tick", "tock")
        discount = 1.0
        max_steps = 120

        def reset(self, rng):
            return 0, "name0"

        def step(self, state, action, rng):
            return (
                min(state + 1, 40),
                "z" if state >= 39 else f"name{state + 1}",
                float(action == "tick"),
                False,
            )

    controller = clew.Controller([dict.fromkeys(clew.load_world(Clock()).spaces.observations, ("tick", 0))])
    rules = clew.explain(controller, Clock()).rules
    view = RulePrinter(controller, RuleNames({}), "").build_overview(rules, is_exact=True)
    assert render_plain_text(view.tables).splitlines()[2].split() == ["66.7%", "z", "tick"]
    assert view.omitted_count == 41 - 24


def test_solve_prints_shares_a_legend_and_how_to_list_every_rule():
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    output = " ".join(run_cli("solve", "tiger.POMDP").stdout.split())
    assert "47.5%" in output
    assert "→ names the next node" in output
    load_maze("S" + "." * 40 + "G")
    assert (
        "clew explain line/controller.json --all"
        in run_cli("solve", "maze.txt", "--sensor", "position", "--out", "line").stdout
    )


def test_trees_are_printed_as_nested_rules_with_shares():
    world = load_crossing()
    controller = create_crossing_controller(world)
    view = RulePrinter(controller, RuleNames({}), "").build_overview(
        clew.explain(controller, world).rules, True
    )
    lines = [" ".join(line.split()) for line in render_plain_text(view.tables).splitlines()]
    assert lines[2] == "if x <= 1: go 79.8% the world forces begin in 35.1% of its uses"
    assert lines[3] == "else: go → 1 20.2%"


def test_long_names_are_shortened_with_a_legend():
    records = [
        f"battery_is_charged={flag},door_is_open=false,floor={floor}"
        for flag, floor in [("true", 1), ("false", 2)]
    ]
    short_names, legend = shorten_observations(records)
    assert [short_names[name] for name in records] == ["battery_is_charged floor=1", "floor=2"]
    assert "door_is_open=false" in legend[1]

    documents = [json.dumps({"direction": turn, "image": [0] * 30}, separators=(",", ":")) for turn in (0, 2)]
    short_names, legend = shorten_observations(documents)
    assert short_names[documents[1]] == "#2 direction=2"
    assert legend[0].startswith("#N")


def test_sizes_are_listed_by_rule_count_in_the_sign_of_the_property():
    task = load_maze("S..G", property='R{"steps"}min=? [F "goal"]').tasks[0]
    rows = list_size_rows(task, {size: -100 / size for size in range(1, 101)}, selected_size=5)
    assert (rows[0], rows[1], rows[-1], len(rows)) == (
        ["1", "100", ""],
        ["5", "20", "selected"],
        ["100", "1", ""],
        13,
    )


def test_headline_is_the_worst_world_if_that_was_optimized():
    Path("short.txt").write_text("S.G")
    Path("long.txt").write_text("S....G")
    output = " ".join(run_cli("solve", "short.txt", "long.txt", "--worst", "--out", "result").stdout.split())
    assert "value 95 (exact)" in output
    assert "mean value 96.5" in output
    assert "<dt>value</dt><dd>95 (exact)</dd>" in Path("result/replay.html").read_text()


def test_trees_are_shown_without_decided_tests_and_with_the_action_that_is_taken():
    world = load_crossing()
    dead = Branch(Threshold("x", ">=", 2), Leaf("wait"), Leaf("begin"))  # "begin" is not enabled at x = 1.
    tree = Branch(Threshold("x", "<=", 3), Branch(Threshold("x", "<=", 1), dead, Leaf("go")), Leaf("wait"))
    controller = replace(create_crossing_controller(world), nodes=[tree])
    replay = build_page_data(controller, world)
    assert [(line["test"], line["rule"][0]) for line in replay["trees"][0]] == [
        ("if x <= 1:", "go"),
        ("else:", "go"),
    ]
    assert [rule.condition for rule in clew.explain(controller, world).rules if rule.is_reached] == [
        "x <= 1",
        "x > 1",
    ]
    assert replay["legend"][0].startswith("Trees are shown as they act")
    assert replay["document"]["stored_rules"] == str(controller)


def test_termination_is_a_failure_only_under_a_risk_limit():
    Path("sale.py").write_text(
        """class Sale:
    actions = ("hold", "sell")
    discount = 1
    max_steps = 1
    def reset(self, rng): return 0, None
    def step(self, state, action, rng):
        return 0, None, float(action == "sell"), action == "sell" and rng.bernoulli(0.25)
"""
    )
    output = " ".join(run_cli("solve", "sale.py:Sale").stdout.split())
    assert "rules 1" in output
    assert "25.00% terminated" in output
    output = " ".join(run_cli("solve", "sale.py:Sale", "--risk", 0.5, "--out", "limited").stdout.split())
    assert "25.00% failure" in output
    assert "risk 25.00% (limit 50.00%)" in output
    assert "(limit 50.00%)" in run_cli("evaluate", "limited/controller.json", "sale.py:Sale").stdout
