import csv
import itertools
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import TIGER_POMDP, load_maze, run_cli

import clew
from clew.cli.console import console
from clew.reporting import run_replays
from clew.reporting.tables import TableCell, to_latex

MARKUP_NAME = "</script><script>window.ran = 1</script>$\\x$"
# Action indexes in a maze with doors.
EAST = 1
OPEN = 4


@pytest.fixture
def results_directory():
    Path("line.txt").write_text("S..\n##G")
    Path("e.toml").write_text(
        f"""seeds = 2
        episodes = 200
        learners = ["q-learning"]
        worlds = [{{world = "line.txt", name = '{MARKUP_NAME}'}}, {{world = "doors", name = "=1+1"}}]"""
    )
    clew.compare("e.toml", out="out")
    Path("line.txt").unlink()
    assert run_cli("report", "out").exit_code == 0
    return Path("out").resolve()


def read_replays(directory):
    return json.loads(Path(directory, "replays.json").read_text())


def test_names_are_escaped_in_csv_and_file_names(results_directory):
    for name in ("summary.csv", "runs.csv"):
        with (results_directory / name).open() as file:
            assert {row["world"] for row in csv.DictReader(file)} == {MARKUP_NAME, "'=1+1"}
    assert (
        sorted(path.suffix for path in (results_directory / "figures").iterdir())
        == [".pdf"] * 4 + [".png"] * 4
    )


def test_directory_without_results_is_rejected():
    assert "holds no results" in run_cli("report", ".").stderr


def test_worlds_controllers_and_results_render_in_notebooks():
    assert "<img" in clew.load_world("small")._repr_html_()
    assert "<td>&lt;b&gt;</td><td>east → 1</td>" in clew.Controller([{"<b>": ("east", 1)}, {}])._repr_html_()
    assert "node 0" in clew.learn("small", "q-learning")._repr_html_()
    assert "shortest path</b> 28" in clew.inspect("small")._repr_html_()
    assert "<td>random</td>" in clew.compare("small", "random", episodes=1, seeds=2)._repr_html_()


def test_names_are_escaped_in_latex():
    text = to_latex("a\nb", ["learner"], [[TableCell(r"[x]\input{a_b} 5% & $", best=True)]])
    assert text.startswith("% a b\n")
    assert r"\textbf{{[}x]\textbackslash{}input\{a\_b\} 5\% \& \$} \\" in text


def test_each_task_has_table_and_replay():
    clew.compare("doors", "q-learning,pilot", seeds=3, episodes=20, out="out")
    medians = [replay for replay in read_replays("out") if "median" in replay["ranks"]]
    assert [replay["task"] for replay in medians] == [1, 2, 1, 2]
    assert medians[2]["frames"][-1]["hidden"] == "7,4"
    assert any("open" in frame for frame in medians[2]["frames"])
    html = clew.report("out").html
    assert all(text in html for text in ("Task 1 alone", "Task 2 alone", "the last of 2 tasks"))


def test_best_median_and_worst_runs_are_replayed():
    comparison = clew.compare("doors", "q-learning", seeds=5, episodes=300, out="out")
    for task_index, values in enumerate(comparison.outcomes[0].get_column("value").T):
        replayed_values = {
            rank: (replay["run_value"], values[replay["seed"]])
            for replay in read_replays("out")
            for rank in replay["ranks"]
            if replay["task"] == task_index + 1
        }
        assert values.max() > np.median(values) > values.min()
        expected = {"best": values.max(), "median": np.median(values), "worst": values.min()}
        assert replayed_values == {rank: (value, value) for rank, value in expected.items()}
    assert f"value {values.min():.2f}, success" in clew.report("out").html


def test_runs_with_equal_values_share_one_replay():
    clew.compare(load_maze("S.G", sensor="position"), "q-learning", seeds=3, episodes=50, out="out")
    assert [replay["ranks"] for replay in read_replays("out")] == [["best", "median", "worst"]]


def test_limit_on_replays_keeps_every_median(monkeypatch):
    monkeypatch.setattr(run_replays, "MAX_REPLAYS", 3)
    clew.compare("doors", "q-learning", seeds=5, episodes=300, out="out")
    replays = [(replay["task"], *replay["ranks"]) for replay in read_replays("out")]
    assert replays == [(1, "best"), (1, "median"), (2, "median")]


def test_learner_that_wins_on_every_seed_has_clear_lead():
    comparison = clew.compare("doors", "pilot,gdq,q-learning", seeds=10, out="out")
    values = {group.learner: group.get_column("value")[:, -1] for group in comparison.outcomes}
    for pair in comparison["differences"]:
        assert pair["wins"] == (values[pair["learner"]] > values[pair["against"]]).sum()
        assert pair["losses"] == (values[pair["learner"]] < values[pair["against"]]).sum()
    assert [pair["losses"] for pair in comparison["differences"] if pair["against"] == "pilot"] == [10, 10]
    html = clew.report("out").html
    assert "of the time. Its lead is clear." in html
    assert "cannot tell" not in html


def test_difference_in_success_is_within_100_percent():
    class SeedDependent(clew.Learner, frozen=True):
        lucky_seeds: tuple[int, ...] = ()

        def build(self, brief):
            action = EAST if next(seeds) in self.lucky_seeds else 0
            return SimpleNamespace(
                act=lambda observation: action,
                observe=lambda *_: None,
                controller=lambda: clew.RuleTable.reactive([action] * brief.observations),
            )

    seeds = itertools.cycle(range(3))
    world = load_maze("SG", sensor="position", max_steps=3)
    comparison = clew.compare(world, [SeedDependent(lucky_seeds=(0,)), "plan"], seeds=3, episodes=1, jobs=1)
    assert comparison.differences[0].success == pytest.approx((-2 / 3, -1, -2 / 3 + 4.303 / 3), abs=1e-3)


@pytest.mark.parametrize("width", [80, 200])
def test_tables_show_what_each_learner_was_told(monkeypatch, width):
    monkeypatch.setattr(console, "width", width)
    arguments = ["--learners", "pilot,q-learning", "--seeds", 3, "--episodes", 20, "--out", "out"]
    output = run_cli("compare", "doors", *arguments).stdout
    assert re.search(r"pilot.*\bmap\b.*q-learning.*\bnothing\b.*Paired", output, re.DOTALL)
    assert re.search(r"\bgoal\b.*\n─", output)  # The last heading is not cropped.
    assert "<td>map</td>" in clew.report("out").html
    with Path("out/summary.csv").open() as file:
        assert [row["told"] for row in csv.DictReader(file)] == ["map", "nothing"]


def test_negative_regret_is_explained():
    world = load_maze("S..G", slip=0.3, sensor="position")
    regrets = clew.compare(world, "pilot", seeds=10, episodes=5).outcomes[0].get_column("regret")[:, 0]
    assert regrets.min() < -1 < 1 < regrets.max()
    for seed, is_negative in ((regrets.argmin(), True), (regrets.argmax(), False)):
        comparison = clew.compare(world, "pilot", seeds=1, seed=int(seed), episodes=5)
        assert ("the regret is negative" in clew.report(comparison.folder).html) == is_negative


def test_replay_shows_failure_when_failure_is_most_common_ending():
    world = load_maze("S.G", slip=0.7, crash=True, sensor="position")
    replay = clew.solve(world).replay
    assert replay["success"] < 0.35
    assert (replay["ending"], replay["failed"], replay["frames"][-1]["mishap"]) == ("failed", True, "slipped")


def test_long_route_is_replayed_in_full():
    replay = clew.solve(load_maze("S" + "." * 3500 + "G", sensor="position")).replay
    assert (replay["ending"], len(replay["frames"])) == ("reached the goal", 3502)


def test_replay_uses_door_probabilities_of_last_episode():
    class OpenThenEast(clew.Learner, frozen=True):
        def build(self, brief):
            actions = [EAST if "door" in name else OPEN for name in brief.spaces.observations]
            return SimpleNamespace(
                act=actions.__getitem__,
                observe=lambda *_: None,
                controller=lambda: clew.RuleTable.reactive(actions),
            )

    world = clew.change_doors(load_maze("+---+---+/| S 1 G |/+---+---+", max_steps=5), {2: {1: 0.0}})
    clew.compare(world, [OpenThenEast()], seeds=1, episodes=4, jobs=1, out="out")
    assert read_replays("out")[0]["ending"] == "out of steps"


def test_interrupted_comparison_has_notice_and_replay():
    def interrupt_after_first_run(fraction, run_count):
        if run_count:
            raise KeyboardInterrupt

    with pytest.raises(clew.Interrupted):
        clew.compare("small", "q-learning", seeds=5000, jobs=1, out="out", watch=interrupt_after_first_run)
    assert "was interrupted" in clew.report("out").html
    assert read_replays("out")


def test_learning_curve_includes_every_run_at_every_point():
    group = clew.compare("small", "q-learning", seeds=6, budget=5000).outcomes[0]
    assert np.isfinite(group.compute_curve().returns).all()


def test_stale_figures_are_deleted():
    for learners in ("q-learning,random", "random"):
        clew.compare("small", learners, seeds=1, episodes=3, out="out", force=True)
        clew.report("out")
    assert len(list(Path("out/figures").glob("*.png"))) == 2


def test_paired_difference_matches_direct_computation():
    comparison = clew.compare("doors", "q-learning,dyna-q", seeds=5, episodes=100)
    regrets = {group.learner: group.get_column("regret").sum(axis=1) for group in comparison.outcomes}
    pair = comparison["differences"][0]
    differences = regrets[pair["learner"]] - regrets[pair["against"]]
    estimate = comparison.differences[0].regret
    t_quantile = 2.776  # For a 95% interval with 4 degrees of freedom.
    assert estimate.point == pytest.approx(differences.mean())
    assert estimate.high >= differences.mean() + t_quantile * differences.std(ddof=1) / 5**0.5


def test_missing_values_have_distinct_placeholders_and_planner_has_no_chart():
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    clew.compare("tiger.POMDP", "plan", seeds=1, out="out")
    html = clew.report("out").html
    assert all(text in html for text in ("“no goal”", "“no training”", "even the best controller has a gap"))
    assert 'class="chart' not in html
    assert not Path("out/figures").exists()
    assert read_replays("out")[0]["frames"][0]["hidden"] in "LR"
    assert (
        "never" in run_cli("compare", "reuse", "--learners", "random", "--seeds", 1, "--episodes", 1).output
    )


def test_frozen_lake_replay_has_labels_and_map():
    replay = clew.solve("gym:FrozenLake-v1", nodes=1).replay
    assert replay["nodes"][0]["0"][0] == "left"  # The optimal first move on the slippery lake.
    assert replay["observations"]["5"] == "1,1: a hole"
    assert replay["map"]["rows"][0] == "SFFF"
