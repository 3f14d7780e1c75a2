"""`--verbose` shows the library's log on standard error."""

import json
import logging
import re
from pathlib import Path

import pytest
from support import run_cli

from clew.cli.main import main

SOLVE = ("solve", "small", "--learner", "random", "--episodes", 10, "--json")
ERASE_LINE = "\x1b[2K"


def get_logged_levels(result):
    return set(re.findall(r"^[\d:.]+ ([A-Z]+) clew\.", result.stderr, re.MULTILINE))


@pytest.mark.parametrize(
    ("flags", "expected_levels"),
    [([], set()), (["-v"], {"INFO"}), (["--verbose"], {"INFO"}), (["-vv"], {"INFO", "DEBUG"})],
)
def test_verbosity_selects_log_levels_and_leaves_json_intact(flags, expected_levels):
    result = run_cli(*SOLVE, *flags)
    assert get_logged_levels(result) == expected_levels
    assert json.loads(result.stdout)["episodes"] == 10


@pytest.mark.parametrize("command", main.commands)
def test_every_command_has_the_option(command):
    assert "-v, --verbose" in run_cli(command, "--help").stdout


@pytest.mark.parametrize("arguments", [SOLVE, ("solve", "missing.txt"), ("solve",)])
def test_logger_is_restored_after_success_or_error(arguments):
    logger = logging.getLogger("clew")
    original_level = logger.level
    run_cli(*arguments, "-vv")
    assert logger.level == original_level != logging.DEBUG
    assert not logger.handlers


def test_log_line_erases_a_live_progress_bar_before_it_is_printed(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    stderr = run_cli(*SOLVE, "-v").stderr
    before, _, after = stderr.partition(" INFO clew.training.train: Finished")
    assert "learning" in before
    assert re.search(re.escape(ERASE_LINE) + r"[\d:.]+$", before)
    assert "learning" in after


def test_control_characters_in_a_file_name_are_not_logged():
    Path("a\x1bb.txt").write_text("S.G")
    stderr = run_cli("inspect", "a\x1bb.txt", "-v").stderr
    assert "Analyzing ab.txt" in stderr
    assert "\x1b" not in stderr
