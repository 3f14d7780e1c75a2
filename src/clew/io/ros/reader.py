"""Read a ROS occupancy map as a grid, or a costmap filter mask as an array of values."""

import logging
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import BoolArray
from clew.envs.grid.layout import Grid, inflate_obstacles, validate_grid_size
from clew.envs.grid.transform import FREE, OCCUPIED, UNKNOWN, MapTransform, OccupancyImage
from clew.envs.options import OriginYaw
from clew.errors import NoFreeCellError
from clew.io.grid_file import MAP_DEFAULTS, GridFile
from clew.io.ros.image import FREE_OCCUPANCY, FULL_OCCUPANCY, UNKNOWN_OCCUPANCY, decode_occupancy, open_image
from clew.io.ros.metadata import MapMetadata, read_map_metadata, resolve_origin_yaw

logger = logging.getLogger(__name__)

_CELL_COUNT_TOLERANCE: Final = 1e-7  # Keeps rounding error from dropping the last whole cell.
_MAX_SIDE_LENGTH: Final = 1e15  # In cells. The clamp keeps the count finite for a tiny cell size.


class FilterMask(NamedTuple):
    """A Nav2 costmap filter mask."""

    values: NDArray[np.uint8]  # From 0 to 100 for each pixel. An unknown pixel is 0.
    transform: MapTransform  # Between pixels and map coordinates.
    image_path: Path


def read_ros_map(
    path: Path, cell_size: float | None, radius: float | None, origin_yaw: OriginYaw | None
) -> GridFile:
    """Read a map as a grid that starts at its origin. A cell is free if every pixel that it overlaps is.

    Args:
        path: The map's YAML file.
        cell_size: The side of a cell in meters. None means the map's resolution.
        radius: The robot's radius in meters, by which obstacles are inflated.
        origin_yaw: How to read a nonzero yaw of the origin. With None, such a yaw is an error.
    """
    metadata = resolve_origin_yaw(read_map_metadata(path), origin_yaw, path)
    image = open_image(metadata.image_path)
    cell_size = cell_size or metadata.resolution
    pixels_per_cell = cell_size / metadata.resolution
    column_count = _count_cells(image.width, pixels_per_cell)
    row_count = _count_cells(image.height, pixels_per_cell)
    validate_grid_size(f"{path} at --cell {cell_size:g}", column_count, row_count)
    logger.info("Reading %s as a grid of %d×%d cells", path, column_count, row_count)

    gray, occupancy = decode_occupancy(image, metadata)
    if metadata.mode == "trinary" and not metadata.negate:
        # Map savers never negate, and write this level for unknown space even if `free_thresh` admits it.
        occupancy[(gray == UNKNOWN) & (occupancy == FREE_OCCUPANCY)] = UNKNOWN_OCCUPANCY
    free_pixels = occupancy == FREE_OCCUPANCY
    obstacle_free = _resample_to_cells(free_pixels, pixels_per_cell, row_count, column_count)
    free = obstacle_free
    if radius:
        # The padding makes the area outside the image an obstacle too.
        inflated = inflate_obstacles(~np.pad(free_pixels, 1), radius / metadata.resolution)[1:-1, 1:-1]
        free = _resample_to_cells(~inflated, pixels_per_cell, row_count, column_count)
    if not free.any():
        has_default_options = cell_size == metadata.resolution and not radius
        hint = "it may be a mask, not a map" if has_default_options else "try a smaller --cell or --radius"
        raise NoFreeCellError(f"{path}: the map has no free cell; {hint}.")

    pixels = _classify_pixels(occupancy, free_pixels, metadata)
    picture = 255 - gray if metadata.negate else gray
    if metadata.mode == "raw":
        picture = pixels  # Raw levels are percentages, in which free space is black.
    frame = OccupancyImage(
        origin=metadata.origin,
        cell_size=cell_size,
        row_count=row_count,
        background=_crop_to_grid(picture, pixels_per_cell, row_count, column_count),
        pixels=pixels,
        resolution=metadata.resolution,
    )
    grid = Grid(free, frame=frame, obstacle_free=obstacle_free, radius=(radius or 0) / cell_size)
    return GridFile(grid, MAP_DEFAULTS, {"world": path, "image": metadata.image_path})


def read_ros_mask(path: Path, origin_yaw: OriginYaw | None) -> FilterMask:
    """Read the costmap filter mask whose YAML file is at `path`. `origin_yaw` is as for a map."""
    metadata = resolve_origin_yaw(read_map_metadata(path), origin_yaw, path)
    _, occupancy = decode_occupancy(open_image(metadata.image_path), metadata)
    return FilterMask(
        values=occupancy.clip(0).astype(np.uint8),
        transform=MapTransform(metadata.origin, metadata.resolution, len(occupancy)),
        image_path=metadata.image_path,
    )


def _count_cells(pixel_count: int, pixels_per_cell: float) -> int:
    return int(min(pixel_count / pixels_per_cell + _CELL_COUNT_TOLERANCE, _MAX_SIDE_LENGTH))


def _resample_to_cells(
    free_pixels: BoolArray, pixels_per_cell: float, row_count: int, column_count: int
) -> BoolArray:
    """Return whether each cell overlaps only free pixels. Cells are aligned to the bottom left corner."""
    if not (row_count and column_count):
        return free_pixels[:0]
    free_rows = _merge_rows(free_pixels[::-1], pixels_per_cell, row_count)
    free_cells = _merge_rows(free_rows.T, pixels_per_cell, column_count).T
    return np.ascontiguousarray(free_cells[::-1])


def _merge_rows(free: BoolArray, rows_per_band: float, band_count: int) -> BoolArray:
    """Reduce each band of rows by logical AND. A row that two bands share counts in both."""
    band_edges = np.round(np.arange(band_count + 1) * rows_per_band, 6)
    first_rows = np.floor(band_edges[:-1]).astype(int)
    last_rows = np.clip(np.ceil(band_edges[1:]).astype(int) - 1, 0, len(free) - 1)
    # `reduceat` stops before the next band's first row, so a shared last row is included separately.
    merged: BoolArray = np.logical_and.reduceat(free[: last_rows[-1] + 1], first_rows)
    return merged & free[last_rows]  # type: ignore[no-any-return]


def _crop_to_grid(
    gray: NDArray[np.uint8], pixels_per_cell: float, row_count: int, column_count: int
) -> NDArray[np.uint8]:
    """Return the bottom left part of the image `gray`, which the grid covers."""
    height = max(round(row_count * pixels_per_cell), 1)
    width = max(round(column_count * pixels_per_cell), 1)
    return gray[-height:, :width]


def _classify_pixels(
    occupancy: NDArray[np.int8], free_pixels: BoolArray, metadata: MapMetadata
) -> NDArray[np.uint8]:
    """Return the image as the gray levels FREE, OCCUPIED and UNKNOWN, which map savers write."""
    min_occupied = 1 if metadata.mode == "raw" else FULL_OCCUPANCY
    pixels = np.full(occupancy.shape, UNKNOWN, np.uint8)
    pixels[occupancy >= min_occupied] = OCCUPIED
    pixels[free_pixels] = FREE
    return pixels
