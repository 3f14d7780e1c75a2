import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import run_cli

import clew
from clew.experiments.papers import drga, gdq
from clew.experiments.papers.claims import (
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    NOT_COMPARABLE,
    get_verdict,
    infer_presence,
    is_above,
)
from clew.experiments.results import RunGroup, group_runs
from clew.experiments.schema import Tables, build_nested_table, flatten_nested_table
from clew.experiments.statistics import estimate_mean_conservatively
from clew.experiments.store import ResultStore

LAYOUT_DEPENDENT_CLAIMS = {
    "Share of the route that reuses a policy",
    "DRGA's commonest path lengths on key-door",
    "HQ-learning's commonest path lengths on key-door",
    "The shortest of 3,000 random walks of 10,000 steps",
    "DRGA's commonest path lengths on reuse",
    "HQ-learning's commonest path lengths on reuse",
}
DRGA_CLAIM_COUNT = 23
EPISODES_PER_PERIOD = 10_000


def index_groups(groups):
    return {(group.world, group.learner): group for group in groups}


def build_run(failure_rate, is_solved, path_length=100, step_count=1000):
    """Return one run's results. Its first period has the opposite failure rate, and must be ignored."""
    goal_count = round(EPISODES_PER_PERIOD * (1 - failure_rate))
    goal_counts = [EPISODES_PER_PERIOD - goal_count, goal_count]
    return {
        "success": float(is_solved),
        "steps": step_count,
        "steps_to_first_goal": path_length if goal_count else None,
        "curves.period": [0, 1],
        "curves.episodes": [EPISODES_PER_PERIOD] * 2,
        "curves.goals": goal_counts,
        "curves.steps": [step_count // 2] * 2,
        "curves.end_episode": [EPISODES_PER_PERIOD, 2 * EPISODES_PER_PERIOD],
        "curves.end_step": [step_count // 2, step_count],
        "curves.mean_return": [0.0, 0.0],
        "lengths.period": [0, 1],
        "lengths.length": [500, path_length],
        "lengths.episodes": goal_counts,
    }


# Runs that support every claim of the DRGA paper, and runs that contradict every claim.
SUPPORTING_RUNS = {
    ("small", "drga"): build_run(0, True, path_length=38),
    ("small, 10,1 walled", "drga"): build_run(1, False),
    ("key-door", "drga"): build_run(0.3, True),
    ("key-door", "hq"): build_run(0.1, True),
    ("key-door, 1,000 steps", "random"): build_run(1, False),
    ("key-door, 10,000 steps", "random"): build_run(0.9, False),
    ("reuse", "drga"): build_run(0.2, True, step_count=1000),
    ("reuse", "hq"): build_run(0.6, False),
    ("reuse", "hq, 120,000 trials"): build_run(0.7, False, step_count=2000),
}
CONTRADICTING_RUNS = {
    ("small", "drga"): build_run(0, True, path_length=28),
    ("small, 10,1 walled", "drga"): build_run(0, True),
    ("key-door", "drga"): build_run(0.7, False),
    ("key-door", "hq"): build_run(0.9, False),
    ("key-door, 1,000 steps", "random"): build_run(0.9, False),
    ("key-door, 10,000 steps", "random"): build_run(0.9, False),
    ("reuse", "drga"): build_run(0.8, False, step_count=2000),
    ("reuse", "hq"): build_run(0.4, True),
    ("reuse", "hq, 120,000 trials"): build_run(0.3, True, step_count=1000),
}


def evaluate_drga_verdicts(runs, run_count):
    """Repeat each of `runs` for `run_count` seeds, and return the verdict of each claim that has a test."""
    groups = {}
    for (world, learner), results in runs.items():
        keys = {"world": world, "learner": learner, "task": 1}
        rows = [defaultdict(lambda: None, results | keys | {"seed": seed}) for seed in range(run_count)]
        config = {"world": world, "learner": learner, "class": learner.split(",")[0], "tasks": 1}
        groups[world, learner] = RunGroup(config, flatten_nested_table(build_nested_table(rows)))
    verdicts = {claim.claim: claim.verdict for claim in drga.evaluate_claims(groups)}
    assert len(verdicts) == DRGA_CLAIM_COUNT
    assert {verdicts.pop(claim) for claim in LAYOUT_DEPENDENT_CLAIMS} == {NOT_COMPARABLE}
    return verdicts


@pytest.mark.parametrize(("runs", "expected"), [(SUPPORTING_RUNS, HOLDS), (CONTRADICTING_RUNS, FAILS)])
def test_drga_verdicts_follow_constructed_results(runs, expected):
    verdicts = evaluate_drga_verdicts(runs, run_count=100)
    assert verdicts == dict.fromkeys(verdicts, expected)


@pytest.mark.parametrize(
    ("runs", "conclusive_verdicts"),
    [
        (SUPPORTING_RUNS, {"DRGA does not always find the shortest path": HOLDS}),
        (CONTRADICTING_RUNS, {"Every DRGA run on key-door forms a successful agent": FAILS}),
    ],
)
def test_one_run_is_conclusive_only_as_counterexample(runs, conclusive_verdicts):
    verdicts = evaluate_drga_verdicts(runs, run_count=1)
    assert verdicts == dict.fromkeys(verdicts, INCONCLUSIVE) | conclusive_verdicts


def test_drga_verdicts_distinguish_training_episodes_from_final_controllers():
    runs = SUPPORTING_RUNS | {("key-door", "hq"): build_run(0.9, True), ("reuse", "hq"): build_run(0.6, True)}
    verdicts = evaluate_drga_verdicts(runs, run_count=100)
    assert {claim: verdict for claim, verdict in verdicts.items() if verdict != HOLDS} == {
        "HQ-learning mostly solves key-door: last trials": FAILS,
        "HQ-learning mostly fails reuse in 60,000 trials: final controllers": FAILS,
    }


def repeat_for_seeds(table, seed_count):
    column_index = table.column_names.index("seed")
    return pa.concat_tables(
        table.set_column(column_index, "seed", pa.repeat(seed, table.num_rows)) for seed in range(seed_count)
    )


def test_reproduce_drga_writes_figures_and_evaluates_stored_runs():
    claims = json.loads(run_cli("reproduce", "drga", "--seeds", 1, "--out", "out", "--json").stdout)["claims"]
    assert len(claims) == DRGA_CLAIM_COUNT
    assert {
        claim["claim"] for claim in claims if claim["verdict"] == NOT_COMPARABLE
    } == LAYOUT_DEPENDENT_CLAIMS
    assert {claim["verdict"] for claim in claims if "mostly" in claim["claim"]} == {INCONCLUSIVE}
    assert all(Path(f"out/figures/figure-{number}.png").exists() for number in (8, 10, 11))

    # With 100 copies of each run, a verdict must agree with that run's stored success probability.
    store = ResultStore(Path("out"))
    tables = store.read_tables()
    groups = group_runs(store.read_manifest(), Tables(*(repeat_for_seeds(table, 100) for table in tables)))
    verdicts = {claim.claim: claim.verdict for claim in drga.evaluate_claims(index_groups(groups))}
    assert INCONCLUSIVE not in verdicts.values()
    is_solved = {(row["world"], row["learner"]): row["success"] == 1 for row in tables.runs.to_pylist()}
    for claim, is_true in {
        "DRGA mostly solves key-door": is_solved["key-door", "drga"],
        "HQ-learning mostly solves key-door": is_solved["key-door", "hq"],
        "DRGA mostly solves reuse": is_solved["reuse", "drga"],
        "HQ-learning mostly fails reuse in 60,000 trials": not is_solved["reuse", "hq"],
        "HQ-learning mostly fails reuse in 120,000 trials": not is_solved["reuse", "hq, 120,000 trials"],
    }.items():
        assert verdicts[f"{claim}: final controllers"] == (HOLDS if is_true else FAILS)


def test_final_episode_statistics_match_stored_training_success():
    group = clew.compare("small", "drga", seeds=2).outcomes[0]
    statistics = drga.FinalEpisodeStatistics.from_group(group)
    assert 1 - statistics.failure_rates == pytest.approx(group.get_column("training_success")[:, 0])
    assert statistics.length_fractions.sum() + statistics.failure_rates.mean() == pytest.approx(1)


def test_gdq_efficiency_verdict_reverses_when_learners_are_swapped():
    result = clew.reproduce("gdq", seeds=4, out="out")
    assert Path("out/figures/figure-3.pdf").exists()
    verdicts = {claim.claim: claim.verdict for claim in result.claims}
    assert verdicts["gdq learns more efficiently than q-learning"] == HOLDS
    assert verdicts["gdq learns more efficiently than darling"] == FAILS
    groups = index_groups(result.comparison.outcomes)
    swapped = groups | {
        ("doors", "gdq"): groups["doors", "darling"],
        ("doors", "darling"): groups["doors", "gdq"],
    }
    assert list(gdq.evaluate_claims(swapped))[-1].verdict == HOLDS


def test_reproduce_uses_only_requested_seeds_and_is_inconclusive_with_few():
    verdicts = {claim.claim: claim.verdict for claim in clew.reproduce("gdq", seeds=10, out="out").claims}
    assert verdicts["gdq's return does not fall when the task changes"] != HOLDS
    result = clew.reproduce("gdq", seeds=1, out="out")
    assert {claim.verdict for claim in result.claims} == {INCONCLUSIVE}
    assert "1 run each" in clew.report("out").html
    assert (
        len(Path("out/runs.csv").read_text().splitlines()) == 1 + 4 * 2
    )  # A header, 4 learners and 2 tasks.


def test_two_runs_are_inconclusive_even_if_equal():
    assert get_verdict(is_above(estimate_mean_conservatively(np.array([5.0, 5])), 0)) == INCONCLUSIVE


@pytest.mark.parametrize(("run_count", "expected"), [(99, INCONCLUSIVE), (100, HOLDS)])
def test_absence_of_effect_needs_published_run_count(run_count, expected):
    assert get_verdict(infer_presence(None, run_count), claimed=False) == expected
