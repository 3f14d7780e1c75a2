"""Text mazes: formatting, errors for invalid ones, and the generator."""

import contextlib
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import clew

BLOCK_MAZE = "#####\n#S..#\n###.#\n#G..#\n#####\n"
THIN_WALL_MAZE = "o---o---o\n| S     |\no---o   o\n| G 3   |\no---o---o\n"

FORMATTING_VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "trailing spaces": lambda text: text.replace("\n", "  \n", 2),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "lower case": str.lower,
    "indented": lambda text: textwrap.indent(text, "    "),
    "spaces for dots": lambda text: text.replace(".", " "),
    "plus for posts": lambda text: text.replace("o", "+"),
}


def inspect_maze(content):
    Path("maze.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return clew.inspect("maze.txt").to_dict()


@pytest.mark.parametrize(("text", "path_length"), [(BLOCK_MAZE, 6), (THIN_WALL_MAZE, 4)])
@pytest.mark.parametrize("variant", FORMATTING_VARIANTS)
def test_formatting_does_not_change_maze(text, path_length, variant):
    assert inspect_maze(FORMATTING_VARIANTS[variant](text)) == inspect_maze(text)
    assert inspect_maze(text)["shortest_path"] == path_length


def test_narrow_cells_with_door_in_horizontal_wall_are_parsed():
    assert inspect_maze("+--+\n|S |\n+7-+\n|G |\n+--+")["shortest_path"] == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (b"\x89PNG\r\n\x1a\n", "not UTF-8"),
        (b"##\0\0", "binary"),
        (BLOCK_MAZE.replace("###.#", "###."), "line 3: the maze is ragged"),
        (BLOCK_MAZE.replace("###.#", "###.##"), "line 3: the maze is ragged"),
        (BLOCK_MAZE.replace("###.#", "###. "), "line 3: the maze is ragged"),
        (BLOCK_MAZE.replace("G", "X"), "line 4, column 2: unexpected 'X'"),
        ("###", "no free cell"),
        (THIN_WALL_MAZE.replace("o---o   o", "o- -o   o"), "line 3, column 1"),
        (THIN_WALL_MAZE.replace("| S", "1 S"), "outer wall"),
        (THIN_WALL_MAZE[:-10], "must end with a row of posts"),
    ],
)
def test_invalid_maze_raises_error_with_cause(content, message):
    with pytest.raises(clew.InputError, match=message):
        inspect_maze(content)


@given(
    st.sampled_from([BLOCK_MAZE, THIN_WALL_MAZE]),
    st.lists(st.tuples(st.integers(0, 29), st.text("#.SGKDo-|1 \n", max_size=2)), max_size=4),
)
def test_corrupted_maze_loads_or_raises_input_error(text, edits):
    for index, replacement in edits:
        text = text[:index] + replacement + text[index + 1 :]
    with contextlib.suppress(clew.InputError):
        assert inspect_maze(text)["actions"] in (4, 5)


@pytest.mark.parametrize(("kind", "size"), [("maze", 16), ("maze", 2), ("office", 40)])
def test_generated_world_is_reproducible_and_connected(kind, size):
    text = clew.generate(kind, width=size, height=size, seed=1, out="generated.txt")
    assert text == clew.generate(kind, width=size, height=size, seed=1)
    world = clew.load_world("generated.txt", start="any")
    assert len(world.tasks[0].model.initial.state) == size * size - 1
    assert len(world.grid_states.grid.doors) == (40 if kind == "office" else 0)
