"""The baseline scripts and public data in ../shared, which the project does not ship."""

import re
import subprocess
import sys
from pathlib import Path

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"
DATA_DIRECTORY = SHARED_DIRECTORY / "data"


def run_baseline(script_name, *arguments):
    """Return the `name=number` pairs that a script prints. If it cannot run, print why and return None."""
    script = SHARED_DIRECTORY / "baselines" / script_name
    if not script.exists():
        print(f"skipping {script_name}: ../shared/baselines is not on this machine")
        return None
    process = subprocess.run([sys.executable, script, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        print(f"skipping {script_name}: {process.stderr.strip().splitlines()[-1]}")
        return None
    return {name: float(value) for name, value in re.findall(r"([\w/]+)=([-+.\de]+)", process.stdout)}
