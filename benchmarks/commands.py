"""Wall time and peak memory of every learner, reader, evaluation and report, on small and large inputs."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import clew
from clew.registry import LEARNERS

SIZES = ("small", "large")
WALL_SENSOR_LEARNERS = ("drga", "hq", "scout", "sarsa-lambda", "plan")


class ResourceUsage(NamedTuple):
    seconds: float  # Wall time.
    peak_megabytes: float


class Job(NamedTuple):
    """A call that can be made both as `clew.COMMAND(...)` and on the command line."""

    command: str
    arguments: list
    options: dict

    @property
    def label(self):
        detail = next((self.options[key] for key in ("learner", "seeds", "risk") if key in self.options), "")
        return f"{self.command} {self.arguments[0]} {detail}"

    def format_command_line(self):
        flags = [
            f"--{name}" if value is True else f"--{name}={value}" for name, value in self.options.items()
        ]
        return shlex.join([self.command, *self.arguments, *flags])

    def measure_python_call(self):
        start_time = time.perf_counter()
        getattr(clew, self.command)(*self.arguments, **self.options)
        return time.perf_counter() - start_time


def measure_command(command_line, **environment):
    """Run `clew COMMAND_LINE` in a new process, with the extra variables in `environment`."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "clew", *shlex.split(command_line)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | environment,
    )
    # Poll /proc, since the child's `ru_maxrss` would include the memory of this process, from its fork.
    peak_kilobytes = 0
    while process.poll() is None:
        match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        if match:
            peak_kilobytes = max(peak_kilobytes, int(match[1]))
        time.sleep(0.005)
    assert process.returncode == 0, command_line
    return ResourceUsage(time.perf_counter() - start_time, peak_kilobytes / 1024)


def write_inputs(size, seed):
    """Write the input files of one of SIZES. They depend on `seed`, so the code cannot be tuned to them."""
    rng = np.random.default_rng(seed)
    is_large = size == "large"
    maze_side = 60 if is_large else 12
    clew.generate("maze", width=maze_side, height=maze_side, seed=seed, out=f"{size}.txt")
    clew.inspect(f"{size}.txt", slip=0.1, pomdp_out=f"{size}.POMDP", seconds=0.01)
    write_random_maps(size, 2000 if is_large else 200, rng)

    scale = 10 if is_large else 1
    mouse_side = round(12 * scale**0.5)
    clew.generate("maze", width=mouse_side, height=mouse_side, seed=seed, out=f"{size}-mouse.txt")
    clew.generate("maze", width=6, height=6, loops=0, seed=seed, count=200 * scale, out=f"{size}-family")
    clew.record("small.txt", steps=20_000 * scale, slip=0.1, start="any", out=f"{size}.csv")
    Path(f"{size}.drn").write_text(format_corridor_drn(2000 * scale, rng))
    Path(f"{size}.props").write_text('Pmax=? [F "goal"]')


def write_random_maps(name, side, rng):
    """Write one square grid with 2% obstacles, as both a MovingAI map and a ROS map."""
    is_free = rng.random((side, side)) > 0.02
    rows = "\n".join(map("".join, np.where(is_free, ".", "@")))
    Path(f"{name}.map").write_text(f"type octile\nheight {side}\nwidth {side}\nmap\n{rows}\n")
    Image.fromarray(is_free.astype(np.uint8) * 254).save(f"{name}.png")
    metadata = "resolution: 0.05\norigin: [0, 0, 0]\nfree_thresh: 0.2\noccupied_thresh: 0.65"
    Path(f"{name}.yaml").write_text(f"image: {name}.png\n{metadata}\n")


def format_corridor_drn(length, rng):
    """Return a chain of states with two actions each. The observation gives the safer one, with 20% noise."""
    goal_state = length
    failure_state = length + 1
    lines = ["@type: POMDP", "@model"]
    for state, safer_action in enumerate(rng.integers(2, size=length)):
        noisy_hint = safer_action ^ (rng.random() < 0.2)
        observation = state % 50 * 2 + noisy_hint
        label = " init" if state == 0 else ""
        lines.append(f"state {state} {{{observation}}}{label}")
        for action in range(2):
            risk = (0.1 if action == safer_action else 3) / length
            lines += [f"action a{action}", f"{state + 1} : {1 - risk}", f"{failure_state} : {risk}"]
    for state, label in ((goal_state, "goal"), (failure_state, "")):
        lines += [f"state {state} {{100}} {label}", "action stay", f"{state} : 1"]
    return "\n".join(lines)


def iter_command_jobs(size):
    """Yield a job for each reader and each learner, and for the commands that use their results."""
    for suffix in ("txt", "POMDP", "map", "yaml"):
        yield Job("inspect", [f"{size}.{suffix}"], {"seconds": 1})
    for learner in LEARNERS:
        sensor = "walls" if learner in WALL_SENSOR_LEARNERS else "position"
        limit = {"seconds": 1} if learner == "plan" else {"budget": 1_000_000}
        options = {"learner": learner, "sensor": sensor, "out": f"{size}-{learner}", "force": True}
        yield Job("solve", [f"{size}.txt"], options | limit)
    yield Job("evaluate", [f"{size}-pilot/controller.json", f"{size}.txt"], {"slip": 0.1})
    yield Job("export", [f"{size}-pilot/controller.json"], {"to": "c"})
    seed_count = 10_000 if size == "large" else 100
    options = {"learners": "q-learning", "episodes": 1, "seeds": seed_count, "out": size, "force": True}
    yield Job("compare", ["small"], options)
    yield Job("report", [size], {})


def iter_default_jobs(size):
    """Yield the default `solve` on each kind of problem, and the commands that use its controllers."""
    maze = f"{size}-mouse.txt"
    for name, world, options in (
        ("mouse", maze, {"moves": "turns", "misread": 0.01, "crash": True}),
        ("risk", maze, {"sensor": "position", "slip": 0.05, "risk": 0.2, "crash": True}),
        ("family", f"{size}-family", {"start": "any"}),
        ("drn", f"{size}.drn", {}),
        ("log", f"{size}.csv", {}),
    ):
        yield Job("solve", [world], options | {"out": f"{size}-{name}-out", "force": True})
    yield Job("evaluate", [f"{size}-mouse-out/controller.json", maze], {"misread": "0,0.01,0.05"})
    yield Job("evaluate", [f"{size}-family-out/controller.json", f"{size}-family"], {})
    yield Job("export", [f"{size}-drn-out/controller.json"], {"to": "drn"})
    yield Job("inspect", [f"{size}.drn"], {})
    step_count = 100_000 if size == "large" else 10_000
    yield Job("record", [maze], {"steps": step_count, "out": "recorded.csv", "force": True})


def measure_jobs(iter_jobs, sizes, should_warm_up):
    """Time each job of `iter_jobs(size)`. If `should_warm_up`, an untimed call compiles each small one."""
    seed = int(time.time())
    print(f"inputs from seed {seed}\n{'':44}{'Python':>8}{'command':>9}{'peak':>9}")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for size in sizes:
            write_inputs(size, seed)
            for job in iter_jobs(size):
                if should_warm_up and size == "small":
                    job.measure_python_call()
                python_seconds = job.measure_python_call()
                usage = measure_command(job.format_command_line())
                print(
                    f"{job.label:44}{python_seconds:7.2f}s{usage.seconds:8.2f}s"
                    f"{usage.peak_megabytes:6.0f} MB",
                    flush=True,
                )


def measure_commands(sizes=SIZES):
    measure_jobs(iter_command_jobs, sizes, should_warm_up=True)


def measure_defaults(sizes=SIZES):
    measure_jobs(iter_default_jobs, sizes, should_warm_up=False)
