"""`plan` on models whose observations have features, against brute force and planted policies."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest

import clew
from clew.algorithms.compute_budget import ComputeBudget
from clew.core.conditions import Count, Threshold
from clew.core.features import FeatureTable
from clew.core.tree import Branch, Leaf, count_rules, iter_leaf_rows, list_subtrees, share_subtrees
from clew.planning.trees.candidates import CandidateSet
from clew.planning.trees.fitting import fit_exactly
from clew.planning.trees.forest import SubtreeFactory, count_forest_rules
from clew.planning.trees.planner import TreePlanner

FAST = {"effort": 0.03}
PUMPS_EXAMPLE = Path(__file__).parents[2] / "examples/pumps.py"


class Classification:
    """One decision, which earns 1 if it is `get_label` of a uniformly random record."""

    actions = ("no", "yes")
    discount = 1.0
    max_steps = 1

    def __init__(self, names, value_count, get_label):
        self.names = names
        self.value_count = value_count
        self.get_label = get_label

    def reset(self, rng):
        state = tuple(rng.choice(range(self.value_count)) for _ in self.names)
        return state, dict(zip(self.names, state, strict=True))

    def step(self, state, action, rng):
        reward = float((action == "yes") == self.get_label(*state))
        return state, dict(zip(self.names, state, strict=True)), reward, True


class Machine:
    """Hidden wear, a noisy gauge, and a feature that tells nothing."""

    actions = ("run", "repair")
    discount = 0.9
    max_steps = None

    def __init__(self, seed=0):
        generator = random.Random(seed)
        self.wear_probability = generator.uniform(0.1, 0.4)
        self.repair_cost = generator.uniform(1, 4)

    def observe(self, wear, rng):
        return {"gauge": wear + rng.choice([0, 1, 2]), "shift": rng.choice(["day", "night"])}

    def reset(self, rng):
        return 0, self.observe(0, rng)

    def step(self, wear, action, rng):
        reward = -self.repair_cost if action == "repair" else 3.0 - 2 * wear
        wear = 0 if action == "repair" else min(wear + rng.bernoulli(self.wear_probability), 3)
        return wear, self.observe(wear, rng), reward, False


@pytest.mark.parametrize(
    ("names", "get_label", "condition_type"),
    [
        (["x", "y"], lambda x, y: y >= 3, Threshold),
        (["x", "y"], lambda x, y: x > y + 1, Threshold),
        (["cell[0]", "cell[1]", "cell[2]"], lambda *cells: max(cells) >= 4, Count),
    ],
)
def test_a_planted_condition_is_recovered(names, get_label, condition_type):
    solution = clew.learn(Classification(names, 6, get_label), parameters=FAST)
    assert (solution.value, solution.rule_count) == (pytest.approx(1), 2)
    assert isinstance(solution.controller.trees[0].condition, condition_type)
    for values in itertools.product([-20, 50], repeat=len(names)):
        action = solution.controller.rule(0, dict(zip(names, values, strict=True))).action
        assert (action == "yes") == get_label(*values)


@pytest.mark.parametrize("seed", range(3))
def test_two_rules_match_the_best_threshold_by_brute_force(seed):
    world = clew.load_world(Machine(seed))
    features = world.spaces.features.features
    thresholds = [
        clew.Controller(
            [Branch(Threshold("gauge", "<=", limit), Leaf("run"), Leaf("repair"))], features=features
        )
        for limit in range(-1, 6)
    ]
    expected = max(clew.evaluate(controller, world).value for controller in thresholds)
    solution = clew.learn(world, max_rules=2, nodes=1, parameters=FAST)
    assert solution.value == pytest.approx(expected)
    assert solution.rule_count <= 2


def test_the_default_keeps_the_margin_with_fewer_rules_and_repeats():
    world = clew.load_world(Machine())
    best_table = clew.learn(world, nodes=1000, parameters=FAST | {"trees": False})
    solution = clew.learn(world, parameters=FAST)
    assert not best_table.controller.trees
    assert solution.value >= 0.99 * best_table.value
    assert solution.rule_count == solution.controller.rule_count < best_table.rule_count
    assert solution.rule_sizes[solution.rule_count] == pytest.approx(solution.value)
    evaluation = clew.evaluate(solution.controller, world)
    assert (evaluation.value, evaluation.rule_count) == (solution.value, solution.rule_count)
    assert clew.learn(world, parameters=FAST).controller == solution.controller


def test_the_limit_holds_when_the_search_is_cut_short():
    assert clew.learn(Machine(), max_rules=1, seconds=1e-3).rule_count == 1
    with pytest.raises(clew.Interrupted) as interruption:
        clew.learn(Machine(), max_rules=1, watch=lambda fraction, step_count: False)
    assert interruption.value.result.rule_count == 1


def test_the_result_is_no_worse_than_an_initial_tree():
    model = Classification(["x", "y"], 40, lambda x, y: x - y <= 7)
    features = clew.load_world(model).spaces.features.features
    initial = clew.Controller(
        [Branch(Threshold("x", "<", 7.5, "y"), Leaf("yes"), Leaf("no"))], features=features
    )
    assert clew.learn(model, start_from=initial, max_rules=2, parameters=FAST).value == pytest.approx(1)
    with pytest.raises(clew.InputError, match="--from has 2 rules"):
        clew.learn(model, start_from=initial, max_rules=1)


@pytest.mark.parametrize("worst", [False, True])
def test_a_family_gets_trees(worst):
    worlds = [Machine(seed) for seed in range(2)]
    solution = clew.learn(worlds, max_rules=3, worst=worst, parameters=FAST)
    assert solution.controller.trees
    assert solution.rule_count <= 3
    values = [clew.evaluate(solution.controller, world).value for world in worlds]
    optimized_value = min(values) if worst else np.mean(values)
    assert solution.gap == pytest.approx(solution.upper_bound - optimized_value)


def test_a_limit_on_rules_selects_among_tables_without_features():
    solution = clew.learn("small", max_rules=100)
    assert solution.rule_count == sum(map(len, solution.get_reachable_rules()))
    with pytest.raises(clew.InputError, match=f"the smallest has {solution.rule_count}"):
        clew.learn("small", max_rules=2)


@pytest.mark.parametrize("seed", range(10))
def test_an_exact_fit_reproduces_random_labels(seed):
    rng = np.random.default_rng(seed)
    records = [
        {"count": count, "color": color, "level": level}
        for count, color, level in itertools.product(range(4), "rgb", [None, 0.5, 1.5])
    ]
    factory = SubtreeFactory(CandidateSet.from_features(FeatureTable.from_records(records)))
    labels = rng.integers(3, size=(2, len(records)))
    labels[1, 9:] = labels[0, 9:]  # So that the two trees can share subtrees.
    forest = tuple(
        fit_exactly(factory, ComputeBudget(), np.arange(len(records)), row[:, None] == np.arange(3))
        for row in labels
    )
    trees = share_subtrees([tree.to_tree(lambda label: Leaf(str(label))) for tree in forest])
    controller = clew.Controller(trees, features=FeatureTable.from_records(records).features)
    for node in range(2):
        assert [int(controller.rule(node, record).action) for record in records] == labels[node].tolist()
    assert count_forest_rules(forest) == count_rules(trees)


def test_rules_name_the_action_that_is_taken():
    pytest.importorskip("stormpy")
    Path("walk.prism").write_text("""mdp
        module walker
          x: [0..6];
          [rest] x=6 -> true;
          [walk] x<6 -> (x'=x+1);
          [jump] x<4 -> 0.5: (x'=x+3) + 0.5: (x'=0);
        endmodule
        rewards true: 1; endrewards""")
    solution = clew.learn("walk.prism", property="Rmin=? [F x=6]", parameters=FAST)
    assert solution.property_value == pytest.approx(5)  # Two attempts to jump, and three steps.
    leaves = [tree for tree in list_subtrees(solution.controller.trees) if isinstance(tree, Leaf)]
    assert set(leaves) == {Leaf("jump"), Leaf("walk")}


def test_no_planned_branch_is_dead():
    solution = clew.learn(f"{PUMPS_EXAMPLE}:PumpStation", max_rules=12, parameters=FAST)
    features = solution.world.spaces.features
    assert solution.nodes > 1
    for tree in solution.controller.trees:
        assert len(list(iter_leaf_rows(tree, features))) == count_rules([tree])


class Gamble:
    """Pushing pays `prize`, and fails with a probability that grows with `danger`."""

    actions = ("wait", "push")
    discount = 1.0
    max_steps = 3

    def reset(self, rng):
        prize, danger = rng.choice(range(1, 6)), rng.choice(range(1, 6))
        return (prize, danger), {"prize": prize, "danger": danger}

    def step(self, state, action, rng):
        prize, danger = state
        has_failed = action == "push" and rng.bernoulli(danger / 50)
        return *self.reset(rng), prize * (action == "push"), has_failed


@pytest.mark.parametrize("risk", [0.03, 0.08])
def test_two_rules_keep_a_limit_on_risk_and_are_near_brute_force(risk):
    world = clew.load_world(Gamble(), risk=risk)
    features = world.spaces.features
    scores = [
        clew.evaluate(clew.Controller([Branch(condition, *leaves)], features=features.features), world)
        for condition in CandidateSet.from_features(features).conditions
        for leaves in itertools.permutations([Leaf("wait"), Leaf("push")])
    ]
    expected = max(score.value for score in scores if score.risk <= risk)
    solution = clew.learn(world, max_rules=2, nodes=1, parameters=FAST)
    assert solution.risk <= risk
    # The search follows a Lagrangian relaxation, so it can miss an optimum that is not on the convex hull.
    assert 0.85 * expected <= solution.value <= expected + 1e-9


def test_an_interrupt_between_the_searches_keeps_the_table(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    expected = clew.learn(Machine(), parameters=FAST | {"trees": False}).value
    monkeypatch.setattr(TreePlanner, "add_imitation", interrupt)
    with pytest.raises(clew.Interrupted) as interruption:
        clew.learn(Machine(), parameters=FAST)
    assert interruption.value.result.value == expected
