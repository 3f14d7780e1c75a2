"""A duty pump and a standby pump, written as a code model. Wear is hidden, and a vibration alarm is noisy.

Run this file, or `clew solve pumps.py:PumpStation --const false_alarm=0.2`.
"""

from typing import NamedTuple

import clew

GOOD = 0
WORN = 1
FAILED = 2


class Station(NamedTuple):
    duty: int  # The condition of the pump that runs.
    standby: int  # The other pump does not wear.


class PumpStation:
    """One step is a week. Costs are in thousands."""

    actions = ("run", "switch", "overhaul")  # `overhaul` restores the standby pump.
    discount = 0.98
    max_steps = None

    def __init__(self, false_alarm=0.1, missed_alarm=0.25):
        self.alarm_probabilities = {GOOD: false_alarm, WORN: 1 - missed_alarm, FAILED: 0.0}

    def reset(self, rng):
        return Station(GOOD, GOOD), {"alarm": False, "flow": True}

    def step(self, state, action, rng):
        duty, standby = state
        maintenance_cost = 0
        if action == "switch":
            duty, standby = standby, duty
            maintenance_cost = 1
        elif action == "overhaul":
            maintenance_cost = 20 if standby == FAILED else 5
            standby = GOOD
        if duty != FAILED and rng.bernoulli(0.05 if duty == GOOD else 0.15):
            duty += 1
        has_flow = duty != FAILED
        outage_cost = 0 if has_flow else 30
        observation = {"alarm": rng.bernoulli(self.alarm_probabilities[duty]), "flow": has_flow}
        costs = {"maintenance": maintenance_cost, "outage": outage_cost}
        return Station(duty, standby), observation, -maintenance_cost - outage_cost, False, costs


if __name__ == "__main__":
    # Without the alarm, a pump runs until it fails. It is then switched out, and overhauled a week later.
    run_to_failure = clew.Controller(
        [{"alarm=false,flow=false": ("switch", 1), "*": ("run", 0)}, {"*": ("overhaul", 0)}]
    )
    solution = clew.learn(PumpStation())
    print(clew.export(solution.controller, "python"))
    print(f"Run to failure costs {-clew.evaluate(run_to_failure, PumpStation()).value:.1f}.")
    print(f"This controller, with {solution.nodes} nodes, costs {-solution.value:.1f}.")
