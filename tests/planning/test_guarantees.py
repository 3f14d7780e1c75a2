"""Planning for properties and risk limits, compared with closed forms and an independent brute force."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support import load_maze

import clew

STATE_COUNT = 6
NONTERMINAL_COUNT = 4
GOAL_STATE = 4
PIT_STATE = 5
STATE_LABELS = {0: "init", GOAL_STATE: "goal", PIT_STATE: "pit"}
ACTION_COUNT = 2


class DenseModel(NamedTuple):
    transitions: np.ndarray  # (state, action, next state)
    observations: list[int]  # By state. Nonterminal states emit 0 or 1.
    costs: np.ndarray  # (state, action)


def make_random_model(seed):
    """The transitions are sparse, so that there are end components, both with and without costs."""
    rng = np.random.default_rng(seed)
    transitions = np.zeros((STATE_COUNT, ACTION_COUNT, STATE_COUNT))
    for state, action in np.ndindex(STATE_COUNT, ACTION_COUNT):
        next_states = rng.choice(STATE_COUNT, rng.integers(1, 3), replace=False)
        transitions[state, action, next_states] = [1] if len(next_states) == 1 else [0.25, 0.75]
    observations = [0, 0, 1, rng.integers(2), 2, 2]
    costs = rng.integers(3, size=(STATE_COUNT, ACTION_COUNT))
    return DenseModel(transitions, observations, costs)


def format_drn(model):
    lines = ["@type: POMDP", "@reward_models", "r", "@model"]
    for state in range(STATE_COUNT):
        lines.append(f"state {state} {{{model.observations[state]}}} [0] {STATE_LABELS.get(state, '')}")
        for action in range(ACTION_COUNT):
            lines.append(f"action a{action} [{model.costs[state, action]}]")
            for next_state, probability in enumerate(model.transitions[state, action]):
                if probability:
                    lines.append(f"{next_state} : {probability}")
    return "\n".join(lines) + "\n"


def evaluate_all_controllers(model, node_count):
    """Yield each controller's (goal probability, pit probability, expected cost).

    The cost is NaN unless the controller terminates with probability 1.
    """
    possible_rules = itertools.product(range(ACTION_COUNT), range(node_count))
    pair_count = NONTERMINAL_COUNT * node_count
    for rules in itertools.product(possible_rules, repeat=2 * node_count):
        chain = np.zeros((NONTERMINAL_COUNT, node_count, NONTERMINAL_COUNT, node_count))
        step_totals = np.zeros((NONTERMINAL_COUNT, node_count, 3))
        for state, node in np.ndindex(NONTERMINAL_COUNT, node_count):
            action, target = rules[2 * node + model.observations[state]]
            row = model.transitions[state, action]
            chain[state, node, :, target] = row[:NONTERMINAL_COUNT]
            step_totals[state, node] = row[GOAL_STATE], row[PIT_STATE], model.costs[state, action]
        # Sum over 2**20 steps by repeated squaring.
        matrix_power = chain.reshape(pair_count, pair_count)
        totals = step_totals.reshape(pair_count, 3)
        for _ in range(20):
            totals = totals + matrix_power @ totals
            matrix_power = matrix_power @ matrix_power
        goal, pit, cost = totals[0]
        yield goal, pit, cost if goal + pit > 1 - 1e-9 else np.nan


@pytest.mark.parametrize("seed", range(12))
def test_property_values_match_brute_force_on_random_models(seed):
    model = make_random_model(seed)
    Path("model.drn").write_text(format_drn(model))
    for node_count in (1, 2):
        goal, pit, cost = np.array(list(evaluate_all_controllers(model, node_count))).T
        median_risk = float(np.median(pit))
        terminates = ~np.isnan(cost)
        for formula, max_risk, expected in [
            ('Pmax=? [!"pit" U "goal"]', None, goal.max()),
            ('Pmin=? [!"pit" U "goal"]', None, goal.min()),
            ('Pmax=? [!"pit" U "goal"]', min(median_risk, 1), goal[pit <= median_risk + 1e-12].max()),
            ('Rmin=? [F "goal" | "pit"]', None, cost.min(where=terminates, initial=np.inf)),
            ('Rmax=? [F "goal" | "pit"]', None, cost.max(where=terminates, initial=-np.inf)),
        ]:
            solution = clew.learn(
                "model.drn", property=formula, risk=max_risk, nodes=node_count, parameters={"effort": 0.01}
            )
            assert solution.property_value == pytest.approx(expected, abs=1e-6), (
                formula,
                max_risk,
                node_count,
            )


@pytest.mark.parametrize("sensor", ["position", "walls"])
def test_risk_limit_is_met_in_cliff_maze(sensor):
    load_maze("......./......./......./S.....G")
    options = {"sensor": sensor, "keep_out": "1,3,5,3", "slip": 0.04, "max_steps": 30}
    unconstrained = clew.learn("maze.txt", risk=1, parameters={"effort": 0.2}, **options)
    constrained = clew.learn("maze.txt", risk=0.03, parameters={"effort": 0.2}, **options)
    assert constrained.endings["failure"] <= 0.03
    assert constrained.success > 0.95
    assert constrained.value <= unconstrained.value + 1e-9
    assert constrained.warning is None
    assert clew.evaluate(constrained.controller, "maze.txt").endings == pytest.approx(constrained.endings)


def test_risk_limit_selects_best_feasible_action():
    """Each action ends the episode. They earn 10, 6 and 1, and fail with probabilities 0.3, 0.2 and 0.01."""
    transitions = [[[0, 1 - risk, risk], [0, 1, 0], [0, 0, 1]] for risk in (0.3, 0.2, 0.01)]
    world = clew.from_arrays(transitions, [[10, 6, 1]] * 3, 0, goals=[1], terminals=[2])
    assert [clew.learn(world, risk=risk).value for risk in (0.3, 0.25, 0.1)] == pytest.approx([10, 6, 1])
    infeasible = clew.learn(world, risk=0.001)
    assert "No controller was found within a risk of 0.001" in infeasible.warning
    assert infeasible.endings["failure"] == pytest.approx(0.01)
    assert (infeasible.upper_bound, infeasible.gap) == (None, None)


def test_entering_keep_out_zone_is_charged_for_every_remaining_step():
    world = load_maze("S.G/...", keep_out="1,0,1,0", risk=0.5, max_steps=20)
    score = clew.evaluate(clew.Controller([{"*": ("east", 0)}]), world)
    assert (score.value, score.endings["failure"]) == (-20, 1)
    assert clew.inspect(world).optimal_return == 96


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("limit", [{"seconds": 1e-4}, {"effort": 1e-9}])
def test_result_is_never_below_the_best_constant_action(seed, limit):
    rng = np.random.default_rng(seed)
    state_count, action_count = 30, 5
    transitions = rng.dirichlet(np.full(state_count, 0.1), (action_count, state_count))
    rewards = rng.normal(size=(state_count, action_count)) + np.arange(action_count)
    emissions = rng.dirichlet(np.ones(3), state_count)
    start = np.full(state_count, 1 / state_count)
    constant_values = [
        start @ np.linalg.solve(np.eye(state_count) - 0.9 * transitions[action], rewards[:, action])
        for action in range(action_count)
    ]
    world = clew.from_arrays(transitions, rewards, start, observe=emissions, max_steps=None, discount=0.9)
    assert clew.learn(world, parameters=limit).value >= max(constant_values) - 1e-6
