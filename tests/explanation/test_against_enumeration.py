"""Compare `explain` with an enumeration of (state, observation, node), on random models and controllers."""

import functools
import itertools
from collections import defaultdict

import numpy as np
import pytest

import clew
from clew.core.conditions import Threshold
from clew.core.tree import Branch, Leaf

ACTIONS = ["a", "b", "c"]
STATE_COUNT = 4
NODE_COUNT = 2
LONG_HORIZON = 90  # At a discount of 0.7, later steps weigh less than 1e-13.


class RandomModel:
    """Each (state, action) has three outcomes, some of which terminate."""

    actions = ACTIONS

    def __init__(self, seed, discount, max_steps):
        rng = np.random.default_rng(seed)
        self.discount = discount
        self.max_steps = max_steps
        self.outcomes = {
            (state, action): [
                (
                    probability,
                    (
                        int(rng.integers(STATE_COUNT)),
                        int(rng.integers(3)),
                        int(rng.integers(-5, 6)),
                        index == 2 and state == 3,
                    ),
                )
                for index, probability in enumerate(rng.dirichlet(np.ones(3)).tolist())
            ]
            for state, action in itertools.product(range(STATE_COUNT), ACTIONS)
        }

    def reset(self, rng):
        state = rng.choice([0, 1])
        return state, {"level": state}

    def step(self, state, action, rng):
        probabilities, outcomes = zip(*self.outcomes[state, action], strict=True)
        next_state, level, reward, terminated = rng.choice(outcomes, probabilities)
        return next_state, {"level": level}, reward, terminated


def create_controller(seed, kind, world):
    """Return a controller, and a function from (node, level) to its leaf. Levels 1 and 2 share a rule."""
    rng = np.random.default_rng(seed)
    leaves = [
        [Leaf(ACTIONS[rng.integers(3)], int(rng.integers(NODE_COUNT))) for _ in range(2)]
        for _ in range(NODE_COUNT)
    ]
    if kind == "tree":
        nodes = [Branch(Threshold("level", "<=", 0), low, high) for low, high in leaves]
        controller = clew.Controller(nodes, features=world.spaces.features.features)
    else:
        controller = clew.Controller(
            [{"level=0": (low.action, low.node), "*": (high.action, high.node)} for low, high in leaves]
        )
    return controller, lambda node, level: leaves[node][level > 0]


def enumerate_reference(model, get_leaf):
    """Return each rule's weight and weighted costs, each node's state weights, and P(termination)."""
    horizon = model.max_steps or LONG_HORIZON
    share_discount = 1 if model.max_steps else model.discount

    @functools.cache
    def compute_q(steps_left, state, action, node):
        total = 0.0
        for probability, (next_state, level, reward, terminated) in model.outcomes[state, action]:
            total += probability * reward
            if not terminated and steps_left > 1:
                leaf = get_leaf(node, level)
                total += (
                    probability
                    * model.discount
                    * compute_q(steps_left - 1, next_state, leaf.action, leaf.node)
                )
        return total

    weights = defaultdict(float)
    costs = defaultdict(lambda: defaultdict(float))
    beliefs = np.zeros((NODE_COUNT, STATE_COUNT))
    end_probability = 0.0
    masses = {(0, 0, 0): 0.5, (1, 1, 0): 0.5}
    for step in range(horizon):
        steps_left = horizon - step if model.max_steps else horizon
        next_masses = defaultdict(float)
        for (state, level, node), mass in masses.items():
            leaf = get_leaf(node, level)
            weight = mass * share_discount**step
            weights[node, level > 0] += weight
            beliefs[node, state] += weight
            for action in set(ACTIONS) - {leaf.action}:
                loss = compute_q(steps_left, state, leaf.action, leaf.node) - compute_q(
                    steps_left, state, action, leaf.node
                )
                costs[node, level > 0][action] += weight * loss
            for probability, (next_state, next_level, _, terminated) in model.outcomes[state, leaf.action]:
                if terminated:
                    end_probability += mass * probability
                else:
                    next_masses[next_state, next_level, leaf.node] += mass * probability
        masses = next_masses
    return weights, costs, beliefs, end_probability


@pytest.mark.parametrize("kind", ["table", "tree"])
@pytest.mark.parametrize(("discount", "max_steps"), [(0.7, None), (1.0, 6), (0.8, 5), (1.0, 1)])
@pytest.mark.parametrize("seed", range(6))
def test_shares_costs_and_beliefs_match_enumeration(seed, discount, max_steps, kind):
    model = RandomModel(seed, discount, max_steps)
    world = clew.load_world(model)
    controller, get_leaf = create_controller(seed, kind, world)
    weights, costs, beliefs, end_probability = enumerate_reference(model, get_leaf)
    explanation = clew.explain(controller, world)

    assert len(explanation.rules) == 2 * NODE_COUNT
    shares = [rule.share for rule in explanation.rules]
    assert shares == pytest.approx(sorted(shares, reverse=True), abs=1e-11)
    for rule in explanation.rules:
        key = (rule.node, rule.key.selector in ("*", (False,)))
        assert rule.share == pytest.approx(weights[key] / sum(weights.values()), abs=1e-9)
        assert rule.is_reached == (weights[key] > 0)
        expected_costs = {action: cost / weights[key] for action, cost in costs[key].items()}
        assert (rule.costs or {}) == pytest.approx(expected_costs, abs=1e-6)
    for node in explanation.nodes:
        distribution = beliefs[node.node] / (beliefs[node.node].sum() or 1)
        for belief in node.belief:
            expected = {str(state): share for state, share in enumerate(distribution) if share}
            assert belief.distribution == pytest.approx(expected)
            holds = np.array([eval(belief.condition, {"state": state}) for state in range(STATE_COUNT)])
            others = beliefs[1 - node.node]
            assert belief.probability == pytest.approx(distribution[holds].sum())
            assert belief.probability_elsewhere == pytest.approx(others[holds].sum() / others.sum())

    probabilities = {ending.ending: ending.probability for ending in explanation.endings}
    exact_endings = {
        name: value for name, value in clew.evaluate(controller, world).endings.items() if value > 1e-9
    }
    assert probabilities == pytest.approx(exact_endings)
    if max_steps:
        assert probabilities.get("failure", 0) == pytest.approx(end_probability)
    else:
        mean_reward = sum(reward.reward * reward.share for reward in explanation.rewards)
        assert mean_reward * sum(weights.values()) == pytest.approx(explanation.value)
