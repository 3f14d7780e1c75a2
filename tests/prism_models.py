"""Seeded random PRISM POMDPs, with their reachable states and observables computed in Python."""

import math
import random
from typing import NamedTuple

# A PRISM expression, and the same function in Python. `c` is never assigned, and `K` is the constant 2.
EXPRESSIONS = {
    "x=0": lambda state: state["x"] == 0,
    "b & y>0": lambda state: state["b"] and state["y"] > 0,
    "near": lambda state: abs(state["x"] - state["y"]) < 2,
    "!b | x>=K": lambda state: not state["b"] or state["x"] >= 2,
    "x/2>0": lambda state: state["x"] > 0,
    "true": lambda state: True,
    "x+y": lambda state: state["x"] + state["y"],
    "b ? y : -1": lambda state: state["y"] if state["b"] else -1,
    "mod(x+c, K)": lambda state: (state["x"] + state["c"]) % 2,
    "min(x, y) * K": lambda state: min(state["x"], state["y"]) * 2,
    "floor(y/2)": lambda state: math.floor(state["y"] / 2),
    "g": lambda state: state["g"],
    "x/2": lambda state: state["x"] / 2,
    "y*0.1": lambda state: state["y"] * 0.1,
    "x>0 ? y/x : 7": lambda state: state["y"] / state["x"] if state["x"] else 7,
}
_BOUNDS = {"x": (0, 3), "y": (-2, 2), "g": (0, 1)}


class GeneratedModel(NamedTuple):
    text: str
    states: list  # The reachable states, as dicts.
    observables: dict  # A function of a state for each feature.


def generate_model(seed, is_portable=False):
    """With `is_portable`, the declarations have the order and the names that Storm's own parser needs."""
    rng = random.Random(seed)
    observed_variables = rng.sample(["x", "y", "b", "c", "g"], rng.randrange(3))
    free_names = ["zeta", "alpha", "Mid", "o1", "beta"] + ([] if is_portable else ["x", "near", "K"])
    names = rng.sample([name for name in free_names if name not in observed_variables], rng.randrange(5))
    expressions = {name: rng.choice(list(EXPRESSIONS)) for name in names}

    # Each outcome adds an offset to one variable, within its bounds, and may negate `b`.
    outcomes = [(rng.choice("xxyyg"), rng.choice([-1, 1, 1, 2]), rng.random() < 0.4) for _ in range(6)]
    updates = [
        f"({name}'=max({_BOUNDS[name][0]}, min({_BOUNDS[name][1]}, {name}+({offset}))))"
        + " & (b'=!b)" * negates
        for name, offset, negates in outcomes
    ]
    commands = [
        f"  [{action}] true -> 0.25:{updates[2 * index]} + 0.75:{updates[2 * index + 1]};\n"
        for index, action in enumerate(["left", "right", ""])
    ]
    declarations = [
        "const int K = 2;",
        "formula near = x-y<2 & y-x<2;",
        "global g : [0..1];",
        "module m\n  x : [0..3]; y : [-2..2] init 0; b : bool; c : [0..5] init 3;\n"
        f"{''.join(commands)}endmodule",
        'label "goal" = x=3 & y>=0;',
        'label "bad" = y<0;',
        '// observable "commented" = x;',
        *(
            f'observable "{name}" =\n  {expression}; // A comment.'
            for name, expression in expressions.items()
        ),
    ]
    if observed_variables:
        declarations.insert(0, f"observables {', '.join(observed_variables)} endobservables")
    if not is_portable:
        rng.shuffle(declarations)

    states = [{"b": False, "c": 3, "g": 0, "x": 0, "y": 0}]
    for state in states:
        for name, offset, negates in outcomes:
            low, high = _BOUNDS[name]
            successor = state | {name: max(low, min(high, state[name] + offset)), "b": state["b"] != negates}
            if successor not in states:
                states.append(successor)
    observables = {name: lambda state, name=name: state[name] for name in observed_variables}
    observables |= {name: EXPRESSIONS[expression] for name, expression in expressions.items()}
    return GeneratedModel("\n".join(["pomdp", *declarations, ""]), states, observables)
