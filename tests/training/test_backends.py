"""A known model, a stepped environment and a log behave alike through their shared interface."""

import pytest

import clew

ENV_ID = "gym:FrozenLake-v1"
ENV_OPTIONS = {"env": "is_slippery=False"}
# The shortest path of the 4 × 4 lake: down, down, right, down, right, right.
PATH_RULES = {"0": ("1", 0), "4": ("1", 0), "8": ("2", 0), "9": ("1", 0), "13": ("2", 0), "14": ("2", 0)}


def load_lake(kind, **options):
    if kind == "log":
        controller = clew.Controller([PATH_RULES])
        clew.record(
            ENV_ID, steps=3000, out="lake.csv", controller=controller, noise=0.2, force=True, **ENV_OPTIONS
        )
        return clew.load_world("lake.csv", **options)
    return clew.load_world(ENV_ID, stepped=kind == "environment", **ENV_OPTIONS, **options)


@pytest.mark.parametrize("kind", ["model", "environment", "log"])
def test_known_path_has_the_same_score_for_every_kind(kind):
    evaluation = clew.evaluate(clew.Controller([PATH_RULES]), load_lake(kind))
    assert evaluation.success == pytest.approx(1, abs=1e-3)
    assert evaluation.mean_steps == pytest.approx(6, abs=1e-2)
    assert evaluation.exact == (kind == "model")
    assert evaluation.estimated == (kind == "log")


@pytest.mark.parametrize("kind", ["model", "environment", "log"])
def test_digest_is_repeatable(kind):
    assert load_lake(kind).digest == load_lake(kind).digest


def test_digest_of_log_depends_on_its_episodes_and_objective():
    original = load_lake("log").digest
    assert load_lake("log", discount=0.9).digest != original
    clew.record(ENV_ID, steps=3000, out="lake.csv", force=True, **ENV_OPTIONS)
    assert clew.load_world("lake.csv").digest != original


@pytest.mark.parametrize(("kind", "reason"), [("environment", "can only be stepped"), ("log", "only a log")])
def test_planning_without_a_model_raises_input_error(kind, reason):
    with pytest.raises(clew.InputError, match=f"needs the world's model, but .*{reason}"):
        clew.learn(load_lake(kind), "plan")


def test_recording_from_a_log_raises_input_error():
    with pytest.raises(clew.InputError, match="only a log"):
        clew.record(load_lake("log"), steps=10, out="copy.csv")
