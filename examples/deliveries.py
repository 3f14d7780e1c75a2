"""Guided Dyna-Q on a graph of rooms. The rules omit that entering the lab fails with probability 0.9."""

from pathlib import Path

import numpy as np

import clew

ROOMS = ["hall", "lab", "kitchen", "yard", "store", "office"]
CORRIDORS = [
    ("hall", "lab"),
    ("hall", "kitchen"),
    ("lab", "store"),
    ("kitchen", "yard"),
    ("yard", "store"),
    ("hall", "office"),
]
STATES = ROOMS + [f"{room},parcel" for room in ROOMS]
ACTIONS = [f"go({room})" for room in ROOMS] + ["pick"]
RULES_PATH = Path(__file__).with_suffix(".lp")


def build_world():
    transitions = np.tile(np.eye(len(STATES)), (len(ACTIONS), 1, 1))  # By default, an action does nothing.

    def add_transition(state, action, next_state, probability=1.0):
        row = transitions[ACTIONS.index(action), STATES.index(state)]
        row[STATES.index(state)] = 1 - probability
        row[STATES.index(next_state)] = probability

    for corridor in CORRIDORS:
        for source, target in (corridor, corridor[::-1]):
            probability = 0.1 if target == "lab" else 1.0
            for suffix in ("", ",parcel"):
                add_transition(source + suffix, f"go({target})", target + suffix, probability)
    add_transition("store", "pick", "store,parcel")

    goal = STATES.index("office,parcel")
    rewards = np.full(transitions.shape, -1.0)
    rewards[:, :, goal] += 100
    return clew.from_arrays(
        transitions, rewards, start=0, goals=[goal], actions=ACTIONS, observations=STATES, max_steps=50
    )


def main():
    world = clew.load_world(build_world(), rules=RULES_PATH)
    print("The rules plan:", *next(iter(clew.plans(world))))
    solution = clew.learn(world, "gdq", parameters={"stretch": 1.5, "alpha": 0.3})
    print("It learned:    ", *(rule.action for rule in solution.controller.nodes[0].values()))
    print(f"Its value is {solution.value:.1f}, and the optimum is {clew.inspect(world).optimal_return:.1f}.")


if __name__ == "__main__":
    main()
