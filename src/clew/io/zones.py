"""Apply keep-out, one-way and speed zones to a grid, from rectangles or Nav2 costmap filter masks."""

import itertools
import math
from dataclasses import replace
from pathlib import Path
from typing import Final

import numpy as np
from numpy.typing import NDArray

from clew.envs.grid.layout import MOVES, Grid, inflate_obstacles
from clew.envs.grid.transform import lookup_cells
from clew.envs.options import WorldOptions
from clew.errors import InputError
from clew.io.grid_file import GridFile
lazy from clew.io.ros import read_ros_mask

# In a keep-out mask this value forbids a cell. In a speed mask it sets no limit, as 0 does.
_MAX_MASK_VALUE: Final = 100
# As in Nav2, a lower keep-out value only discourages a cell: a step costs 1 + value / _KEEP_OUT_COST_SCALE.
_KEEP_OUT_COST_SCALE: Final = 50
# From a cell's center, in cells. It is just inside the edge, so a pixel that only touches a cell is outside.
_MAX_SAMPLE_OFFSET: Final = 0.499


def apply_zones(grid_file: GridFile, options: WorldOptions) -> GridFile:
    """Return `grid_file` with the zones in `options` on its grid, and any masks among its files."""
    if not (options.keep_out or options.one_way or options.speed):
        return grid_file
    grid = grid_file.grid
    files = dict(grid_file.files)
    keep_out = np.zeros_like(grid.free)
    cost_multiplier = np.ones(grid.free.shape)
    for zone_index, zone in enumerate(options.keep_out):
        if isinstance(zone, str):
            mask_values = _sample_mask(grid, Path(zone), f"keep-out {zone_index}", options, files)
            keep_out |= mask_values == _MAX_MASK_VALUE
            cost_multiplier *= 1 + mask_values % _MAX_MASK_VALUE / _KEEP_OUT_COST_SCALE
        else:
            keep_out |= grid.make_rectangle_mask(zone, "--keep-out")
    if options.speed:
        slowdown_percent = _sample_mask(grid, Path(options.speed), "speed", options, files)
        cost_multiplier *= 100 / (100 - slowdown_percent)
    one_way_mask = _build_one_way_mask(grid, options)
    keep_out = inflate_obstacles(keep_out, grid.radius)
    free_outside_zones = grid.free & ~keep_out
    if not free_outside_zones.any():
        raise InputError("--keep-out leaves no free cell.")

    # With a property or a risk bound, keep-out cells stay free: a slip can enter one, which is the failure.
    has_guarantee = options.property is not None or options.risk is not None
    grid = replace(
        grid,
        free=grid.free if has_guarantee else free_outside_zones,
        obstacle_free=grid.free if grid.obstacle_free is None else grid.obstacle_free,
        keep_out=keep_out if keep_out.any() else None,
        one_way_mask=one_way_mask if one_way_mask.any() else None,
        cost_multiplier=cost_multiplier if (cost_multiplier > 1).any() else None,
    )
    return grid_file._replace(grid=grid, files=files)


def _build_one_way_mask(grid: Grid, options: WorldOptions) -> NDArray[np.uint8]:
    """Return a bit mask for each cell, with bit k set if direction k is against a one-way zone there."""
    one_way_mask = np.zeros(grid.free.shape, np.uint8)
    for *rectangle, direction in options.one_way:
        opposite_side = (list(MOVES).index(direction) + 2) % 4
        one_way_mask[grid.make_rectangle_mask(rectangle, "--one-way")] |= 1 << opposite_side
    return one_way_mask


def _sample_mask(
    grid: Grid, path: Path, role: str, options: WorldOptions, files: dict[str, Path]
) -> NDArray[np.uint8]:
    """Return the maximum value of the mask at `path` in each cell of `grid`.

    A mask has its own origin and resolution, so each cell is sampled from edge to edge, at every pixel.
    The mask's YAML file and image are added to `files` under `role`.
    """
    if grid.frame is None:
        raise InputError(f"{path}: a mask is in metres, so it needs a ROS map.")
    mask = read_ros_mask(path, options.origin_yaw)
    # A pixel that sets no speed limit must not override the limits of the other pixels in its cell.
    values = mask.values % _MAX_MASK_VALUE if role == "speed" else mask.values
    files[f"{role} image"] = mask.image_path
    files[role] = path
    rows, columns = np.ogrid[: grid.height, : grid.width]
    samples_per_side = math.ceil(grid.frame.cell_size / mask.transform.cell_size - 1e-9)
    offsets = np.linspace(-_MAX_SAMPLE_OFFSET, _MAX_SAMPLE_OFFSET, samples_per_side + 1)
    max_values = np.zeros(grid.free.shape, np.uint8)
    for column_offset, row_offset in itertools.product(offsets, repeat=2):
        points = grid.frame.to_points(columns + column_offset, rows + row_offset)
        pixel_columns, pixel_rows = mask.transform.to_cells(*points)
        max_values = np.maximum(max_values, lookup_cells(values, pixel_columns, pixel_rows, 0))
    if values.any() and not max_values.any():
        raise InputError(f"{path}: every marked pixel of this mask lies outside the map. Check its origin.")
    return max_values
