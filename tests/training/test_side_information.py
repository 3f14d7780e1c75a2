"""A learner gets only the side information that it declares, and takes only available actions."""

import gc
import types
from typing import ClassVar

import gymnasium
import pytest
from support import load_maze

import clew
from clew.core.env_spec import EnvSpec
from clew.core.pomdp import POMDP
from clew.core.transitions import TransitionTable
from clew.envs.grid.layout import Grid
from clew.registry import configure_learner


class SpyLearner(clew.Learner, frozen=True):
    """Acts randomly, and stores each brief."""

    briefs: ClassVar[list] = []

    def build(self, brief):
        self.briefs.append(brief)
        return configure_learner("random", {}).build(brief)


class UninformedSpyLearner(SpyLearner, frozen=True):
    side_information = ()


class RulesSpyLearner(SpyLearner, frozen=True):
    side_information = ("rules",)


def find_reachable_instances(root, classes):
    """Return the instances of `classes` that `root` refers to, except through classes and modules."""
    visited = {}
    stack = [root]
    while stack:
        item = stack.pop()
        if id(item) in visited or isinstance(item, type | types.ModuleType):
            continue
        visited[id(item)] = item
        if isinstance(item, types.FunctionType):
            stack += item.__closure__ or ()
        else:
            stack += gc.get_referents(item)
    return [item for item in visited.values() if isinstance(item, classes)]


@pytest.mark.parametrize("learner", [SpyLearner(), UninformedSpyLearner(), RulesSpyLearner()])
@pytest.mark.parametrize("sensor", ["walls", "position"])
def test_brief_has_no_reference_to_the_world(learner, sensor):
    clew.learn(load_maze("S.G/...", sensor=sensor, block="1,0,1,0"), learner, episodes=1)
    assert not find_reachable_instances(SpyLearner.briefs[-1], clew.World | POMDP | TransitionTable | Grid)


def test_brief_has_no_reference_to_the_gymnasium_environment():
    clew.learn("gym:FrozenLake-v1", SpyLearner(), stepped=True, episodes=1)
    assert not find_reachable_instances(SpyLearner.briefs[-1], EnvSpec | gymnasium.Env)


def test_brief_contains_only_declared_side_information():
    assert clew.learn("small", SpyLearner(), episodes=1).told == ["allowed"]
    assert not SpyLearner.briefs[-1].spaces.allowed.all()
    with pytest.raises(clew.InputError, match="side_information"):
        SpyLearner.briefs[-1].knowledge()
    assert clew.learn("small", UninformedSpyLearner(), episodes=1).told == []
    assert SpyLearner.briefs[-1].spaces.allowed.all()


def test_learner_cannot_declare_the_model_as_side_information():
    class ModelSpyLearner(SpyLearner, frozen=True):
        side_information = ("model",)

    with pytest.raises(clew.InputError, match="'model'"):
        clew.learn("small", ModelSpyLearner())


def test_results_record_side_information():
    clew.inspect("doors", rules_out="doors.lp")
    cases = [("q-learning", {}), ("drga", {}), ("gdq", {}), ("gdq", {"rules": "doors.lp"}), ("plan", {})]
    solutions = [clew.learn("doors", learner, episodes=1, **options) for learner, options in cases]
    assert [solution.told for solution in solutions] == [[], [], ["map"], ["rules"], ["model"]]
    assert clew.evaluate(solutions[-1].controller, "doors").told == ["model"]
    assert clew.compare("small", "drga", seeds=1, episodes=1)["learners"]["drga"]["told"] == ["allowed"]


# The best available actions earn 9 + 2, and uniformly random ones earn (9 + 1) / 2 + (2 + 1) / 2.
OPTIMAL_RETURN = 11
RANDOM_RETURN = 6.5


def create_masked_chain():
    """Return a chain of two steps to a goal. Action 0 pays most, but is unavailable at the second step."""
    advance = [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    available = [[1, 0, 1], [0, 1, 1], [1, 1, 1]]
    return clew.from_arrays([advance] * 3, [[9, 2, 1]] * 3, 0, goals=[2], available=available)


def test_unavailable_action_is_scored_as_a_missing_rule():
    evaluation = clew.evaluate(clew.Controller([{"*": ("0", 0)}]), create_masked_chain())
    assert evaluation.value == 9
    assert evaluation.endings["no_rule"] == 1
    assert evaluation.baseline == RANDOM_RETURN
    assert clew.inspect(create_masked_chain()).optimal_return == OPTIMAL_RETURN


@pytest.mark.parametrize(
    ("learner", "parameters"),
    [
        ("plan", {}),
        ("q-learning", {}),
        ("dyna-q", {}),
        ("sarsa-lambda", {"window": 1}),
        ("scout", {"charting": False}),
    ],
)
def test_learner_finds_optimum_using_only_available_actions(learner, parameters):
    """An unavailable action abandons the episode, and every other episode reaches the goal."""
    solution = clew.learn(create_masked_chain(), learner, episodes=2000, parameters=parameters)
    assert solution.success == 1
    assert solution.history.goals.sum() == solution.episodes
    assert solution.value == OPTIMAL_RETURN


def test_scout_with_charting_finds_optimum_using_only_available_actions():
    """Charting abandons its first episode after the first step, because a positive reward rules it out."""
    solution = clew.learn(create_masked_chain(), "scout", episodes=2000)
    assert solution.success == 1
    assert solution.episodes - solution.history.goals.sum() == 1
    assert solution.steps_to_first_goal == 1 + 2
    assert solution.value == OPTIMAL_RETURN


def test_random_learner_draws_uniformly_from_available_actions():
    solution = clew.learn(create_masked_chain(), "random", episodes=2000)
    assert solution.success == 1
    assert solution.history.goals.sum() == solution.episodes == 2000
    assert solution.history.returns.sum() / 2000 == pytest.approx(RANDOM_RETURN, abs=0.3)


def test_python_agent_that_takes_unavailable_action_raises_input_error():
    class ConstantLearner(clew.Learner, frozen=True):
        def build(self, brief):
            return types.SimpleNamespace(act=lambda observation: 0, observe=lambda *transition: None)

    with pytest.raises(clew.InputError, match="'0', which is not available on '1'"):
        clew.learn(create_masked_chain(), ConstantLearner())
