"""The speedup of `compare` and `plan` on two cores against one."""

import os
import tempfile
import time
from contextlib import chdir

import clew


def measure_compare(job_count, seed_count):
    start_time = time.perf_counter()
    clew.compare("reuse", "hq", seeds=seed_count, episodes=30_000, jobs=job_count)
    return time.perf_counter() - start_time


def measure_plan(core_count, effort):
    available_cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, available_cores[:core_count])
    try:
        return clew.learn("key-door", slip=0.1, parameters={"effort": effort}).seconds
    finally:
        os.sched_setaffinity(0, available_cores)


def measure_speedup(seed_count=24, effort=1):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        measure_compare(job_count=1, seed_count=1)  # Compile before timing.
        compare_speedup = measure_compare(1, seed_count) / measure_compare(2, seed_count)
        print(f"two cores against one, for compare: {compare_speedup:.2f}×")

        measure_plan(core_count=2, effort=0.01)  # Compile before timing.
        plan_speedup = measure_plan(1, effort) / measure_plan(2, effort)
        print(f"two cores against one, for plan: {plan_speedup:.2f}×")
