"""A picture of a grid, with methods that draw routes, arrows and markers on it."""

import io
from collections.abc import Sequence
from typing import Final

import numpy as np
from PIL import Image, ImageDraw

from clew.array_types import FloatArray
from clew.display.colors import TEXT_COLOR
from clew.envs.grid.background import CellFill, list_zones, render_cells
from clew.envs.grid.layout import SIDES, Cell, Grid, Side
from clew.envs.grid.legend import LegendEntry, Symbol, add_title_and_legend
from clew.envs.grid.style import DOOR_COLOR, MARGIN, SUPERSAMPLING, WALL_COLOR, Color, load_font
from clew.envs.grid.viewport import Viewport

_KEY_COLOR: Final = "#b8860b"
_GOAL_COLOR: Final = "#1b7837"
_MAX_MARKED_STARTS: Final = 4  # With more starts than this, none is marked.
_MIN_CELL_SIZE_FOR_ARROWS: Final = 10 * SUPERSAMPLING


class Canvas:
    """Drawing methods take positions and lengths in cells, and colors as CSS strings."""

    def __init__(self, grid: Grid, cell_fill: CellFill | None = None) -> None:
        """Draw the cells, axes, walls and doors. `cell_fill` colors the free cells. Default: white."""
        self._grid = grid
        self._viewport = Viewport.from_grid(grid)
        self._cell_size = self._viewport.cell_size
        self._line_width = max(2 * SUPERSAMPLING, self._cell_size // 7)
        width, height = self._viewport.image_size
        self._image = Image.new("RGB", (width + 2 * MARGIN, height + 2 * MARGIN), "white")
        self._image.paste(render_cells(grid, self._viewport, cell_fill), (MARGIN, MARGIN))
        self._draw = ImageDraw.Draw(self._image)
        self._draw_axes()
        self._draw_thin_walls()
        self._draw_door_numbers()

    @property
    def can_draw_arrows(self) -> bool:
        """Whether the cells are large enough for an arrowhead to be legible."""
        return self._cell_size >= _MIN_CELL_SIZE_FOR_ARROWS

    def draw_step(self, source: Cell, target: Cell, color: str, has_arrowhead: bool = False) -> None:
        """Draw a line between two cells, offset to its right so that it does not cover the reverse step."""
        if source != target:
            step = np.subtract(target, source, dtype=float)
            start = source + _rotate_clockwise(step) * 0.1
            self._draw_segment(start, step, color, self._line_width, has_arrowhead and self.can_draw_arrows)

    def draw_arrow(self, cell: Cell, direction: Cell, color: str) -> None:
        """Draw an arrow within `cell` that points along the (dx, dy) `direction`."""
        step = np.array(direction) * 0.6 / np.hypot(*direction)
        self._draw_segment(cell - step / 2, step, color, max(self._cell_size // 14, 3), has_arrowhead=True)

    def draw_ring(
        self, center: tuple[float, float], outline: str, fill: Color = "white", radius: float = 0.3
    ) -> None:
        """Draw a circle of the given `radius`."""
        x, y = self._viewport.to_pixel(*center)
        pixel_radius = max(self._cell_size * radius, 4 * SUPERSAMPLING)
        box = (x - pixel_radius, y - pixel_radius, x + pixel_radius, y + pixel_radius)
        self._draw.ellipse(box, fill, outline, width=round(min(self._line_width * 2 / 3, pixel_radius / 2)))

    def draw_heading(self, cell: Cell, heading: Cell, color: str, length: float = 0.4) -> None:
        """Draw a wedge of the given `length` from the center of `cell` along the (dx, dy) `heading`."""
        center = np.array(self._viewport.to_pixel(*cell))
        axis = np.array(heading) * max(self._cell_size * length, 7 * SUPERSAMPLING)
        half_base = _rotate_clockwise(axis) * 0.5
        self._draw.polygon([*(center + axis), *(center + half_base), *(center - half_base)], fill=color)

    def draw_markers(
        self, starts: Sequence[Cell], goals: Sequence[Cell], start_heading: Cell | None = None
    ) -> None:
        """Label the keys (K), locked doors (D), goals (G) and starts (S)."""
        marked_starts = starts if len(starts) <= _MAX_MARKED_STARTS else ()
        if start_heading:
            for start in marked_starts:
                self.draw_heading(start, start_heading, TEXT_COLOR, length=0.7)
        for letter, cells, color in (
            ("K", self._grid.keys, _KEY_COLOR),
            ("D", self._grid.locks, DOOR_COLOR),
            ("G", goals, _GOAL_COLOR),
            ("S", marked_starts, TEXT_COLOR),
        ):
            for cell in cells:
                self._draw_badge(cell, letter, color)

    def render_png(self, title: str, legend: Sequence[LegendEntry] = ()) -> bytes:
        """Return the PNG with a title and a legend, to which the grid's zones are appended."""
        zone_entries = [LegendEntry(zone.label, zone.color, Symbol.FILL) for zone in list_zones(self._grid)]
        return _encode_png(add_title_and_legend(self._image, title, [*legend, *zone_entries]))

    def render_background(self) -> tuple[bytes, tuple[float, float], float]:
        """Return the PNG with no title or legend, its (width, height) and its cell size, in pixels."""
        size = (self._image.width / SUPERSAMPLING, self._image.height / SUPERSAMPLING)
        return _encode_png(self._image), size, self._cell_size / SUPERSAMPLING

    def get_cell_center(self, x: int, y: int) -> list[float]:
        """Return the pixel coordinates of a cell's center in the PNG of `render_background`."""
        return [coordinate / SUPERSAMPLING for coordinate in self._viewport.to_pixel(x, y)]

    def _draw_segment(
        self, start: FloatArray, step: FloatArray, color: str, line_width: int, has_arrowhead: bool
    ) -> None:
        start_pixel = np.array(self._viewport.to_pixel(*start))
        tip = np.array(self._viewport.to_pixel(*(start + step)))
        forward = step / np.hypot(*step) * line_width  # Arrowheads are sized in line widths.
        end_pixel = tip - forward * 2 if has_arrowhead else tip
        self._draw.line([*start_pixel, *end_pixel], fill=color, width=line_width)
        if has_arrowhead:
            base = tip - forward * 2.6
            half_base = _rotate_clockwise(forward) * 1.5
            self._draw.polygon([*tip, *(base + half_base), *(base - half_base)], fill=color)

    def _draw_badge(self, cell: Cell, letter: str, color: str) -> None:
        x, y = self._viewport.to_pixel(*cell)
        radius = max(min(self._cell_size * 0.42, 14 * SUPERSAMPLING), 8 * SUPERSAMPLING)
        self._draw.rounded_rectangle((x - radius, y - radius, x + radius, y + radius), radius / 3, color)
        self._draw.text((x, y), letter, "white", load_font(radius * 1.4), anchor="mm")

    def _draw_axes(self) -> None:
        border = (MARGIN, MARGIN, self._image.width - MARGIN, self._image.height - MARGIN)
        self._draw.rectangle(border, outline=WALL_COLOR)
        font = load_font(11 * SUPERSAMPLING)
        for column, label in self._viewport.compute_ticks(self._grid, axis=0):
            x, _ = self._viewport.to_pixel(column, 0)
            self._draw.text((x, MARGIN - 8), label, "grey", font, anchor="mb")
        for row, label in self._viewport.compute_ticks(self._grid, axis=1):
            _, y = self._viewport.to_pixel(0, row)
            self._draw.text((MARGIN - 10, y), label, "grey", font, anchor="rm")

    def _draw_thin_walls(self) -> None:
        if self._grid.walls is None:
            return
        line_width = max(SUPERSAMPLING, self._cell_size // 12)
        for side, (dx, dy) in enumerate(SIDES):
            for y, x in np.argwhere(self._grid.walls >> side & 1).tolist():
                first_corner = self._viewport.to_pixel(x + (dx - dy) / 2, y + (dy - dx) / 2)
                second_corner = self._viewport.to_pixel(x + (dx + dy) / 2, y + (dy + dx) / 2)
                color = DOOR_COLOR if (x, y, side) in self._grid.doors else WALL_COLOR
                self._draw.line((*first_corner, *second_corner), color, line_width)

    def _draw_door_numbers(self) -> None:
        """Label each door at one end, clear of any route through it."""
        # Both adjacent cells list a door, so the east and south sides cover each door once.
        for (x, y, side), number in self._grid.doors.items():
            if side == Side.EAST:
                position = self._viewport.to_pixel(x + 0.5 + 0.06, y + 0.5 - 0.04)
            elif side == Side.SOUTH:
                position = self._viewport.to_pixel(x - 0.44, y + 0.46)
            else:
                continue
            font = load_font(max(self._cell_size * 0.28, 9 * SUPERSAMPLING))
            self._draw.text(position, str(number), DOOR_COLOR, font, anchor="ls")


def render_text(text: str) -> Image.Image:
    """Return an image of one line of text, as the frame of a world that has no grid."""
    image = Image.new("RGB", (480, 64), "white")
    ImageDraw.Draw(image).text((12, 32), text, TEXT_COLOR, load_font(16), anchor="lm")
    return image


def _rotate_clockwise(vector: FloatArray) -> FloatArray:
    """Rotate by 90° in image coordinates, where y points down."""
    return np.array([-vector[1], vector[0]])


def _encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.reduce(SUPERSAMPLING).save(buffer, "png", compress_level=3)
    return buffer.getvalue()
