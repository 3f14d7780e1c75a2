"""Generate readable, time-free rules from a map. The rules are in templates/map.lp.jinja."""

from collections.abc import Iterator

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from clew.array_types import BoolArray
from clew.envs.grid.layout import MOVES, Grid
from clew.envs.options import WorldOptions


def generate_map_rules(grid: Grid, options: WorldOptions) -> str:
    """Return rules for `grid` under the moves in `options`, with no slip and doors that always open."""
    direction_count = options.count_directions()
    environment = Environment(
        loader=PackageLoader("clew.asp"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("map.lp.jinja").render(
        moves=dict(list(MOVES.items())[:direction_count]),
        has_diagonals=direction_count > 4,
        cuts_corners=options.corners is not False,
        has_turns=options.moves == "turns",
        has_thin_walls=grid.walls is not None,
        has_doors=bool(grid.doors),
        has_keys=bool(grid.keys or grid.locks),
        has_one_way_zones=grid.one_way_mask is not None,
        facts=_generate_facts(grid, direction_count),
    )


def _generate_facts(grid: Grid, direction_count: int) -> Iterator[str]:
    directions = list(MOVES)
    yield from (f"key({x}, {y})." for x, y in grid.keys)
    yield from (f"lock({x}, {y})." for x, y in grid.locks)

    if grid.walls is not None:
        for direction in ("east", "south"):  # The template derives the opposite sides.
            side = directions.index(direction)
            has_wall = (grid.walls >> side & 1).astype(bool)
            for (x, y, door_side), door_number in grid.doors.items():
                if door_side == side:
                    has_wall[y, x] = False
                    yield f"door({door_number}, {x}, {y}, {direction})."
            yield from _format_cell_facts("wall", has_wall, direction)

    if grid.one_way_mask is not None:
        rows, columns = np.indices(grid.free.shape)
        for direction in directions[:direction_count]:
            is_wrong_way = grid.is_against_one_way(columns, rows, *MOVES[direction])
            yield from _format_cell_facts("wrong_way", is_wrong_way, direction)

    yield from _format_cell_facts("cell", grid.free)


def _format_cell_facts(predicate: str, mask: BoolArray, direction: str | None = None) -> Iterator[str]:
    """Yield a line of facts for each row of `mask`, with each run of cells written as an interval."""
    suffix = f", {direction}" if direction else ""
    for y, row in enumerate(mask):
        runs = np.flatnonzero(np.diff(row, prepend=False, append=False)).reshape(-1, 2).tolist()
        intervals = [f"{start}..{end - 1}" if end > start + 1 else str(start) for start, end in runs]
        if intervals:
            yield " ".join(f"{predicate}({interval}, {y}{suffix})." for interval in intervals)
