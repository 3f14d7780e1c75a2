"""A small PRISM model with two ways of failing and a forced action, and a tree controller for it."""

from pathlib import Path

import pytest

import clew
from clew.core.conditions import Membership, Threshold
from clew.core.tree import Branch, Leaf

CROSSING_PROPERTY = 'Pmax=? ["safe" U "goal"]'
CROSSING_MODEL = """pomdp
observables started, x endobservables
module rover
    started : bool init false;
    x : [0..3] init 0;
    fuel : [0..1] init 1;
    crashed : bool init false;
    [begin] !started -> (started'=true);
    [go] started & x<3 -> 0.85 : (x'=x+1) + 0.05 : (x'=x+1) & (fuel'=0) + 0.1 : (crashed'=true);
    [wait] started & x<3 -> true;
    [] x=3 -> true;
endmodule
label "goal" = x=3;
label "crash" = crashed;
label "safe" = !crashed & fuel>0;
"""


def load_crossing():
    pytest.importorskip("stormpy")
    Path("crossing.prism").write_text(CROSSING_MODEL)
    return clew.load_world("crossing.prism", property=CROSSING_PROPERTY)


def create_crossing_controller(world):
    """It always goes. Its memory records whether it has passed x = 1."""
    tree = Branch(Threshold("x", "<=", 1), Leaf("go"), Leaf("go", 1))
    availability = Branch(Membership("started", (True,)), ("go", "wait"), ("begin",))
    return clew.Controller(
        [tree, Leaf("go")], features=world.spaces.features.features, availability=availability
    )
