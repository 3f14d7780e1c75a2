import itertools
import json
import random
from dataclasses import replace
from pathlib import Path

import gymnasium
import pytest
from explained_models import create_crossing_controller, load_crossing
from support import TIGER_POMDP, load_maze, run_cli

import clew
from clew.core.conditions import Count, Membership, Threshold
from clew.core.features import Feature, FeatureKind
from clew.core.tree import Branch, Leaf
from clew.explanation.tree_paths import find_path, format_path, iter_leaves

# Listens until one side is heard twice more than the other.
TIGER_NODES = [
    {"hear-L": ("listen", 1), "hear-R": ("listen", 2), "*": ("listen", 0)},
    {"hear-L": ("right", 3), "hear-R": ("listen", 0)},
    {"hear-R": ("left", 3), "hear-L": ("listen", 0)},
    {"*": ("listen", 0)},
]


def find_rule(explanation, condition, node=0):
    [rule] = [rule for rule in explanation.rules if (rule.node, rule.condition) == (node, condition)]
    return rule


@pytest.fixture
def tiger_explanation():
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    return clew.explain(clew.Controller(TIGER_NODES), "tiger.POMDP")


def test_tiger_node_has_the_bayesian_belief(tiger_explanation):
    [belief] = tiger_explanation.nodes[1].belief
    assert (belief.condition, belief.distribution) == ("state == L", pytest.approx({"L": 0.85, "R": 0.15}))
    assert tiger_explanation.nodes[0].belief == []
    previous_action = tiger_explanation.nodes[3].previous_action
    assert (previous_action.condition, previous_action.probability) == (
        "previous_action in (left, right)",
        pytest.approx(1),
    )


def test_tiger_wrong_door_costs_the_difference_in_expected_reward(tiger_explanation):
    left_probability = 0.85**2 / (0.85**2 + 0.15**2)
    costs = find_rule(tiger_explanation, "hear-L", node=1).costs
    assert costs["left"] == pytest.approx(110 * (2 * left_probability - 1))


def test_tiger_worst_reward_names_its_action_and_state(tiger_explanation):
    causes = [
        (*reward.actions, *reward.state_conditions)
        for reward in tiger_explanation.rewards
        if reward.reward == -100
    ]
    assert causes == [("left", "state == L"), ("right", "state == R")]


def test_failures_are_split_by_label_and_described_by_variables():
    world = load_crossing()
    goal, crash, empty = clew.explain(create_crossing_controller(world), world).endings
    # Each of three moves crashes with 0.1, and otherwise leaks with 0.05. The last may leak harmlessly.
    assert crash.probability == pytest.approx(0.1 * (1 + 0.85 + 0.85**2))
    assert empty.probability == pytest.approx(0.05 * (1 + 0.85))
    assert goal.probability == pytest.approx(0.85**2 * 0.9)
    assert (crash.labels, crash.state_conditions) == (['"crash"', '!"safe"'], ["crashed"])
    assert (empty.labels, empty.state_conditions) == (['!"safe"'], ["fuel == 0"])
    assert empty.last_actions == {"go": pytest.approx(1)}


def test_forced_actions_are_marked_and_described():
    world = load_crossing()
    explanation = clew.explain(create_crossing_controller(world), world)
    [forced] = explanation.forced_actions
    assert (forced.action, forced.conditions) == ("begin", ["not started"])
    assert "begin in 28% of steps (only when not started)" in str(explanation)
    assert forced.share == pytest.approx(1 / (2 + 0.85 + 0.85**2))
    assert find_rule(explanation, "x <= 1").substitutions == []
    beginner = replace(create_crossing_controller(world), nodes=[Leaf("begin")])
    [rule] = clew.explain(beginner, world).rules
    assert (rule.action, rule.effective_action, list(rule.costs)) == ("begin", "go", ["wait"])

    table = clew.learn(world, "q-learning", episodes=1).controller
    rules = clew.explain(table, world).rules
    assert [rule.action for rule in rules if rule.has_choice is False] == ["begin"]


def test_action_that_is_free_once_but_never_arrives_still_matters():
    world = load_crossing()
    controller = clew.Controller([{"*": ("go", 0), "started=false,x=0": ("begin", 0)}])
    rule = find_rule(clew.explain(controller, world), "*")
    assert (rule.costs, rule.is_indifferent) == ({"wait": 0}, False)


def test_action_is_indifferent_only_if_every_alternative_has_the_same_value():
    class Queue:
        actions = ("left", "right")
        discount = 0.9
        max_steps = None

        def reset(self, rng):
            return 0, "idle"

        def step(self, state, action, rng):
            return 1 - state, "idle" if state else "busy", float(state == 1 and action == "left"), False

    explanation = clew.explain(clew.Controller([{"idle": ("left", 0), "busy": ("left", 0)}]), Queue())
    assert [(rule.condition, rule.is_indifferent) for rule in explanation.rules] == [
        ("idle", True),
        ("busy", False),
    ]
    assert "does not matter" in str(explanation)


def test_cost_is_infinite_if_the_goal_becomes_uncertain():
    Path("ferry.prism").write_text(
        """mdp
        module ferry
            s : [0..2] init 0;
            [sail] s=0 -> (s'=1);
            [row] s=0 -> 0.25 : (s'=1) + 0.75 : (s'=0);
            [swim] s=0 -> 0.9 : (s'=1) + 0.1 : (s'=2);
            [rest] s>0 -> true;
        endmodule
        rewards [sail] true : 3; [row] true : 2; endrewards
        label "across" = s=1;"""
    )
    pytest.importorskip("stormpy")
    controller = clew.Controller([{"s=0": ("sail", 0), "*": ("rest", 0)}])
    explanation = clew.explain(controller, "ferry.prism", property='Rmin=? [F "across"]')
    assert find_rule(explanation, "s=0").costs == {
        "row": pytest.approx(2 + 0.75 * 3 - 3),
        "swim": float("inf"),
    }
    assert json.loads(json.dumps(explanation.to_dict(), allow_nan=False))["rules"][0]["costs"]["swim"] is None
    assert [(reward.reward, reward.share) for reward in explanation.rewards] == [(3, 1)]

    swimmer = clew.Controller([{"s=0": ("swim", 0), "*": ("rest", 0)}])
    explanation = clew.explain(swimmer, "ferry.prism", property='Rmin=? [F "across"]')
    assert "infinite" in explanation.notes[0]
    assert [(ending.ending, ending.state_conditions) for ending in explanation.endings][1] == (
        "timeout",
        ["s == 2"],
    )


def test_missing_rule_is_an_ending_that_names_the_observation():
    [ending] = clew.explain(clew.Controller([{"1011": ("east", 0)}]), load_maze("S..G")).endings
    assert (ending.ending, ending.probability, ending.last_observations) == ("no_rule", 1, {"1010": 1})


def test_action_that_is_not_enabled_is_named_with_its_observation():
    world = load_crossing()
    controller = clew.Controller([Leaf("go")], features=world.spaces.features.features)
    expected = "Node 0 takes go on 'started=false,x=0', where the world enables only begin."
    assert clew.explain(controller, world).notes == [expected]
    assert clew.evaluate(controller, world).warning.endswith(expected)


def test_many_rewards_are_grouped_in_ranges_that_cover_every_step():
    class Lottery:
        actions = ("draw",)
        discount = 0.5
        max_steps = None

        def reset(self, rng):
            return 0, None

        def step(self, state, action, rng):
            return 0, None, rng.choice(range(100)), False

    rewards = clew.explain(clew.Controller([{"*": ("draw", 0)}]), Lottery()).rewards
    assert [(reward.reward, reward.best_reward) for reward in rewards][:3] == [(0, 0), (1, 4), (5, 24)]
    assert [reward.share for reward in rewards] == pytest.approx([0.01, 0.04, 0.2, 0.25, 0.25, 0.2, 0.05])


def test_simulator_gives_sampled_shares_without_costs():
    controller = clew.Controller([{"*": ("1", 0)}])
    explanation = clew.explain(controller, gymnasium.make("FrozenLake-v1"), stepped=True)
    assert (explanation.method, explanation.rules[0].share, explanation.rules[0].costs) == (
        "sampled",
        1,
        None,
    )
    assert "model" in explanation.notes[0]


def test_default_world_is_the_controllers_own_while_it_can_be_read():
    load_maze("S..G")
    path = clew.solve("maze.txt", out="result").path
    assert json.loads(run_cli("explain", path, "--json").stdout)["rules"][0]["share"] == pytest.approx(2 / 3)
    Path("maze.txt").write_text("S...G")
    assert "has changed" in clew.explain(path).notes[0]
    Path("maze.txt").unlink()
    explanation = clew.explain(path)
    assert (explanation.method, explanation.rules[0].share) == (None, None)
    assert "pass a world" in " ".join(run_cli("explain", path).stdout.split())


def test_code_that_a_controller_names_is_not_run():
    Path("model.py").write_text("open('ran', 'w').close()")
    explanation = clew.explain(clew.Controller([{"*": ("wait", 0)}], world="model.py:Model"))
    assert "model.py:Model" in explanation.notes[0]
    assert not Path("ran").exists()


def test_family_is_explained_in_its_worst_world():
    Path("short.txt").write_text("S.G")
    Path("long.txt").write_text("S....G")
    explanation = clew.explain(clew.Controller([{"*": ("east", 0)}]), ["short.txt", "long.txt"])
    assert (Path(explanation.world).name, explanation.value) == ("long.txt", 95)


def test_all_lists_the_rules_that_cannot_fire():
    load_maze("S..G")
    clew.Controller([{"*": ("east", 0), "0000": ("west", 0)}]).save("controller.json")
    assert "0000" not in run_cli("explain", "controller.json", "maze.txt").stdout
    assert "0000" in run_cli("explain", "controller.json", "maze.txt", "--all").stdout


@pytest.mark.parametrize(
    ("path", "optional_features", "expected"),
    [
        ((True, True), [], "x <= 1"),
        ((True, False), [], "x <= 3 and x > 1"),
        ((False, False, False), [], "x > 3 and not open and not (any of (x, y) >= 9)"),
        ((False, True), ["x"], "not (x <= 3) and open"),
    ],
)
def test_path_is_formatted_as_a_minimal_conjunction(path, optional_features, expected):
    leaf = Leaf("go")
    count = Branch(Count(("x", "y"), ">=", 9), leaf, leaf)
    tree = Branch(
        Threshold("x", "<=", 3),
        Branch(Threshold("x", "<=", 1), leaf, leaf),
        Branch(Membership("open", (True,)), leaf, count),
    )
    features = [
        Feature(name, FeatureKind.INTEGER, is_optional=name in optional_features) for name in ("x", "y")
    ]
    assert format_path(tree, path, features) == expected


@pytest.mark.parametrize("seed", range(40))
def test_formatted_path_holds_exactly_where_its_leaf_fires(seed):
    rng = random.Random(seed)

    def create_tree(depth):
        if not depth:
            return Leaf("go")
        name = rng.choice("xxy")
        threshold = Threshold(name, rng.choice(["<", "<=", ">", ">="]), rng.choice([0, 1, 1.5, 2, 3]))
        condition = rng.choice([threshold, threshold, Membership(name, (rng.randrange(4),))])
        return Branch(condition, create_tree(depth - 1), create_tree(depth - 1))

    tree = create_tree(4)
    features = [Feature(name, FeatureKind.INTEGER) for name in "xy"]
    for path, _ in iter_leaves(tree):
        text = format_path(tree, path, features)
        for x, y in itertools.product(range(-1, 5), repeat=2):
            record = {"x": x, "y": y}
            assert eval(text, {}, record) == (find_path(tree, record) == path), text
