"""Format tables, subagents and mazes for the terminal. Names are never interpreted as Rich markup."""

import io
import itertools
import string
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from clew.display.colors import get_color
from clew.envs.grid.layout import Grid, Side
from clew.envs.grid.states import GridStates
from clew.envs.world import Task
from clew.reporting.subagent_executions import SubagentExecution

ALIAS_GROUP_LETTERS: Final = string.ascii_lowercase  # Label the groups of aliased states, largest first.
DEFAULT_MAX_ROWS: Final = 24
_PLAIN_TEXT_WIDTH: Final = 110


def build_plain_text(value: object) -> Text:
    """Convert `value` to literal text, with `?` for each unprintable character. A `Text` is unchanged."""
    if isinstance(value, Text):
        return value
    return Text("".join(character if character.isprintable() else "?" for character in str(value)))


def build_plain_table(
    header: Sequence[str | Text], rows: Iterable[Sequence[object]], max_rows: int = DEFAULT_MAX_ROWS
) -> Table:
    """Build a table of literal text. Only a table that is truncated to `max_rows` has a caption."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, caption_justify="left")
    for title in header:
        table.add_column(build_plain_text(title), overflow="fold")
    row_iterator = iter(rows)
    for row in itertools.islice(row_iterator, max_rows):
        table.add_row(*map(build_plain_text, row))
    if omitted_count := sum(1 for _ in row_iterator):
        table.caption = f"… and {omitted_count:,} more rows"
    return table


def render_plain_text(blocks: Iterable[RenderableType]) -> str:
    """Return `blocks` as text without styles, with a blank line between them."""
    output = io.StringIO()
    console = Console(file=output, width=_PLAIN_TEXT_WIDTH, color_system=None, force_jupyter=False)
    for block in blocks:
        console.print(block, "", sep="\n")
    return "\n".join(line.rstrip() for line in output.getvalue().rstrip().splitlines())


def build_executions_table(executions: list[SubagentExecution]) -> Table:
    """Build a table with a row for each subagent execution."""
    rows = (
        [
            execution.subagent,
            execution.subgoal or "none",
            execution.start,
            execution.end,
            execution.steps,
            "reused" if execution.reused else "",
        ]
        for execution in executions
    )
    return build_plain_table(["subagent", "subgoal", "from", "to", "steps", ""], rows)


def format_maze(grid_states: GridStates, task: Task, aliased_states: dict[str, list[int]]) -> Text:
    """Format a maze as in its text file, with one letter for each group of `aliased_states`."""
    grid = grid_states.grid
    symbols = {
        grid_states.get_cell(state): Text(letter, get_color(index))
        for index, (letter, states) in enumerate(
            zip(ALIAS_GROUP_LETTERS, aliased_states.values(), strict=False)
        )
        for state in grid_states.select_drawable(states)
    }
    has_explicit_start = task.has_start and task.options.start != "any"
    starts = [grid_states.get_cell(state) for state in task.model.initial.state] if has_explicit_start else []
    for letter, cells in (("K", grid.keys), ("D", grid.locks), ("S", starts), ("G", task.goals)):
        symbols |= dict.fromkeys(cells, Text(letter, "bold reverse"))
    floor = Text("." if grid.walls is None else " ")
    wall = Text("#", "dim")
    rows = [
        [symbols.get((x, y), floor) if is_free else wall for x, is_free in enumerate(free_row)]
        for y, free_row in enumerate(grid.free)
    ]
    lines = (Text().join(row) for row in rows) if grid.walls is None else _insert_thin_walls(grid, rows)
    return Text("\n", no_wrap=True).join(lines)


def _insert_thin_walls(grid: Grid, rows: list[list[Text]]) -> Iterator[Text]:
    """Yield the lines of a maze in the `+---+` format. `rows` has each cell's symbol."""

    def format_side(x: int, y: int, side: Side, wall_text: str) -> str:
        assert grid.walls is not None
        if (x, y, side) in grid.doors:
            return str(grid.doors[x, y, side]).center(len(wall_text), "-")
        return wall_text if grid.walls[y, x] >> side & 1 else " " * len(wall_text)

    def format_horizontal_walls(y: int, side: Side) -> Text:
        return Text("+" + "".join(format_side(x, y, side, "---") + "+" for x in range(grid.width)))

    yield format_horizontal_walls(0, Side.NORTH)
    for y, row in enumerate(rows):
        cells = (
            Text.assemble(" ", symbol, " ", format_side(x, y, Side.EAST, "|")) for x, symbol in enumerate(row)
        )
        yield Text.assemble(format_side(0, y, Side.WEST, "|"), *cells)
        yield format_horizontal_walls(y, Side.SOUTH)
