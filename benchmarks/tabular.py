"""The speed of the tabular learners against tuned JAX and each other, and that of symbolic planning."""

import math
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from baselines import run_baseline
from scipy.sparse import csr_array

import clew
from clew.registry import configure_learner
from clew.training.train import TrainingBudget, train

BASELINE_PARAMETERS = {"alpha": 0.1, "epsilon": 0.1, "gamma": 0.99}
MOVES = [(0, -1), (1, 0), (0, 1), (-1, 0)]  # (row, column) offsets. Consecutive moves are perpendicular.


def build_open_grid(side):
    """Return the JAX baseline's corner-to-corner task. A move slips to each side with probability 0.1."""
    state_count = side * side
    states = np.arange(state_count)
    rows, columns = np.divmod(states, side)

    def build_move_matrix(direction):
        row_offset, column_offset = MOVES[direction % 4]
        next_rows = np.clip(rows + row_offset, 0, side - 1)
        next_columns = np.clip(columns + column_offset, 0, side - 1)
        next_states = next_rows * side + next_columns
        return csr_array((np.ones(state_count), (states, next_states)), shape=(state_count, state_count))

    transitions = [
        0.8 * build_move_matrix(action)
        + 0.1 * build_move_matrix(action + 1)
        + 0.1 * build_move_matrix(action - 1)
        for action in range(4)
    ]
    rewards = -np.ones((state_count, 4))
    return clew.from_arrays(transitions, rewards, start=0, goals=[state_count - 1], max_steps=2_000_000)


def measure_step_rate(world, learner, parameters, step_count, seed_count=1):
    """Return the steps per second of training, over `seed_count` runs of `step_count` steps."""
    algorithm = configure_learner(learner, parameters)
    budget = TrainingBudget(budget=step_count)
    seconds = sum(
        result.seconds for seed in range(seed_count) for result in train(world, algorithm, budget, seed)
    )
    return step_count * seed_count / seconds


def measure_learning_rates(seed_count=8):
    print(f"{'':20}{'clew':>9}{'JAX':>9}{'ratio':>8}")
    for learner, parameters, simulated_update_count, step_count in (
        ("q-learning", BASELINE_PARAMETERS, 0, 2_000_000),
        ("dyna-q", BASELINE_PARAMETERS | {"model": "last"}, 10, 200_000),
    ):
        for side in (9, 100):
            world = build_open_grid(side)
            # The baseline also reports the median of three repeats.
            rate = np.median(
                [measure_step_rate(world, learner, parameters, step_count, seed_count) for _ in range(3)]
            )
            baseline = run_baseline(
                "tabular_jax.py", "map", side, simulated_update_count, step_count, seed_count
            )
            baseline_rate = baseline["steps/cpu_s"] if baseline else math.nan
            label = f"{learner}, side {side}"
            print(f"{label:20}{rate / 1e6:8.1f}M{baseline_rate / 1e6:8.1f}M{rate / baseline_rate:7.2f}×")


def measure_guided_learning_rates(step_count=1_000_000):
    for world in (clew.load_world("doors"), clew.load_world("reuse", sensor="position")):
        for guided_learner, unguided_learner, unguided_parameters in (
            ("gdq", "dyna-q", {"model": "last"}),
            ("gdq", "dyna-q", {}),
            ("darling", "q-learning", {}),
        ):
            guided_rate = measure_step_rate(world, guided_learner, {}, step_count)
            unguided_rate = measure_step_rate(world, unguided_learner, unguided_parameters, step_count)
            print(
                f"{guided_learner} on {world.title}: {guided_rate / 1e6:.1f}M,",
                f"{guided_rate / unguided_rate:.2f}× {unguided_learner}",
                unguided_parameters or "",
            )


def measure_symbolic_planning(side=500):
    """Print the time of `clew.plans`, and the peak memory of this process and of clingo's."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "open.txt"
        path.write_text(("." * side + "\n") * side)
        open_grid = clew.load_world(path, start=(0, 0), goal=(side - 1, side - 1), sensor="position")
        for world in (clew.load_world("doors"), open_grid):
            start_time = time.perf_counter()
            clew.plans(world)
            seconds = time.perf_counter() - start_time
            parent_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            child_megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            print(
                f"planning on {world.title}: {seconds:.2f} s,",
                f"{parent_megabytes:.0f} + {child_megabytes:.0f} MB",
            )
