import pytest
from support import get_next_state_distribution, load_maze

import clew

TWO_DOORS = "+---+---+---+/| S 1   2 G |/+---+---+---+"


def get_initial_observation(world):
    return world.spaces.observations[world.tasks[0].model.initial.observation[0]]


def test_sensors_read_clockwise_from_north():
    text = "#.G/#S./###"
    assert get_initial_observation(load_maze(text)) == "0011"
    assert get_initial_observation(load_maze(text, sensor="neighbours")) == ".G.#####"
    assert get_initial_observation(load_maze(text, sensor="position")) == "1,1"


def test_locked_door_is_wall_until_key_is_held():
    world = load_maze("KSDG")
    assert get_initial_observation(world) == "1110"
    assert get_next_state_distribution(world, "1,0", "east") == {"1,0": 1}
    assert get_next_state_distribution(world, "1,0", "west") == {"0,0,key": 1}
    assert get_next_state_distribution(world, "1,0,key", "east") == {"2,0,key": 1}


def test_slip_executes_uniformly_random_action():
    assert get_next_state_distribution(load_maze("S.G", slip=0.2), "1,0", "east") == pytest.approx(
        {"2,0": 0.85, "0,0": 0.05, "1,0": 0.1}
    )


def test_doors_open_independently_and_close_behind_the_agent():
    world = load_maze(TWO_DOORS, door={1: 0.5, 2: 0.8})
    assert get_next_state_distribution(world, "0,0", "east") == {"0,0": 1}
    assert get_next_state_distribution(world, "0,0,door1", "east") == {"1,0,door1": 1}
    assert get_next_state_distribution(world, "1,0", "open") == pytest.approx(
        {"1,0,door1,door2": 0.4, "1,0,door1": 0.1, "1,0,door2": 0.4, "1,0": 0.1}
    )
    assert get_next_state_distribution(world, "1,0,door1,door2", "east") == {"2,0,door2": 1}
    assert get_next_state_distribution(world, "1,0,door1", "north") == {"1,0,door1": 1}


def test_diagonals_cut_corners_only_if_allowed():
    assert clew.inspect(load_maze("S#/#G", moves=8)).shortest_path == 1
    assert clew.inspect(load_maze("S#/.G", moves=8, corners=False)).shortest_path == 2
    assert clew.inspect(load_maze("S./.G", moves=8, diagonal_cost=1.5)).optimal_return == 98.5
    assert clew.inspect(load_maze("S./.G", moves=8, diagonal_cost=3)).shortest_cost == 2


def test_diagonal_never_crosses_thin_wall():
    full_wall = "+---+---+/| S |   |/+   +   +/|   | G |/+---+---+"
    half_wall = "+---+---+/| S |   |/+   +   +/|     G |/+---+---+"
    assert clew.inspect(load_maze(full_wall, moves=8)).shortest_path is None
    assert clew.inspect(load_maze(half_wall, moves=8)).shortest_path == 1


def test_any_start_excludes_goals_and_disconnected_cells():
    world = load_maze("..G#.", start="any")
    assert [world.get_state_name(state) for state in world.tasks[0].model.initial.state] == ["0,0", "1,0"]


def test_default_step_limit_is_four_times_path_length_and_at_least_250():
    assert load_maze("S.G").tasks[0].objective.step_limit == 250
    assert load_maze("S" + "." * 99 + "G").tasks[0].objective.step_limit == 400


def test_block_adds_rectangular_obstacle():
    assert clew.inspect(load_maze("S.G/.../...", block="1,1,1,0")).shortest_path == 6


def test_door_option_is_merged_with_bundled_defaults():
    assert clew.load_world("doors", door="3=0").options.door == {0: 0.8, 1: 1, 2: 0.95, 3: 0, 4: 0.95}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "0,1"}, r"is a wall\. X is the column.*nearest free cell is 0,0"),
        ({"goal": (9, 9)}, "outside the 3×2 grid"),
        ({"start": "0.5,0"}, "whole column and row"),
        ({"door": {4: 0.5}}, "no door 4"),
        ({"slip": 2}, "slip"),
        ({"slip": float("nan")}, "slip"),
        ({"moves": 6}, "moves"),
        ({"slop": 0.1}, "Did you mean 'slip'"),
        ({"block": "7,7,8,8"}, "outside the map"),
    ],
)
def test_invalid_option_error_names_the_cause(options, message):
    with pytest.raises(clew.InputError, match=message):
        load_maze("S.G/###", **options)
