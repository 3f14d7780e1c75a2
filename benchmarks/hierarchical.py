"""DRGA and HQ-learning against an untuned Numba baseline, in steps per CPU second."""

import math
import tempfile
import time
from importlib import resources
from pathlib import Path

from baselines import run_baseline

import clew

BASELINE_STEP_LIMIT = 250


def iter_mazes():
    """Yield the name and path of two bundled mazes, and of a new random one."""
    for name in ("reuse", "key-door"):
        yield name, resources.files("clew.io") / f"mazes/{name}.txt"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "generated.txt")
        clew.generate("maze", width=8, height=8, seed=int(time.time()), out=path)
        to_blocks = str.maketrans("+-| ", "###.")  # The baseline cannot read thin walls.
        path.write_text("\n".join(line[::2].translate(to_blocks) for line in path.read_text().splitlines()))
        yield "generated", path


def measure_learning_rates(drga_run_count=10, hq_run_count=2):
    print(f"{'':16}{'clew':>10}{'baseline':>10}{'ratio':>8}{'s per run':>11}{'baseline':>10}")
    for maze_name, path in iter_mazes():
        world = clew.load_world(path, max_steps=BASELINE_STEP_LIMIT)
        for learner, run_count in (("drga", drga_run_count), ("hq", hq_run_count)):
            clew.learn(world, learner, episodes=1)  # Compile before timing.
            start_time = time.process_time()
            step_count = sum(clew.learn(world, learner, seed=seed).steps for seed in range(run_count))
            seconds = time.process_time() - start_time
            rate = step_count / seconds

            baseline = run_baseline("plain_numba.py", learner, path, run_count)
            baseline_rate = baseline["steps/cpu_s"] if baseline else math.nan
            baseline_seconds = baseline["cpu"] if baseline else math.nan
            label = f"{learner}, {maze_name}"
            print(
                f"{label:16}{rate / 1e6:9.0f}M{baseline_rate / 1e6:9.0f}M{rate / baseline_rate:7.1f}×"
                f"{seconds / run_count:11.2f}{baseline_seconds / run_count:10.2f}"
            )
