import itertools
from pathlib import Path

import numpy as np
import pytest
from explained_models import load_crossing
from support import TIGER_POMDP, generate_maze_text, load_maze, read_tsv, run_cli

import clew
from clew.core.spaces import Ending
from clew.planning.subagents import count_required_subagents


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [("small", (58, 9, 28, 3, 100)), ("key-door", (960, 11, 83, 3, 250)), ("reuse", (551, 10, 131, 5, 250))],
)
def test_bundled_mazes_have_known_counts(name, expected_counts):
    summary = clew.inspect(name)
    assert (
        summary.states,
        summary.observations,
        summary.shortest_path,
        summary.fewest_subagents,
        summary.max_steps,
    ) == expected_counts
    assert (summary.memoryless, summary.optimal_return) == (False, 100 - summary.shortest_path)


def test_doors_maze_has_known_optimal_returns():
    summary = clew.inspect("doors")
    assert (summary.states, summary.observations, summary.actions, summary.shortest_path) == (91, 91, 5, 12)
    assert [task.optimal_return for task in summary.tasks] == pytest.approx([86.4734, 86.8533], abs=5e-5)


def test_micromouse_shortest_paths_match_published_values(data_directory):
    for row in read_tsv(data_directory / "micromouse" / "VALUES.tsv"):
        expected = int(row["shortest_path"]) if row["shortest_path"].isdigit() else None
        assert clew.inspect(data_directory / "micromouse" / row["file"]).shortest_path == expected


def test_classic_maze_mean_path_lengths_match_published_values(data_directory):
    for row in read_tsv(data_directory / "classic" / "VALUES.tsv"):
        summary = clew.inspect(data_directory / "classic" / row["file"], start="any", moves=8)
        assert summary.shortest_path == pytest.approx(float(row["mean_shortest_8_moves"]), abs=5e-4)


def test_aliased_states_are_listed():
    assert clew.inspect(load_maze("S..G")).to_dict()["look_alikes"] == {
        "1010": {"count": 2, "states": ["1,0", "2,0"]}
    }


@pytest.mark.parametrize(("text", "problem"), [("S..", "no goal"), ("..G", "no start"), ("S#G", "no path")])
def test_unsolvable_maze_has_null_metrics_and_a_reason(text, problem):
    summary = clew.inspect(load_maze(text))
    assert (summary.solvable, summary.shortest_path, summary.optimal_return) == (False, None, None)
    assert problem in summary.problem


def test_optimal_return_respects_step_limit_and_discount():
    assert clew.inspect(load_maze("S..G", max_steps=2)).optimal_return == -2
    assert clew.inspect(load_maze("S..G", max_steps=3)).optimal_return == 97
    assert clew.inspect(load_maze("S.G", discount=0.5)).optimal_return == -1 + 0.5 * 99


def test_subagent_search_returns_lower_bound_on_timeout():
    assert count_required_subagents(clew.load_world("reuse").tasks[0].model, 250, 0) == (None, 1, False)


def count_subagents_by_brute_force(model):
    """Return the minimum length of a chain of memoryless policies that solves a deterministic maze.

    A subagent can transfer control only at its first encounter with an observation, which is its subgoal.
    """
    outcomes = model.outcomes
    observations = np.unique(outcomes.observation)
    allowed_actions = [np.flatnonzero(model.spaces.allowed[observation]) for observation in observations]
    transfer_points = {(model.initial.state[0], model.initial.observation[0])}
    for subagent_count in range(1, model.states):
        policies = itertools.product(*allowed_actions)
        for (state, observation), policy in itertools.product(list(transfer_points), policies):
            encountered = set()
            for _ in range(model.states):
                row = state * model.actions + policy[np.searchsorted(observations, observation)]
                if outcomes.ending[row] == Ending.GOAL:
                    return subagent_count
                state = outcomes.next_state[row]
                observation = outcomes.observation[row]
                if observation not in encountered:
                    encountered.add(observation)
                    transfer_points.add((state, observation))
    return None


@pytest.mark.parametrize(
    "text_or_seed",
    ["...../.#.#./S#G#.", "S#G/.#./...", "S...../###.#./G...#.", "...#G/.#.#./.#.#./S#...", *range(5)],
)
def test_minimum_subagent_count_matches_brute_force(text_or_seed):
    text = (
        text_or_seed
        if isinstance(text_or_seed, str)
        else generate_maze_text(text_or_seed, 4, 3, wall_probability=0.35)
    )
    world = load_maze(text)
    assert clew.inspect(world).fewest_subagents == count_subagents_by_brute_force(world.tasks[0].model)


def test_memoryless_requires_one_policy_for_all_starts():
    assert clew.inspect(load_maze("...G", start="any")).memoryless is True
    assert clew.inspect(load_maze("..G..", start="any")).memoryless is False


def test_features_and_state_variables_are_listed():
    summary = clew.inspect(load_crossing())
    assert summary["features"] == {"started": "boolean", "x": "0 to 3"}
    assert summary.state_variables == summary.features | {"fuel": "0 to 1", "crashed": "boolean"}
    assert "x (0 to 3)" in run_cli("inspect", "crossing.prism").stdout
    assert clew.inspect(load_maze("S.G")).features is None


def test_best_return_says_that_it_assumes_full_observation():
    Path("tiger.POMDP").write_text(TIGER_POMDP)
    assert "200, if the whole state were observed" in run_cli("inspect", "tiger.POMDP").stdout
