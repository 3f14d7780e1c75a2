"""A turning mouse on contest mazes, and one controller for a family of mazes."""

import tempfile
import time

from baselines import DATA_DIRECTORY

import clew

NOISE_OPTIONS = [{}, {"misread": 0.01, "crash": True}, {"misread": 0.01, "slip": 0.02}]


def solve_contest_maze(name):
    path = DATA_DIRECTORY / "micromouse" / f"{name}.txt"
    shortest_path = clew.inspect(path, moves="turns", seconds=0.1).shortest_path
    for noise in NOISE_OPTIONS:
        solution = clew.learn(path, moves="turns", max_steps=4 * shortest_path, **noise)
        print(
            f"{name} {noise}: {solution.success:.2%},",
            f"{solution.mean_steps / shortest_path:.2f}× the shortest,",
            f"{solution.nodes} nodes, {solution.seconds:.0f} s",
            flush=True,
        )


def measure_generalization(seed, directory):
    """Plan on 200 small mazes, and evaluate on 50 larger ones."""
    training_mazes = clew.generate(width=6, height=6, loops=0, seed=seed, count=200, out=directory)
    test_mazes = clew.generate(width=12, height=12, loops=0, seed=seed + 200, count=50, out=directory)
    for options in ({}, {"moves": "turns", "heading": "any"}):
        start_time = time.perf_counter()
        solution = clew.learn(training_mazes, start="any", max_steps=500, **options)
        seconds = time.perf_counter() - start_time
        test_success = clew.evaluate(solution.controller, test_mazes, max_steps=2000).success
        print(
            f"from {seed} {options}: {test_success:.1%} unseen, {solution.nodes} nodes, {seconds:.0f} s",
            flush=True,
        )


def main():
    for name in ("japan2016hef", "br2025-robochallenge-day1", "uk2011follower"):
        solve_contest_maze(name)
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(10_000, 15_000, 1000):
            measure_generalization(seed, directory)


if __name__ == "__main__":
    main()
