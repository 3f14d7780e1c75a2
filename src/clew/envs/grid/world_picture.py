"""Draw a world's layout, with its aliased cells."""

from collections.abc import Sequence
from typing import Final

from clew.display.colors import PALETTE
from clew.envs.grid.background import make_blank_fill
from clew.envs.grid.canvas import Canvas
from clew.envs.grid.layout import Cell
from clew.envs.grid.legend import LegendEntry, Symbol
from clew.envs.grid.states import GridStates
from clew.envs.grid.style import blend_with_white

_FILL_OPACITY: Final = 0.45


def draw_world(
    grid_states: GridStates,
    starts: Sequence[Cell],
    goals: Sequence[Cell],
    aliased_states: dict[str, list[int]],
    title: str,
    start_heading: Cell | None,
) -> bytes:
    """Return a PNG of the layout, in which cells with the same observation have the same color.

    Args:
        aliased_states: The states of each shared observation. Only the first `len(PALETTE)` are colored.
        start_heading: The (dx, dy) that the agent faces at the start, if it has a single heading.
    """
    cell_fill = make_blank_fill(grid_states.grid)
    legend = []
    for (observation, states), palette_color in zip(aliased_states.items(), PALETTE, strict=False):
        color = blend_with_white(palette_color, _FILL_OPACITY)
        drawable_states = grid_states.select_drawable(states)
        cell_fill[grid_states.y[drawable_states], grid_states.x[drawable_states]] = color
        legend.append(LegendEntry(observation, color, Symbol.FILL))
    canvas = Canvas(grid_states.grid, cell_fill)
    canvas.draw_markers(starts, goals, start_heading)
    if legend and grid_states.heading is not None:
        title += ", as sensed facing north"
    return canvas.render_png(title, legend)
