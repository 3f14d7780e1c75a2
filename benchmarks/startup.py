"""The wall time of `clew solve` with an empty kernel cache, and with a warm one."""

import compileall
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from baselines import DATA_DIRECTORY
from commands import measure_command

import clew


def measure_library_imports():
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import numba, scipy.sparse"], check=True)
    return time.perf_counter() - start_time


def measure_solve(arguments, repeat_count):
    """Print the time of a first `clew solve ARGUMENTS`, and the median of `repeat_count` warm runs."""
    with tempfile.TemporaryDirectory() as cache_directory:

        def measure_run():
            return measure_command(f"solve {arguments}", NUMBA_CACHE_DIR=cache_directory).seconds

        first_seconds = measure_run()
        samples = [(measure_run(), measure_library_imports()) for _ in range(repeat_count)]
    warm_seconds, import_seconds = np.median(samples, axis=0)
    print(
        f"solve {Path(arguments).name}: {first_seconds:.1f} s at first, "
        f"then {warm_seconds:.2f} s, {warm_seconds / import_seconds:.1f}× the imports"
    )


def measure_startup(repeat_count=5):
    # pip compiles the bytecode, except in an editable install.
    compileall.compile_dir(Path(clew.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        help_seconds = min(measure_command("--help").seconds for _ in range(repeat_count))
        print(f"clew --help: {help_seconds:.2f} s")
        measure_solve("small", repeat_count)
        tiger_path = DATA_DIRECTORY / "pomdp/tiger.95.POMDP"
        if tiger_path.exists():
            measure_solve(str(tiger_path), repeat_count)
        clew.record("small", steps=3000, slip=0.1, start="any", out="log.csv")
        for arguments in ("doors --door 3=0 --believe doors", "log.csv", "gym:FrozenLake-v1 --stepped"):
            measure_solve(arguments, repeat_count=1)
