"""Other notations, dialects and encodings of a file give the same result, or a clear error."""

import contextlib
import csv
import io
import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import FAULTS_DIRECTORY, TIGER_POMDP

import clew
from clew.io.pomdp.writer import format_pomdp

BLOCK_MAZE = "#######\n#S..#.#\n#.#.#.#\n#.#..G#\n#######\n"
BINARY_DIGIT_MAZE = BLOCK_MAZE.translate(str.maketrans("#.", "10"))
THIN_WALL_MAZE = "+---+---+\n| S | G |\n+   +   +\n|       |\n+---+---+\n"
# The wall bits of a binary micromouse file.
NORTH = 1
EAST = 2
SOUTH = 4
WEST = 8


def get_state_count_and_path_length(path, **options):
    summary = clew.inspect(path, **options)
    return summary.states, summary.shortest_path


def load_layout(path):
    grid = clew.load_world(path).grid_states.grid
    return grid.free.tolist(), None if grid.walls is None else grid.walls.tolist(), grid.starts, grid.goals


def write_file(content, name="maze.txt"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def format_as_csv(text, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(text.splitlines())
    return buffer.getvalue()


def test_indented_spaced_and_titled_mazes_are_parsed():
    assert get_state_count_and_path_length(FAULTS_DIRECTORY / "indented.txt")[1] == 8
    assert get_state_count_and_path_length(FAULTS_DIRECTORY / "spaced.txt") == (5, 4)
    assert (
        load_layout(FAULTS_DIRECTORY / "titled.txt")
        == load_layout(FAULTS_DIRECTORY / "thin-walls.map")
        == load_layout(FAULTS_DIRECTORY / "walls.num")
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("".join(f"\t{row}  \n" for row in BLOCK_MAZE.splitlines()), "a.txt"),
        (f"Practice maze, week two\n\n{BLOCK_MAZE}\nWalls are hashes\n", "a.txt"),
        ("\n".join(map(" ".join, BLOCK_MAZE.splitlines())), "a.txt"),
        (BLOCK_MAZE.replace("#", "█").replace(".", " "), "a.txt"),
        (BLOCK_MAZE.replace("#", "██").replace(".", "  ").replace("S", "S ").replace("G", " G"), "a.txt"),
        (BINARY_DIGIT_MAZE, "a.txt"),
        (format_as_csv(BINARY_DIGIT_MAZE), "a.csv"),
        (format_as_csv(BINARY_DIGIT_MAZE, delimiter=";"), "a.CSV"),
        (format_as_csv(BLOCK_MAZE, delimiter="\t"), "a.tsv"),
        (format_as_csv(BLOCK_MAZE, quoting=csv.QUOTE_ALL), "a.csv"),
        (format_as_csv(BLOCK_MAZE).replace(".", ""), "a.csv"),
        ("0,1,2,3,4,5,6\n" + format_as_csv(BINARY_DIGIT_MAZE), "a.csv"),
        (",\n".join(f"[{', '.join(row)}]" for row in BINARY_DIGIT_MAZE.splitlines()), "a.txt"),
    ],
)
def test_block_maze_notations_give_same_grid(text, name):
    assert load_layout(write_file(text, name)) == load_layout(write_file(BLOCK_MAZE))


@pytest.mark.parametrize(
    "text",
    [
        THIN_WALL_MAZE.replace("+", "o"),
        "┌───┬───┐\n│ S │ G │\n│   ╵   │\n│       │\n└───────┘\n",
        f"Maze one\n{THIN_WALL_MAZE}",
    ],
)
def test_thin_wall_notations_give_same_grid(text):
    assert load_layout(write_file(text, "a.txt")) == load_layout(write_file(THIN_WALL_MAZE))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# # # #\n# S   #\n#   G #\n# # # #", "ambiguous.*separator or free"),
        ("00000\n0S110\n00010\n0G110\n00000", "ambiguous.*1 is a wall.*0 is a wall"),
        ("D", "no free cell"),
        ("about 1,1,1\n1,0,1\n1,1,1", "line 1: unexpected"),
        ("1,1,1\n1,,0\n1,1,1", "line 2: cell 2 is empty"),
    ],
)
def test_ambiguous_or_invalid_maze_raises_error_with_cause(text, message):
    with pytest.raises(clew.InputError, match=message):
        clew.load_world(write_file(text))


def test_binary_and_wall_list_contest_mazes_are_equal():
    """The only walls are the border and the start's east side, so the goal is 7 steps north and 7 east."""
    walls = np.zeros((16, 16), np.uint8)  # [x, y], from the bottom left.
    walls[:, -1] |= NORTH
    walls[-1, :] |= EAST
    walls[:, 0] |= SOUTH
    walls[0, :] |= WEST
    walls[0, 0] |= EAST
    walls[1, 0] |= WEST
    lines = (f"{x} {y} " + " ".join(f"{mask:04b}"[::-1]) for (x, y), mask in np.ndenumerate(walls))
    assert load_layout(write_file(walls.tobytes(), "a.maz")) == load_layout(
        write_file("\n".join(lines), "a.num")
    )
    assert get_state_count_and_path_length("a.maz")[1] == 14
    walls[1, 0] ^= WEST
    with pytest.raises(clew.InputError, match="disagree"):
        clew.load_world(write_file(walls.tobytes(), "a.maz"))


def test_known_unsupported_format_is_named_in_error():
    with pytest.raises(clew.InputError, match="a Dec-POMDP, a format that clew does not read"):
        clew.load_world(write_file("agents: 2", "a.dpomdp"))


@pytest.mark.parametrize("name", ["opaque-grey", "translucent"])
def test_unknown_space_is_not_free(name):
    pixels = np.asarray(Image.open(FAULTS_DIRECTORY / f"{name}.png").convert("LA"))
    free = clew.load_world(FAULTS_DIRECTORY / f"{name}.yaml").grid_states.grid.free
    assert not free.all()
    assert np.array_equal(free, (pixels[..., 0] > 205) & (pixels[..., 1] == 255))


def test_yaml_boolean_words_and_option_without_leading_zero_are_accepted():
    shutil.copy(FAULTS_DIRECTORY / "opaque-grey.png", ".")
    text = (FAULTS_DIRECTORY / "opaque-grey.yaml").read_text()
    variant_path = write_file(text.replace("negate: 0", "negate: no"), "a.yaml")
    assert get_state_count_and_path_length(variant_path, cell=".25") == get_state_count_and_path_length(
        write_file(text, "b.yaml"), cell=0.25
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("start-without-colon", "line 6: .*colon"),
        ("numbers-as-names", "line 3: .*number"),
        ("too-large", "limit"),
    ],
)
def test_invalid_pomdp_raises_error_with_cause(name, message):
    with pytest.raises(clew.InputError, match=message):
        clew.load_world(FAULTS_DIRECTORY / f"{name}.POMDP")


@pytest.mark.parametrize("name", ["spaced-sign", "glued-sign"])
def test_pomdp_sign_is_separate_token(name):
    assert set(clew.load_world(FAULTS_DIRECTORY / f"{name}.POMDP").tasks[0].model.outcomes.reward) == {
        -1,
        0,
        1,
    }


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("rewards", [[1, 3], np.array([1, 3]), "matrix"])
def test_from_arrays_accepts_pymdptoolbox_reward_shapes(rewards):
    rewards = np.matrix([[1, 1], [3, 3]]) if isinstance(rewards, str) else rewards
    world = clew.from_arrays([np.eye(2), np.eye(2)[::-1]], rewards, start=0, max_steps=3)
    assert clew.learn(world).value == 1 + 3 + 3


def test_invalid_scenario_controller_and_step_limit_are_reported():
    with pytest.raises(clew.InputError, match="cannot read it"):
        clew.load_world(write_file(f"version 1\n0\t{'m' * 5000}.map\t3\t2\t0\t0\t2\t0\t4\n", "a.scen"))
    text = '{"format": "clew-controller", "version": 1, "nodes": [{}], "options": {"moves": NaN}}'
    with pytest.raises(clew.InputError, match="NaN is not a valid JSON number"):
        clew.Controller.load(write_file(text, "a.json"))
    assert "under the shortest path" in clew.inspect("small", max_steps=20).problem


def load_pomdp_text(path):
    return format_pomdp(clew.load_world(path))


def load_log_columns(path):
    episodes = clew.load_world(path).tasks[0].dynamics.episodes
    return [
        column.tolist()
        for column in (episodes.action, episodes.observation, episodes.reward, episodes.ending)
    ]


LOG = (
    "episode,observation,action,reward,next_observation,terminated,truncated\n"
    "0,0,1,-1.5,1,false,false\n0,1,0,2,2,true,false\n"
)
# For each file name, its text and the function that loads it in a comparable form.
SAMPLES = {
    "a.txt": (BLOCK_MAZE, load_layout),
    "thin.txt": (THIN_WALL_MAZE, load_layout),
    "a.csv": (format_as_csv(BINARY_DIGIT_MAZE, lineterminator="\n"), load_layout),
    "a.num": ((FAULTS_DIRECTORY / "walls.num").read_text(), load_layout),
    "a.map": ("type octile\nheight 2\nwidth 3\nmap\n.T.\n...\n", load_layout),
    "a.yaml": ((FAULTS_DIRECTORY / "opaque-grey.yaml").read_text(), load_layout),
    "a.POMDP": (TIGER_POMDP, load_pomdp_text),
    "log.csv": (LOG, load_log_columns),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_line_endings_and_encodings_do_not_change_result(name):
    shutil.copy(FAULTS_DIRECTORY / "opaque-grey.png", ".")
    text, load = SAMPLES[name]
    expected = load(write_file(text, name))
    separators = ",;\t" if name.endswith(".csv") else ","
    for line_ending, encoding, separator in itertools.product(
        ["\n", "\r\n", "\r"], ["utf-8", "utf-8-sig", "utf-16"], separators
    ):
        content = text.replace("\n", line_ending).replace(",", separator).encode(encoding)
        assert load(write_file(content, name)) == expected
    for content in (
        text.upper().encode(),
        text.lower().encode(),
        text.encode("utf-16-le"),
        text.encode("utf-32"),
    ):
        with contextlib.suppress(clew.InputError):
            assert load(write_file(content, name)) == expected
