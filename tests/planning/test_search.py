"""The portfolio search for partially observable problems, against brute force and its own guarantees."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import TIGER_POMDP, load_maze, run_cli

import clew
from clew.algorithms.compute_budget import ComputeBudget
from clew.evaluation.exact import evaluate_exactly
from clew.planning.fsc.policy_evaluator import PolicyEvaluator
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.portfolio.context import SearchContext

LOW_EFFORT = {"effort": 0.05}
ROUNDING_TOLERANCE = 1e-9


class RandomPomdp:
    """A dense POMDP with two actions and two observations, solved by recursion over unnormalized beliefs."""

    def __init__(self, seed, state_count=3, step_limit=4, discount=1.0):
        rng = np.random.default_rng(seed)
        self.step_limit = step_limit
        self.discount = discount
        self.transitions = rng.dirichlet([0.3] * state_count, (2, state_count))
        self.emissions = rng.dirichlet([0.5] * 2, state_count)
        self.rewards = rng.normal(size=(state_count, 2))
        self.initial_belief = rng.dirichlet([1] * state_count)

    def build_world(self, **options):
        return clew.from_arrays(
            self.transitions,
            self.rewards,
            self.initial_belief,
            observe=self.emissions,
            max_steps=self.step_limit,
            discount=self.discount,
            **options,
        )

    def compute_value(self, list_actions, step_count):
        """Return the best value of `step_count` steps, choosing among `list_actions(belief, steps_left)`."""

        def evaluate_prior(belief, steps_left):
            if steps_left == 0:
                return 0
            return sum(evaluate_posterior(belief * likelihood, steps_left) for likelihood in self.emissions.T)

        def evaluate_posterior(belief, steps_left):
            return max(
                belief @ self.rewards[:, action]
                + self.discount * evaluate_prior(belief @ self.transitions[action], steps_left - 1)
                for action in list_actions(belief, steps_left)
            )

        return evaluate_prior(self.initial_belief, step_count)

    def compute_baseline_values(self, step_count):
        """Return the values of QMDP and of both blind policies."""
        q_by_steps_left = [np.zeros_like(self.rewards)]
        for _ in range(self.step_limit or 200):
            next_values = self.transitions @ q_by_steps_left[-1].max(axis=1)
            q_by_steps_left.append(self.rewards + self.discount * next_values.T)

        def list_qmdp_actions(belief, steps_left):
            return [(belief @ q_by_steps_left[steps_left if self.step_limit else -1]).argmax()]

        policies = (list_qmdp_actions, lambda *_: [0], lambda *_: [1])
        return [self.compute_value(policy, step_count) for policy in policies]


@pytest.mark.parametrize(
    ("step_limit", "discount", "step_count"), [(5, 1.0, 5), (3, 0.9, 3), (None, 0.25, 7), (50, 0.25, 7)]
)
@pytest.mark.parametrize("seed", range(6))
def test_optimum_lies_between_value_and_upper_bound(seed, step_limit, discount, step_count):
    pomdp = RandomPomdp(seed, 2 + seed % 3, step_limit, discount)
    solution = clew.learn(pomdp.build_world(), parameters={"effort": 0.2})
    optimum = pomdp.compute_value(lambda *_: [0, 1], step_count)
    if step_count == step_limit:
        truncation_error = ROUNDING_TOLERANCE
    else:
        truncation_error = discount**step_count * abs(pomdp.rewards).max() / (1 - discount)
    best_baseline = max(pomdp.compute_baseline_values(step_count))
    assert solution.value - truncation_error <= optimum <= solution.upper_bound + truncation_error
    assert solution.value >= best_baseline - 0.01 * abs(optimum) - truncation_error
    assert solution.upper_bound - solution.value <= 0.013 * abs(optimum) + 2 * truncation_error


@pytest.mark.parametrize(("step_limit", "discount"), [(None, 0.99999), (300, 1.0), (100, 0.97)])
@pytest.mark.parametrize("seed", range(2))
def test_upper_bound_is_sound_for_long_horizons(seed, step_limit, discount):
    world = RandomPomdp(seed, 3, step_limit, discount).build_world()
    short_search = clew.learn(world, nodes=100, parameters={"effort": 0.002})
    long_search = clew.learn(world, nodes=100, parameters={"effort": 0.04})
    assert short_search.value - ROUNDING_TOLERANCE <= long_search.value <= short_search.upper_bound
    assert short_search.upper_bound <= clew.inspect(world).optimal_return + 1e-4


@pytest.mark.parametrize(
    "build_world",
    [lambda: RandomPomdp(1, 5, None, 0.9).build_world(), lambda: load_maze("S../.#./..G", slip=0.3)],
    ids=["bicgstab", "gauss-seidel"],
)
def test_policy_evaluator_agrees_with_exact_evaluation(build_world):
    context = SearchContext.from_problem(build_world().tasks[0].problem)
    model = context.model
    evaluator = PolicyEvaluator(model, ComputeBudget())
    evaluator.value_tolerance = 1e-6
    rng = np.random.default_rng(0)
    node_count = 3
    shape = (model.observation_count, node_count)
    graph = PolicyGraph(rng.integers(model.action_count, size=shape), rng.integers(node_count, size=shape))
    evaluated = evaluator.evaluate(graph)
    for _ in range(3):
        greedy_graph = PolicyGraph.from_choices(evaluated.rule_analysis.greedy_choice)
        evaluated = evaluator.evaluate(greedy_graph, evaluated.values)
    exact_score, _ = evaluate_exactly(context.to_rule_table(evaluated.graph), context.surrogate.problem)
    assert evaluated.start_value == pytest.approx(exact_score.value, rel=2e-3)


@pytest.mark.parametrize(
    "options", [{"slip": 0.1}, {"slip": 0.001}, {"slip": 0.05, "discount": 0.5}, {"start": "any"}]
)
def test_search_reaches_distant_goal(options):
    clew.generate("maze", width=10, height=10, seed=3, loops=0, out="m.txt")
    solution = clew.learn("m.txt", parameters={"effort": 0.15}, **options)
    fully_observed = clew.learn("m.txt", sensor="position", **options)
    assert solution.success > 0.99
    assert solution.mean_steps < 1.2 * fully_observed.mean_steps


def test_large_map_is_restricted_to_envelope():
    clew.generate("maze", width=50, height=50, seed=1, out="m.txt")
    world = clew.load_world("m.txt", slip=0.05)
    assert SearchContext.from_problem(world.tasks[0].problem).model.state_count < 1250
    assert clew.learn(world, parameters=LOW_EFFORT).success > 0.99


def test_controller_takes_only_available_actions():
    world = RandomPomdp(4, state_count=4).build_world(available=[[1, 1], [0, 1]])
    solution = clew.learn(world, parameters=LOW_EFFORT)
    assert solution.endings["no_rule"] == 0
    assert solution.value <= solution.upper_bound + ROUNDING_TOLERANCE
    assert solution.value >= clew.evaluate(clew.Controller([{"*": ("1", 0)}]), world).value


def test_value_is_monotonic_in_effort_and_node_limit():
    world = clew.load_world("small", slip=0.2, start="any")
    values_by_effort = [
        clew.learn(world, nodes=500, parameters={"effort": effort}).value for effort in (0.005, 0.02, 0.05)
    ]
    values_by_limit = [
        clew.learn(world, nodes=limit, parameters=LOW_EFFORT).value for limit in (1, 2, 5, 500)
    ]
    assert values_by_effort == sorted(values_by_effort)
    assert values_by_limit == sorted(values_by_limit)
    assert values_by_limit[0] < values_by_limit[-1] == values_by_effort[-1]


def test_default_selects_fewest_nodes_within_value_tolerance():
    solution = clew.learn(RandomPomdp(3, 6, None, 0.9).build_world(), parameters=LOW_EFFORT)
    best_value = max(solution.sizes.values())
    min_value = best_value - 0.01 * abs(best_value)
    assert solution.nodes == min(size for size, value in solution.sizes.items() if value >= min_value)
    assert solution.sizes[solution.nodes] == pytest.approx(solution.value)


def test_initial_controller_never_lowers_value():
    world = clew.load_world("small", slip=0.2, start="any")
    good = clew.learn(world, nodes=500, parameters=LOW_EFFORT)
    from_good = clew.learn(world, start_from=good.controller, parameters={"effort": 0.001})
    assert from_good.value >= good.value - 1e-7

    poor_controller = clew.Controller([{"*": ("north", 0)}])
    from_poor = clew.learn(world, nodes=4, start_from=poor_controller, parameters=LOW_EFFORT)
    assert from_poor.value >= clew.learn(world, nodes=4, parameters=LOW_EFFORT).value

    good.controller.save("good.json")
    assert "more than --nodes" in run_cli("solve", "small", "--from", "good.json", "--nodes", 1).stderr
    assert "not for hq" in run_cli("solve", "small", "--from", "good.json", "--learner", "hq").stderr


@pytest.mark.skipif(
    not hasattr(os, "sched_setaffinity"), reason="this system cannot restrict a process's cores"
)
def test_seed_gives_same_controller_on_any_number_of_cores():
    options = {"slip": 0.2, "start": "any", "seed": 5, "parameters": LOW_EFFORT}
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
        f"import clew; print(clew.learn('small', **{options!r}).controller.to_json())"
    )
    single_core_json = subprocess.check_output([sys.executable, "-c", script])
    assert json.loads(clew.learn("small", **options).controller.to_json()) == json.loads(single_core_json)


@pytest.mark.parametrize("seconds", [1e-4, 0.3])
def test_time_limit_leaves_complete_controller_and_sound_bound(seconds):
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    solution = clew.learn("tiger.POMDP", discount=0.999, seconds=seconds)
    assert solution.endings["no_rule"] == 0
    assert -1000 - 1e-6 <= solution.value <= solution.upper_bound


def test_interrupt_keeps_best_controller_so_far():
    with pytest.raises(clew.Interrupted) as caught:
        clew.solve("small", slip=0.2, start="any", watch=lambda progress, _: progress < 0.05, out="results")
    assert clew.evaluate("results/controller.json", "small").value == caught.value.result.value > 0
