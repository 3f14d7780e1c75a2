"""`scout` against its baselines, on the papers' mazes and on simulators; and its compute time."""

import argparse
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from baselines import DATA_DIRECTORY
from memory_tasks import TASK_FACTORIES

import clew

DECAY_PARAMETERS = {"gamma": 0.99, "final_alpha": 0.01, "final_epsilon": 0.01}
PARAMETER_GRIDS = {
    "q-learning": [
        {},
        *(
            DECAY_PARAMETERS | {"alpha": alpha, "epsilon": epsilon}
            for alpha in (0.1, 0.5)
            for epsilon in (0.2, 1)
        ),
    ],
    "sarsa-lambda": [DECAY_PARAMETERS | {"alpha": 0.1, "window": window} for window in (0, 1, 2, 4)],
    "drga": [{"temperature": temperature, "gamma": gamma} for temperature in (1, 3) for gamma in (0.7, 0.9)],
}
GYMNASIUM_IDS = ("FrozenLake8x8-v1", "CliffWalkingSlippery-v1", "Blackjack-v1")


def compute_median(solutions, attribute):
    """A value of None counts as infinite."""
    values = [getattr(solution, attribute) for solution in solutions]
    return np.median([np.inf if value is None else value for value in values])


def run_and_print(world, learner, seed_count, budget=None):
    """Print the medians over seeds. A baseline gets the setting in its grid with the highest mean value."""
    solutions_by_setting = (
        [
            clew.learn(world, learner, seed=seed, budget=budget, parameters=setting)
            for seed in range(seed_count)
        ]
        for setting in PARAMETER_GRIDS.get(learner, [{}])
    )
    solutions = max(solutions_by_setting, key=lambda runs: np.mean([solution.value for solution in runs]))
    median = partial(compute_median, solutions)
    values = ", ".join(f"{solution.value:.4g}" for solution in solutions)
    print(
        f"    {learner}: {median('value'):.4g} ({values}; {median('nodes'):g} nodes,",
        f"first goal {median('steps_to_first_goal'):,.0f}, {median('steps'):,.0f} steps,",
        f"{median('seconds'):.0f} s)",
        flush=True,
    )


def compare_on_paper_mazes(seed_count, name_filter):
    for maze in ("small", "key-door", "reuse"):
        noisy_budget = 1_000_000 if maze == "key-door" else 100_000
        for slip, budget in ((0, 20_000), (0.01, noisy_budget), (0.1, noisy_budget)):
            name = f"{maze}, slip {slip}"
            if name_filter in name:
                print(name)
                world = clew.load_world(maze, slip=slip)
                run_and_print(world, "scout", seed_count, budget)
                run_and_print(world, "drga", seed_count)  # With no budget, it runs its whole schedule.
                run_and_print(world, "sarsa-lambda", seed_count, budget=20_000_000)


def compare_on_simulators(seed_count, name_filter):
    factories = TASK_FACTORIES | {env_id: partial(gymnasium.make, env_id) for env_id in GYMNASIUM_IDS}
    for name, make_env in factories.items():
        if name_filter in name:
            print(name)
            world = clew.load_world(make_env(), stepped=True)
            for learner in ("auto", "q-learning", "sarsa-lambda"):
                run_and_print(world, learner, seed_count, budget=100_000)


def measure_compute_time(seed_count, name_filter):
    """Run in tabular worlds, whose steps take negligible time, so that the seconds are scout's own."""
    clew.generate("maze", width=12, height=12, seed=7, out="maze.txt")
    Path("open-grid.txt").write_text("\n".join(["." * 224] * 223 + ["." * 223 + "G"]))
    for source, options, budget in (
        ("maze.txt", {"start": "any", "slip": 0.1}, 300_000),
        ("key-door", {"slip": 0.1}, 300_000),
        ("open-grid.txt", {"start": "any", "sensor": "position", "slip": 0.1, "max_steps": 100}, 300_000),
        (DATA_DIRECTORY / "pomdp/hallway.POMDP", {}, 300_000),
        (DATA_DIRECTORY / "pomdp/hallway.POMDP", {}, 3_000_000),
    ):
        world = clew.load_world(source, **options)
        name = f"{world.title}, {budget:,} steps"
        if name_filter in name:
            print(name)
            run_and_print(world, "scout", seed_count, budget)


GROUPS = {
    "papers": compare_on_paper_mazes,
    "simulators": compare_on_simulators,
    "compute-time": measure_compute_time,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=GROUPS)
    parser.add_argument("seed_count", nargs="?", type=int, default=3)
    parser.add_argument("name_filter", nargs="?", default="", help="run the cases whose names contain this")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        GROUPS[arguments.group](arguments.seed_count, arguments.name_filter)


if __name__ == "__main__":
    main()
