"""Planning, learning and evaluation on a family of worlds."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import run_cli

import clew

LOW_EFFORT = {"effort": 0.1}


def write_mazes(**text_by_name):
    """Write each maze, whose rows are separated by "/", and return the paths."""
    for name, text in text_by_name.items():
        Path(f"{name}.txt").write_text(text.replace("/", "\n"))
    return [f"{name}.txt" for name in text_by_name]


def test_evaluation_reports_means_and_each_world():
    paths = write_mazes(near="SG", far="S...G", back="G.S")
    always_east = clew.Controller([{"*": ("east", 0)}])
    score = clew.evaluate(always_east, paths, max_steps=10)
    assert [world.value for world in score.worlds] == [99, 96, -10]
    assert (score.value, score.success, score.mean_steps) == pytest.approx((185 / 3, 2 / 3, 2.5))
    assert score.worst.world == score["worst"]["world"] == "back.txt"
    assert "1 of 3 worlds" in score.warning
    assert clew.evaluate(always_east, clew.load_world(paths, max_steps=10)).value == score.value


@pytest.mark.parametrize("sensor", ["walls", "neighbours", "position"])
def test_one_controller_solves_every_member(sensor):
    paths = write_mazes(a="S.G", b="S/./G", c="S./#G")
    solution = clew.learn(paths, sensor=sensor, parameters=LOW_EFFORT)
    assert solution.worst.success == 1
    assert solution.held_out is None
    member_values = [clew.evaluate(solution.controller, path).value for path in paths]
    assert solution.value == pytest.approx(np.mean(member_values))
    assert solution.value <= solution.upper_bound


def test_worst_option_maximizes_minimum_instead_of_mean():
    """The two worlds are indistinguishable. Action 0 earns 10 or 0, and action 1 earns 4 in both."""
    worlds = [clew.from_arrays([np.eye(1)] * 2, [[reward, 4]], 0, max_steps=1) for reward in (10, 0)]
    mean_solution = clew.learn(worlds, worst=False, parameters=LOW_EFFORT)
    assert (mean_solution.value, mean_solution.worst.value) == (5, 0)
    worst_case_solution = clew.learn(worlds, worst=True, parameters=LOW_EFFORT)
    assert (worst_case_solution.value, worst_case_solution.worst.value) == (4, 4)


def test_controller_planned_on_small_mazes_generalizes_to_larger_ones():
    small_mazes = clew.generate(width=5, height=5, loops=0, count=60, out="small")
    solution = clew.learn(
        small_mazes, start="any", moves="turns", heading="any", max_steps=300, parameters={"effort": 0.3}
    )
    assert (solution.planned_on["worlds"], solution.held_out["worlds"]) == (48, 12)
    weighted_value = 0.8 * solution.planned_on["value"] + 0.2 * solution.held_out["value"]
    assert weighted_value == pytest.approx(solution.value)
    clew.generate(width=9, height=9, loops=0, count=10, seed=100, out="large")
    assert clew.evaluate(solution.controller, "large", max_steps=2000).success > 0.85


@pytest.mark.parametrize("moves", [4, 8, "turns"])
def test_variant_observations_are_consistent_with_its_transitions(moves):
    """An action changes the state if and only if the observation shows no wall in its direction."""
    world = clew.load_world(write_mazes(a="S.#/#../##G", b="S.G"), moves=moves)
    member = world.tasks[0].problem.members[0]
    for seed in range(16):
        model = member.sample_variant(np.random.default_rng(seed)).model
        observations = np.zeros(model.states, int)
        observations[model.outcomes.next_state] = model.outcomes.observation
        next_states = model.outcomes.next_state.reshape(model.states, -1)
        changes_state = next_states != np.arange(model.states)[:, None]
        assert np.array_equal(model.spaces.allowed[observations, :4], changes_state[:, :4])


def test_model_free_learner_trains_on_every_member():
    paths = write_mazes(a="S.G", b="S/./G")
    assert clew.learn(paths, "q-learning", episodes=200).worst.value == 98


@pytest.mark.parametrize(
    ("second_options", "message"),
    [
        ({"moves": 8}, "b.txt has the actions .*northeast.* but a.txt has"),
        ({"sensor": "position"}, "b.txt and a.txt have different sensors"),
    ],
)
def test_error_names_worlds_with_incompatible_spaces(second_options, message):
    first_path, second_path = write_mazes(a="S.G", b="S.G")
    worlds = [clew.load_world(first_path), clew.load_world(second_path, **second_options)]
    with pytest.raises(clew.InputError, match=message):
        clew.learn(worlds)
    with pytest.raises(clew.InputError, match=message):
        clew.evaluate(clew.Controller([{}]), worlds)


def test_cli_and_experiment_file_accept_family():
    assert run_cli("generate", "maze", "--width", 3, "--height", 3, "--count", 3, "--out", "m").exit_code == 0
    paths = sorted(Path("m").iterdir())
    result = json.loads(run_cli("solve", *paths, "--set", "effort=0.1", "--out", "out", "--json").stdout)
    assert [world["success"] for world in result["worlds"]] == [1, 1, 1]
    assert Path("out/route.png").exists()
    assert "worst world" in run_cli("evaluate", "out/controller.json", "m/*.txt").output
    family = json.dumps([str(path) for path in paths])
    Path("e.toml").write_text(f'seeds = 2\nepisodes = 5\nlearners = ["random"]\n[[worlds]]\nworld = {family}')
    assert run_cli("compare", "e.toml", "--jobs", 1).exit_code == 0
