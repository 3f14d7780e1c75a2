"""How often the 95% interval that is estimated from a log covers the controller's true value, and its width.

Each log comes from a new random world of one family. `python benchmarks/logs.py 20` makes 20 of each family.
"""

import argparse
import statistics
import time
import warnings

import numpy as np
import pandas as pd

import clew

EVALUATION_EPISODE_COUNT = 1500


class Battery:
    """Its hidden charge is continuous, and its voltage is noisy. Working on a flat battery is costly."""

    actions = ("work", "charge")
    horizon = 25

    def __init__(self, rng):
        self.drain = rng.uniform(0.08, 0.2)
        self.noise = rng.uniform(0.08, 0.25)

    def reset(self, rng):
        return rng.uniform(0.5, 1)

    def observe(self, charge, rng):
        return {"voltage": 11 + charge + rng.normal(0, self.noise), "temperature": rng.normal(20, 3)}

    def step(self, charge, action, rng):
        if action == "charge":
            return min(charge + 0.5, 1), -1.0, False
        charge = max(charge - rng.exponential(self.drain), 0)
        return charge, 1.0 if charge else -5.0, False

    def select_action(self, charge, observation):
        return "charge" if observation["voltage"] < 11.2 else "work"

    def select_informed_action(self, charge):
        return "charge" if charge < 0.3 else "work"


class Patient:
    """One of two hidden conditions, each with its drug. A test is skewed, and treatment ends the episode."""

    actions = ("test", "drug-a", "drug-b")
    horizon = 8

    def __init__(self, rng):
        self.separation = rng.uniform(0.6, 1.5)
        self.prevalence = rng.uniform(0.3, 0.7)

    def reset(self, rng):
        return int(rng.random() < self.prevalence)

    def observe(self, condition, rng):
        return {
            "marker": rng.lognormal(self.separation * condition),
            "fever": bool(rng.random() < 0.3 + 0.2 * condition),
        }

    def step(self, condition, action, rng):
        if action == "test":
            return condition, -0.3, False
        return condition, rng.normal(5 if action == self.actions[1 + condition] else -5, 2), True

    def select_action(self, condition, observation):
        marker = observation["marker"]
        return "drug-a" if marker < 0.6 else "drug-b" if marker > 4 else "test"

    def select_informed_action(self, condition):
        return self.actions[1 + condition]


class Queue:
    """The queue's length is observed, and the hidden demand switches between calm and busy."""

    actions = ("slow", "fast")
    horizon = 30

    def __init__(self, rng):
        self.switch_probability = rng.uniform(0.03, 0.15)
        self.fast_cost = rng.uniform(0.5, 2)

    def reset(self, rng):
        return 0, False

    def observe(self, state, rng):
        return {"length": state[0]}

    def step(self, state, action, rng):
        length, is_busy = state
        length += rng.random() < (0.8 if is_busy else 0.2)
        length -= rng.random() < (0.8 if action == "fast" else 0.3)
        length = int(np.clip(length, 0, 5))
        is_busy ^= rng.random() < self.switch_probability
        return (length, is_busy), -0.5 * length - self.fast_cost * (action == "fast"), False

    def select_action(self, state, observation):
        return "fast" if observation["length"] > 3 else "slow"

    def select_informed_action(self, state):
        return "fast" if state[1] else "slow"


class RandomPomdp:
    """Three to six states with sparse random transitions, four noisy symbols, and Gaussian rewards."""

    actions = ("a", "b", "c")
    horizon = 15

    def __init__(self, rng):
        state_count = rng.integers(3, 7)
        self.transitions = rng.dirichlet([0.25] * state_count, (state_count, 3)).cumsum(axis=2)
        self.emissions = rng.dirichlet([0.3] * 4, state_count).cumsum(axis=1)
        self.rewards = rng.normal(size=(state_count, 3))

    def reset(self, rng):
        return 0

    def observe(self, state, rng):
        return {"symbol": "wxyz"[self.emissions[state, :-1].searchsorted(rng.random())]}

    def step(self, state, action, rng):
        index = self.actions.index(action)
        next_state = self.transitions[state, index, :-1].searchsorted(rng.random())
        return next_state, rng.normal(self.rewards[state, index], 0.5), False

    def select_action(self, state, observation):
        return self.actions["wxyz".index(observation["symbol"]) % 3]

    def select_informed_action(self, state):
        return self.actions[self.rewards[state].argmax()]


class Ring:
    """A slippery ring of cells with a goal, in which only a few cells have a mark of their own."""

    actions = ("left", "right")
    horizon = 20

    def __init__(self, rng):
        self.marks = rng.choice(["plain", "red", "blue"], rng.integers(6, 12), p=[0.6, 0.2, 0.2]).tolist()
        self.slip = rng.uniform(0, 0.15)

    def reset(self, rng):
        return rng.integers(1, len(self.marks))

    def observe(self, cell, rng):
        return {"mark": self.marks[cell]}

    def step(self, cell, action, rng):
        cell = (cell + (1 if (action == "right") != (rng.random() < self.slip) else -1)) % len(self.marks)
        return cell, -1.0 if cell else 10.0, cell == 0

    def select_action(self, cell, observation):
        return "left" if observation["mark"] == "red" else "right"

    def select_informed_action(self, cell):
        return "left" if 2 * cell < len(self.marks) else "right"


FAMILIES = (Battery, Patient, Queue, RandomPomdp, Ring)
# The logging policies take turns. Each has the probability of a random action, and whether it sees the state.
POLICIES = {
    "random": (1, False),
    "operator": (0.3, False),
    "cautious": (0.05, False),
    "informed": (0.3, True),
}


def iter_steps(world, select_action, episode_count, rng):
    for episode in range(episode_count):
        state = world.reset(rng)
        for timestep in range(world.horizon):
            observation = world.observe(state, rng)
            action = select_action(timestep, state, observation)
            state, reward, terminated = world.step(state, action, rng)
            yield {
                "episode": episode,
                **observation,
                "action": action,
                "reward": reward,
                "terminated": terminated,
            }
            if terminated:
                break


def make_log(world, policy_name, episode_count, rng):
    noise, is_informed = POLICIES[policy_name]

    def select_action(timestep, state, observation):
        if rng.random() < noise:
            return world.actions[rng.integers(len(world.actions))]
        return world.select_informed_action(state) if is_informed else world.select_action(state, observation)

    return pd.DataFrame(iter_steps(world, select_action, episode_count, rng))


def measure_value(world, controller, rng):
    """Run the exported code, which is what a user would deploy."""
    namespace = {}
    with warnings.catch_warnings(action="ignore"):
        exec(clew.export(controller, "python"), namespace)
    policy = namespace["Controller"]()

    def select_action(timestep, state, observation):
        if not timestep:
            policy.reset()
        return policy.act(observation)

    steps = iter_steps(world, select_action, EVALUATION_EPISODE_COUNT, rng)
    return sum(step["reward"] for step in steps) / EVALUATION_EPISODE_COUNT


def run_trial(family, seed):
    rng = np.random.default_rng([FAMILIES.index(family), seed])
    world = family(rng)
    policy_name = list(POLICIES)[seed % len(POLICIES)]
    log = make_log(
        world,
        policy_name,
        int(rng.choice([1500, 3000, 6000]) / min(world.horizon, 12 + world.horizon // 4)),
        rng,
    )
    start_time = time.process_time()
    features = list(world.observe(world.reset(rng), rng))
    solution = clew.learn(log, features=features, max_steps=world.horizon, seed=seed)
    seconds = time.process_time() - start_time
    value = measure_value(world, solution.controller, rng)
    low, high = solution.intervals["value"]
    return {
        "world": family.__name__,
        "policy": policy_name,
        "steps": len(log),
        "value": value,
        "low": low,
        "high": high,
        "logged": solution.logged_value,
        "covered": bool(low <= value <= high),
        "recommended": solution.recommended,
        "harmful": bool(solution.recommended and value < solution.logged_value),
        # In standard deviations of a logged episode's return, which makes worlds comparable.
        "width": (high - low) / statistics.stdev(log.groupby("episode").reward.sum()),
        "seconds": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log_count", type=int, help="The logs for each family.")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    trials = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.log_count):
        for family in FAMILIES:
            trials.append(run_trial(family, seed))
            print(
                *(
                    f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
                    for name, value in trials[-1].items()
                ),
                flush=True,
            )
    statistic_by_column = {
        "steps": "size",
        "covered": "sum",
        "recommended": "sum",
        "harmful": "sum",
        "width": "median",
    }
    for key in ("world", "policy"):
        print(
            pd.DataFrame(trials)
            .groupby(key)
            .agg(statistic_by_column)
            .rename(columns={"steps": "logs"})
            .round(2)
        )


if __name__ == "__main__":
    main()
