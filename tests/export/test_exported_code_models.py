"""The Python that is exported for a code model takes its observations and returns its actions."""

import pytest
from exported import load_exported_python

import clew


class Restocking:
    """One step reveals the demand, and the next earns 1 for ordering that quantity."""

    actions = ("0", "1", "2")
    discount = 1
    max_steps = 2

    def reset(self, rng):
        return None, None

    def step(self, demand, action, rng):
        if demand is None:
            demand = rng.choice([0, 1, 2])
            return demand, {"demand": demand, "label": "in stock"}, 0, False
        return demand, None, int(action == str(demand)), True


@pytest.mark.parametrize(
    "arguments",
    [
        {"parameters": {"effort": 0.05}},
        {"parameters": {"effort": 0.05, "trees": False}},
        {"learner": "q-learning", "episodes": 1000},
    ],
)
def test_python_returns_strings_for_actions_that_look_like_integers(arguments):
    clew.learn(Restocking(), **arguments).controller.save("controller.json")
    clew.export("controller.json", "text", out="controller.txt")
    exported = load_exported_python("controller.txt")
    for demand in range(3):
        exported.reset()
        assert exported.act(None) in Restocking.actions
        assert exported.act({"label": "in stock", "demand": demand}) == str(demand)
