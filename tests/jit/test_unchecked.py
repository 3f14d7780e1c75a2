"""Run `unchecked_properties.py` in a process without bounds checks, which is the build that users get."""

import json
import os
import subprocess
import sys
from pathlib import Path

import clew


def test_properties_hold_without_bounds_checks(tmp_path):
    checked_results = {}
    for learner in ("drga", "dyna-q", "plan"):
        solution = clew.learn("small", learner, budget=20_000)
        checked_results[learner] = [solution.value, solution.episodes]
    results_path = tmp_path / "checked.json"
    results_path.write_text(json.dumps(checked_results))

    test_path = Path(__file__).with_name("unchecked_properties.py")
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test_path],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "0", "CHECKED_RESULTS_PATH": str(results_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
