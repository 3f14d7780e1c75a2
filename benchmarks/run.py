"""Every speed benchmark, with its baselines in the same run. Usage: run.py [PART ...]"""

import sys

import commands
import env_overhead
import hierarchical
import parallelism
import python_loops
import startup
import tabular

PARTS = {
    "hierarchical": hierarchical.measure_learning_rates,
    "tabular": tabular.measure_learning_rates,
    "guided": tabular.measure_guided_learning_rates,
    "planning": tabular.measure_symbolic_planning,
    "python-loops": python_loops.measure_learning_rates,
    "env-overhead": env_overhead.measure_overheads,
    "parallelism": parallelism.measure_speedup,
    "startup": startup.measure_startup,
    "commands": commands.measure_commands,
    "defaults": commands.measure_defaults,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        print(f"\n== {name}", flush=True)
        PARTS[name]()
