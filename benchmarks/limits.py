"""Time and peak memory of `clew inspect`, just over and under each input limit.

Usage: limits.py [FILTER], which runs the cases whose names contain FILTER.
Each `write_*` function writes an input file, and returns the arguments that inspect it.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from PIL import Image

# Runs clew, and prints its peak resident memory in kilobytes as the last word.
MEASURING_SCRIPT = """import atexit, runpy
atexit.register(lambda: print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]))
runpy.run_module("clew", run_name="__main__")"""


def write_sparse_file(byte_count):
    with Path("input.txt").open("wb") as file:
        file.truncate(byte_count)
    return ["input.txt"]


def write_padded_pomdp(byte_count):
    """Write a small model, padded with comments to just under `byte_count`."""
    comment = "#" * 1023 + "\n"
    return write_pomdp(2, 2, 2, "uniform", padding=comment * (byte_count // len(comment) - 1))


def write_text_maze(side):
    Path("input.txt").write_text("S" + "\n".join(["." * side] * side)[1:-1] + "G")
    return ["input.txt"]


def write_ros_map(side, *options):
    Image.new("L", (side, side), 254).save("input.png")
    Path("input.yaml").write_text(
        "image: input.png\nresolution: 1\norigin: [0, 0, 0]\noccupied_thresh: 0.65\nfree_thresh: 0.196\n"
    )
    return ["input.yaml", "--start", "5,5", "--goal", "500,500", *options]


def write_pomdp(state_count, action_count, observation_count, transitions, padding=""):
    Path("input.POMDP").write_text(
        f"discount: 0.9\nvalues: reward\nstates: {state_count}\nactions: {action_count}\n"
        f"observations: {observation_count}\nT: * {transitions}\nO: * uniform\n{padding}"
    )
    return ["input.POMDP"]


CASES = {
    "file, over": lambda: write_sparse_file(2**29 + 1),
    "file, under": lambda: write_padded_pomdp(2**29),
    "text maze, over": lambda: write_text_maze(5_001),
    "text maze, under": lambda: write_text_maze(4_999),
    "image, over": lambda: write_ros_map(10_001, "--cell", "10"),
    "image, under": lambda: write_ros_map(10_000, "--cell", "10"),
    "grid, over": lambda: write_ros_map(5_001, "--moves", "4"),
    "grid, under": lambda: write_ros_map(4_999, "--moves", "4"),
    "grid's transitions, over": lambda: write_ros_map(3_540, "--moves", "8"),
    "grid's transitions, under": lambda: write_ros_map(3_530, "--moves", "8"),
    "transitions, over": lambda: write_pomdp(3_540, 2, 4, "uniform"),
    "transitions, under": lambda: write_pomdp(3_530, 2, 4, "uniform"),
    "states, over": lambda: write_pomdp(5_000_001, 10, 1, "identity"),
    "pairs, over": lambda: write_pomdp(5_000_000, 11, 1, "identity"),
    "states and pairs, under": lambda: write_pomdp(5_000_000, 10, 1, "identity"),
}


def main(name_filter=""):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name, write_input in CASES.items():
            if name_filter not in name:
                continue
            command = [sys.executable, "-c", MEASURING_SCRIPT, "inspect", *write_input()]
            start_time = time.perf_counter()
            process = subprocess.run(command, capture_output=True, text=True)
            seconds = time.perf_counter() - start_time
            peak_megabytes = int(process.stdout.split()[-1]) / 1000
            error = process.stderr.strip()[-110:]
            print(f"{name:28} {seconds:6.1f} s {peak_megabytes:7,.0f} MB  {error}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
