"""The raster layer of a grid picture: cell colors, zones, and a ROS map's own image."""

from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageColor

from clew.array_types import BoolArray
from clew.envs.grid.layout import HEADINGS, Grid, Side
from clew.envs.grid.style import WALL_COLOR
from clew.envs.grid.viewport import Viewport

type CellFill = NDArray[np.uint8]  # An RGB color for each cell, of shape (height, width, 3).

_MAP_WALL_COLOR: Final = "#d7dae1"  # Light, so that a ROS map's image shows through.
_ADDED_OBSTACLE_COLOR: Final = "#f4b6b6"
_KEEP_OUT_COLOR: Final = "#d9b8ec"
_SLOW_ZONE_COLOR: Final = "#fdf0c2"
_ONE_WAY_COLORS: Final = {"south": "#c9e7f7", "west": "#c8efe0", "north": "#dfe3fb", "east": "#e2f0c4"}


class Region(NamedTuple):
    """A set of cells with a color and a legend label."""

    label: str
    color: str
    mask: BoolArray  # (height, width)


def make_blank_fill(grid: Grid) -> CellFill:
    return np.full((grid.height, grid.width, 3), 255, np.uint8)


def list_zones(grid: Grid) -> list[Region]:
    """Return the grid's nonempty zones: added obstacles, keep-out, slow and one-way."""
    zones = []
    if grid.added_obstacles is not None:
        zones.append(Region("blocked, but not on the map", _ADDED_OBSTACLE_COLOR, grid.added_obstacles))
    if grid.keep_out is not None and grid.obstacle_free is not None:
        zones.append(Region("keep out", _KEEP_OUT_COLOR, grid.keep_out & grid.obstacle_free))
    if grid.cost_multiplier is not None:
        zones.append(Region("slow", _SLOW_ZONE_COLOR, (grid.cost_multiplier > 1) & grid.free))
    if grid.one_way_mask is not None:
        for forbidden_side in Side:
            direction = HEADINGS[forbidden_side.opposite]
            mask = ((grid.one_way_mask & (1 << forbidden_side)) != 0) & grid.free
            zones.append(Region(f"one way, {direction}", _ONE_WAY_COLORS[direction], mask))
    return [zone for zone in zones if zone.mask.any()]


def render_cells(grid: Grid, viewport: Viewport, cell_fill: CellFill | None) -> Image.Image:
    """Return an image of `viewport.image_size`, with the free cells in `cell_fill` (default: white)."""
    wall_rgb = np.array(ImageColor.getrgb(_MAP_WALL_COLOR if grid.frame else WALL_COLOR), np.uint8)
    colors = np.where(grid.free[..., None], np.uint8(255) if cell_fill is None else cell_fill, wall_rgb)
    # Multiply blending keeps a zone visible together with the fill and with other zones.
    for zone in list_zones(grid):
        base_colors = np.where(grid.free[zone.mask][:, None], colors[zone.mask], 255).astype(int)
        colors[zone.mask] = base_colors * ImageColor.getrgb(zone.color) // 255
    visible_colors = colors[viewport.top : viewport.bottom, viewport.left : viewport.right]
    image = Image.fromarray(visible_colors).resize(viewport.image_size, Image.Resampling.NEAREST)
    if grid.frame is None:
        return image

    map_image = Image.fromarray(grid.frame.background)
    x_scale = map_image.width / grid.width
    y_scale = map_image.height / grid.height
    crop_box = (
        viewport.left * x_scale,
        viewport.top * y_scale,
        min(viewport.right * x_scale, map_image.width),
        min(viewport.bottom * y_scale, map_image.height),
    )
    map_image = map_image.resize(viewport.image_size, Image.Resampling.BOX, crop_box)
    return ImageChops.multiply(image, map_image.convert("RGB"))
