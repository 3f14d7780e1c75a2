"""With `--json`, standard output holds the result alone, whatever an environment prints."""

import json
import os
import subprocess
import sys
from pathlib import Path

import faulty_envs
import pytest

NOISY_MODULE_SOURCE = """
import atexit, faulty_envs
print("printed at import")
atexit.register(print, "printed at exit")
"""


@pytest.mark.parametrize(
    "arguments",
    [["solve", "--learner=q-learning"], ["compare", "--learners=q-learning", "--seeds=2", "--jobs=2"]],
)
def test_output_of_environment_goes_to_stderr(arguments):
    Path("noisy.py").write_text(NOISY_MODULE_SOURCE)
    search_path = [str(Path(faulty_envs.__file__).parent), ".", *sys.path]
    command = [sys.executable, "-m", "clew", *arguments, "gym:noisy:Faulty-v0", "--env=fault=print"]
    process = subprocess.run(
        [*command, "--episodes=5", "--json"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "q-learning" in json.dumps(json.loads(process.stdout))
    for text in ("at import", "at exit", "by Python", "to the descriptor"):
        assert f"printed {text}" in process.stderr
