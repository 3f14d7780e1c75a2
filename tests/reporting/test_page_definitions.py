"""The title of `replay.html`, and the model's definitions on it."""

from pathlib import Path

import pytest

import clew


def test_constants_are_listed_with_their_values():
    pytest.importorskip("stormpy")
    Path("walk.prism").write_text(
        """mdp
        const int N;
        const LAST = ceil(N / 2) + 1;
        const double HALF = N / 2;
        const bool IS_LONG = N > 3;
        module walker
            x : [0..LAST] init 0;
            [go] true -> (x'=min(x + 1, LAST));
        endmodule
        label "goal" = x = LAST & x > HALF & IS_LONG;"""
    )
    world = clew.load_world("walk.prism", property='Pmax=? [F "goal"]', const={"N": 5})
    assert world.definitions[:4] == [
        "const N = 5;",
        "const LAST = 4;",
        "const HALF = 2.5;",
        "const IS_LONG = true;",
    ]


def test_page_of_a_code_model_has_its_method_docstrings():
    class Gauge:
        actions = ("read",)
        discount = 1.0
        max_steps = 2

        def reset(self, rng):
            """-1 is no reading."""
            return 0, {"level": -1}

        def step(self, state, action, rng):
            return 0, {"level": 1}, 1.0, False

    page = clew.solve(Gauge(), out="result").page.read_text()
    assert "<h1>A controller for Gauge</h1>" in page
    assert "reset: -1 is no reading." in page
