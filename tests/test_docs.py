"""Every `sh` and `python` block in the manual runs, and so does every example."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import run_cli

import clew
from clew.registry import LEARNERS, load_learner_class

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES_WITH_CODE = [page for page in PAGES if re.search(r"```(sh|python)\n", page.read_text())]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: str(page.relative_to(ROOT)))
def test_code_blocks_run(page):
    for line in "".join(find_code_blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "clew":
            assert run_cli(*arguments).exit_code == 0, line
        else:
            subprocess.run(line, shell=True, check=True)
    for block in find_code_blocks(page, "python"):
        exec(block, {"__name__": __name__})


def test_documented_experiment_file_runs():
    Path("maze.txt").write_text("S..G")
    Path("experiment.toml").write_text(find_code_blocks(ROOT / "docs" / "experiments.md", "toml")[0])
    assert len(clew.compare("experiment.toml", seeds=1, episodes=1).outcomes) == 7


def test_link_targets_and_anchors_exist():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_paths_in_architecture_page_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs/architecture.md").read_text())
    assert paths
    assert [
        path for path in paths if not ((ROOT / "src/clew" / path).exists() or (ROOT / path).exists())
    ] == []


def test_benchmarks_can_be_imported():
    modules = [path.stem for path in (ROOT / "benchmarks").glob("*.py")]
    subprocess.run(
        [sys.executable, "-c", f"import {', '.join(modules)}"], cwd=ROOT / "benchmarks", check=True
    )


@pytest.mark.parametrize("name", LEARNERS)
def test_learner_page_lists_its_parameters(name):
    page = (ROOT / "docs" / "learners" / f"{name}.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (.*) \| (.*) \|$", page.partition("\n## Re")[0], re.MULTILINE)
    assert rows == [
        (parameter.name, "" if parameter.default is None else str(parameter.default), parameter.description)
        for parameter in load_learner_class(name).describe()
    ]


def run_example(*command):
    """Return the output of `command`, with this environment's `clew` first on the PATH."""
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(command, text=True, env=os.environ | {"PATH": search_path})


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_micromouse_simulation_in_c_matches_exact_score():
    run_example("sh", ROOT / "examples/micromouse/run.sh", "--set", "effort=0.1")
    for misread in (0.01, 0.2):
        exact = clew.evaluate("mouse/controller.json", ROOT / "examples/micromouse/maze.txt", misread=misread)
        output = run_example("sh", "-c", f"mouse/drive {misread} 400 < '{ROOT}/examples/micromouse/maze.txt'")
        success, _, steps = map(float, re.findall(r"\d[\d.]*", output))
        assert (success / 100, steps) == pytest.approx((exact.success, exact.mean_steps), abs=0.015, rel=0.01)


def test_controller_planned_on_small_mazes_generalizes_to_large_ones():
    output = run_example(sys.executable, ROOT / "examples/unseen_mazes.py", "0.3")
    assert re.search(r"and (100|9\d)\.\d% in unseen", output)


def test_waypoints_avoid_blocked_corridor():
    assert "is blocked" in run_example("sh", ROOT / "examples/wrong-corridor/run.sh")
    _, *lines = Path("corridor/waypoints.csv").read_text().split()
    points = [tuple(map(float, line.split(","))) for line in lines]
    assert (points[0], points[-1]) == ((0.1, 4.9), (8.1, 4.9))
    assert all(y < 3 for x, y in points if 3.9 <= x <= 4.2)


def test_corrected_map_differs_only_at_crates():
    assert "is blocked" in run_example(sys.executable, ROOT / "examples/wrong-corridor/day.py")
    original = clew.load_world(ROOT / "examples/wrong-corridor/map.yaml").grid_states.grid
    corrected = clew.load_world("corrected.yaml").grid_states.grid
    changed_points = [original.frame.to_meters(x, y) for y, x in np.argwhere(original.free != corrected.free)]
    assert corrected.is_aligned_with(original)
    assert changed_points
    assert all(3.8 < x < 4.2 and 4 < y < 6 for x, y in changed_points)


def test_custom_learner_is_compared_with_drga():
    output = run_example(sys.executable, ROOT / "examples/own_learner.py")
    assert re.search(r"RandomSearch: [1-9]\d+% .*\ndrga: \d+%", output)
