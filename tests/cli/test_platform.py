"""Commands tolerate narrow encodings, symbolic links, and stray files."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_cli

import clew


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_unencodable_characters_are_replaced_by_ascii(encoding):
    command = [sys.executable, "-m", "clew", "solve", "small"]
    process = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": encoding}, capture_output=True)
    assert process.returncode == 0
    assert b" > 1" in process.stdout


def test_disabled_jit_is_reported_as_bad_input():
    command = [sys.executable, "-m", "clew", "solve", "small"]
    process = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True)
    assert process.returncode == 2
    assert process.stderr.startswith(b"Error: NUMBA_DISABLE_JIT is set")


def test_file_manager_metadata_in_results_directory_is_ignored():
    Path("out/pending").mkdir(parents=True)
    for name in (".DS_Store", "._a.parquet"):
        Path("out/pending", name).write_bytes(b"\0")
    arguments = ["--learners", "random", "--seeds", 2, "--episodes", 2, "--jobs", 1, "--out", "out"]
    assert run_cli("compare", "small", *arguments).exit_code == 0


def test_overwrite_preserves_symlink_and_permissions():
    target = Path("target.json")
    target.write_text("original")
    target.chmod(0o600)
    link = Path("link.json")
    link.symlink_to(target)
    clew.Controller([{"*": ("north", 0)}]).save(link, force=True)
    assert link.is_symlink()
    assert "north" in target.read_text()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
