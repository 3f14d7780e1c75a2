"""An invalid or oversized code model raises an InputError that names the cause and where it occurs."""

import itertools
import math
import random
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import run_cli

import clew
from clew.envs.code import enumeration
from clew.envs.code.replay_rng import NotEnumerableError

OWN_GENERATOR = np.random.default_rng(0)
CALL_COUNTER = itertools.count()


def make_model(faulty_step, faulty_state=2, **members):
    """Return a chain of states, in which `faulty_step(rng)` is the result of `right` in `faulty_state`."""

    def step(state, action, rng):
        if (state, action) == (faulty_state, "right"):
            return faulty_step(rng)
        return min(state + 1, faulty_state), {"x": 0}, 0, False

    defaults = {"actions": ["left", "right"], "discount": 0.9, "max_steps": None}
    return SimpleNamespace(**defaults | {"reset": lambda rng: (0, None), "step": step} | members)


def get_error(source, **options):
    with pytest.raises(clew.InputError) as error:
        clew.load_world(source, **options)
    return error.value


def count_until_success(rng):
    return next(count for count in itertools.count() if rng.bernoulli(0.5))


def sample_with_fallback(rng):
    try:
        return rng.random()
    except Exception:
        return 0.5


@pytest.mark.parametrize(
    ("faulty_step", "expected_text"),
    [
        (lambda rng: 1 / 0, "ZeroDivisionError: division by zero (test_code_model_errors.py, line"),
        (lambda rng: rng.uniform(0, 1), "no attribute 'uniform'"),
        (lambda rng: None, "must return (state, observation, reward, terminated)"),
        (lambda rng: (0, None, 0), "got (0, None, 0)"),
        (lambda rng: ([0], None, 0, False), "must be hashable"),
        (lambda rng: (0, 3, 0, False), "a dict of features, a name or None; got 3"),
        (lambda rng: (0, {"x": [1]}, 0, False), "The feature 'x' is [1]"),
        (lambda rng: (0, {1: 1}, 0, False), "name must be a string"),
        (lambda rng: (0, None, math.nan, False), "reward, the third item, must be a finite number"),
        (lambda rng: (0, None, False, -1.0), "must be True or False; got -1.0"),
        (lambda rng: (0, None, 0, False, False), "the fifth item must be a dict"),
        (lambda rng: (0, None, 0, False, {"money": "1"}), "the cost 'money' must be a finite number"),
        (lambda rng: rng.bernoulli(1.2), "from 0 to 1; got 1.2"),
        (lambda rng: rng.choice([]), "at least one option"),
        (lambda rng: rng.choice("ab", [1]), "has 2 options, but p has 1"),
        (lambda rng: rng.choice("ab", [0.5, 0.4]), "sum to 0.9"),
        (lambda rng: (0, None, next(CALL_COUNTER), False), "not repeatable"),
        (lambda rng: (0, None, rng.bernoulli(1 / (2 + next(CALL_COUNTER))), False), "not repeatable"),
        (lambda rng: (object(), None, 0, False), "states that compare by value"),
    ],
)
def test_invalid_step_is_reported_with_state_and_action(faulty_step, expected_text):
    error = get_error(make_model(faulty_step))
    assert "step from state 2 with action 'right'" in str(error)
    assert expected_text in str(error)
    assert not isinstance(error, NotEnumerableError)


@pytest.mark.parametrize("sample", [random.random, np.random.rand, OWN_GENERATOR.random])
def test_rare_event_from_own_generator_is_detected_in_any_state(sample):
    error = get_error(make_model(lambda rng: (0, None, 0, sample() < 1e-12), faulty_state=301))
    assert "state 301 with action 'right': it is not repeatable" in str(error)


@pytest.mark.parametrize("mutate", [lambda state: state.log.append(1), lambda state: state.toggle()])
def test_mutation_of_state_is_detected(mutate):
    @dataclass(unsafe_hash=True)
    class State:
        is_on: bool = False
        log: list[int] = field(default_factory=list, compare=False)

        def toggle(self):
            self.is_on = not self.is_on

    def step(state, action, rng):
        if action == "right":
            mutate(state)
        return state, None, 0, False

    error = get_error(make_model(None, reset=lambda rng: (State(), None), step=step))
    assert "State(is_on=False, log=[]) with action 'right': it mutates its input" in str(error)


@pytest.mark.parametrize(
    ("sample", "expected_text"),
    [
        (lambda rng: rng.normal(0, 1), "rng.normal"),
        (sample_with_fallback, "rng.random"),
        (count_until_success, "over 1,000 random choices"),
        (lambda rng: rng.choice(range(400)) + rng.choice(range(400)), "over 100,000 outcomes"),
    ],
)
def test_step_with_too_many_outcomes_is_not_enumerable(sample, expected_text):
    error = get_error(make_model(lambda rng: (0, None, sample(rng), False)))
    assert isinstance(error, NotEnumerableError)
    assert "state 2 with action 'right'" in str(error)
    assert expected_text in str(error)


def test_limits_on_states_and_outcomes_are_exact(monkeypatch):
    model = make_model(lambda rng: (0, None, 0, False), faulty_state=99)
    for name, limit, expected_text in (
        ("MAX_STATE_COUNT", 100, "over 99 reachable states"),
        ("MAX_PATH_COUNT", 200, "over 199 outcomes"),
    ):
        monkeypatch.setattr(enumeration, name, limit - 1)
        assert expected_text in str(get_error(model))
        monkeypatch.setattr(enumeration, name, limit)
        assert clew.load_world(model).tasks[0].model.states == 100


def test_model_far_over_outcome_limit_is_refused_early():
    visited_states = set()

    def step(state, action, rng):
        visited_states.add(state)
        return rng.choice(range(2000)), None, 0, False

    assert "about 8,000,000 outcomes" in str(get_error(make_model(None, step=step)))
    assert len(visited_states) < 20


@pytest.mark.parametrize(
    ("members", "expected_text"),
    [
        ({"actions": "left"}, "actions must be a list"),
        ({"actions": [0, 1]}, "actions must be a list"),
        ({"actions": {"left", "right"}}, "actions must be a list"),
        ({"actions": ["left", "left"]}, "'left' more than once"),
        ({"discount": 1.5}, "discount: 1.5"),
        ({"discount": 1}, "pass --max-steps"),
        ({"max_steps": 0}, "max_steps: 0"),
        ({"reset": lambda rng: 0}, "reset: it must return (state, observation)"),
        ({"reset": lambda rng: (0, "start")}, "all dicts or all names"),
    ],
)
def test_invalid_member_is_reported(members, expected_text):
    assert expected_text in str(get_error(make_model(lambda rng: (0, None, 0, False), **members)))


def test_missing_members_and_inapplicable_options_are_reported():
    assert "no actions, discount, max_steps, reset" in str(get_error(SimpleNamespace(step=None)))
    assert "already constructed" in str(get_error(make_model(None), const={"size": 1}))
    assert "--slip does not apply" in str(get_error(make_model(None), slip=0.1))
    world = clew.load_world(make_model(None, max_steps=1))
    assert "Pass the property to `load_world`" in str(get_error(world, property='Pmax=? [F "failure"]'))


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("models.py", "models.py:Class"),
        ("absent.py:Queue", "absent.py"),
        ("broken.py:Queue", "SyntaxError"),
        ("models.py:Queu", "Did you mean 'Queue'?"),
        ("models.py:Queue", "Pass --const size=VALUE"),
        ("models.py:Queue --const sise=1", "Did you mean 'size'?"),
        ("models.py:Queue --const size=0", "ZeroDivisionError: division by zero (models.py, line 3)"),
    ],
)
def test_invalid_reference_is_reported(arguments, expected_text):
    Path("models.py").write_text("class Queue:\n def __init__(self, size):\n  1 / size\n def step(self): ...")
    Path("broken.py").write_text("class Queue(")
    result = run_cli("inspect", *arguments.split())
    assert result.exit_code == 2
    assert expected_text in " ".join(result.stderr.split())
