"""Align the map on which a Pilot was saved with the map on which it is loaded, through their world frames."""

import math
import zlib
from dataclasses import dataclass
from typing import Annotated, Any, Final, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, field
from numpy.typing import ArrayLike, NDArray

from clew.array_types import BoolArray, IntArray
from clew.envs.grid.layout import Grid
from clew.envs.grid.states import parse_cell
from clew.envs.grid.transform import FREE, MapTransform, lookup_cells
from clew.settings import PositiveFloat, Real

_MAX_PIXEL_COUNT: Final = 100_000_000
_MAX_SAMPLES_PER_SIDE: Final = 100  # Within one old cell.
_OUTSIDE: Final = 255  # The value of a pixel outside a raster.

type _SideLength = Annotated[int, Meta(ge=1, le=_MAX_PIXEL_COUNT)]


@dataclass(frozen=True)
class MapAlignmentConfig:
    # The maps are compared at about this many pixels at most. More can notice smaller edits, but take longer.
    max_sample_count: int = 1_000_000
    # The maps show the same building if Cohen's kappa is at least this. Lower values accept larger edits, and
    # also more wrong maps.
    min_kappa: float = 0.5
    # Kappa is low for any edit of a nearly empty map, so differences within either limit are accepted too.
    max_edited_fraction: float = 0.08
    max_edited_count: int = 6
    # Maps of different sizes are certainly of one building only if chance would give this many mismatches.
    min_evidence_count: int = 100


_CONFIG: Final = MapAlignmentConfig()


class Raster(msgspec.Struct):
    """A compressed image with one byte for each pixel. Each `name` is the field's key in a saved file."""

    width: _SideLength
    height: _SideLength
    origin: tuple[Real, Real, Real] | None  # x, y and yaw. None if coordinates are columns and rows.
    cell_size: PositiveFloat = field(name="cell")
    compressed_pixels: bytes = field(name="packed")  # By zlib, in row-major order.

    @classmethod
    def from_array(cls, pixels: NDArray[Any], transform: MapTransform | None) -> Raster:
        return cls(
            width=pixels.shape[1],
            height=pixels.shape[0],
            origin=transform.origin if transform else None,
            cell_size=transform.cell_size if transform else 1.0,
            compressed_pixels=zlib.compress(pixels.astype(np.uint8).tobytes()),
        )

    def to_array(self) -> NDArray[np.uint8]:
        max_length = min(self.width * self.height, _MAX_PIXEL_COUNT)
        data = zlib.decompressobj().decompress(self.compressed_pixels, max_length)
        return np.frombuffer(data, np.uint8).reshape(self.height, self.width)

    def project_onto(self, other: Raster, columns: Any, rows: Any) -> tuple[IntArray, IntArray]:
        """Return the columns and rows in `other` that contain these coordinates, which may be fractional."""
        if self.origin is None or other.origin is None:
            return np.rint(columns).astype(int), np.rint(rows).astype(int)
        points = MapTransform(self.origin, self.cell_size, self.height).to_points(columns, rows)
        return MapTransform(other.origin, other.cell_size, other.height).to_cells(*points)


class MapSnapshot(msgspec.Struct):
    cells: Raster  # The planning grid: 1 where there is no obstacle.
    # The map as it was drawn, independent of the cell size, the robot's radius and the zones.
    source_map: Raster = field(name="building")

    @classmethod
    def from_grid(cls, grid: Grid) -> MapSnapshot:
        is_free = grid.free if grid.obstacle_free is None else grid.obstacle_free
        if grid.frame:
            source_map = Raster.from_array(grid.frame.pixels == FREE, grid.frame.pixel_transform)
        else:
            wall_bits = 0 if grid.walls is None else grid.walls
            source_map = Raster.from_array(is_free + 2 * wall_bits, None)
        return cls(Raster.from_array(is_free, grid.frame), source_map)


class CellMatches(NamedTuple):
    """Pairs of an old cell and a new cell that it overlaps. Each array has one entry for each pair."""

    input_indexes: IntArray  # The old cell's position in the argument of `match_cells`.
    new_cell_indexes: IntArray
    is_unchanged: BoolArray  # Whether the two maps agree on whether there is an obstacle.


class MapAlignment:
    def __init__(self, old: MapSnapshot, new: MapSnapshot) -> None:
        """Raise ValueError if the maps do not show the same building in the same frame."""
        self.old_cells = old.cells
        self.new_cells = new.cells
        self.has_same_cell_size = old.cells.cell_size == new.cells.cell_size
        self._old_values = old.cells.to_array()
        self._new_values = new.cells.to_array()
        if (old.cells.origin is None) != (new.cells.origin is None):
            raise ValueError("it was saved on a map in other units")
        old_samples, new_samples = _sample_overlap(old.source_map, new.source_map, _CONFIG.max_sample_count)
        sample_count = len(new_samples)
        mismatch_count = int((old_samples != new_samples).sum())
        # Cohen's kappa is 1 - mismatch_count / random_mismatch_count.
        histogram_product = np.bincount(old_samples, minlength=256) @ np.bincount(new_samples, minlength=256)
        random_mismatch_count = sample_count - histogram_product / max(sample_count, 1)
        is_correlated = mismatch_count <= (1 - _CONFIG.min_kappa) * random_mismatch_count
        max_edit_size = max(_CONFIG.max_edited_fraction * sample_count, _CONFIG.max_edited_count)
        if not (sample_count and (is_correlated or mismatch_count <= max_edit_size)):
            raise ValueError("it was saved in another building, or on a map whose frame has moved")
        self.is_edited = mismatch_count > 0
        # Small or nearly empty maps pass the test above by chance, and so does a map inside a larger one.
        sizes = {(raster.width, raster.height) for raster in (old.source_map, new.source_map)}
        has_evidence = len(sizes) == 1 or random_mismatch_count > _CONFIG.min_evidence_count
        self.is_certain = is_correlated and has_evidence

    def match_cells(self, old_cell_indexes: ArrayLike, covers_partial_cells: bool = False) -> CellMatches:
        """Sample each old cell at least as finely as the new grid. Samples outside that grid are omitted.

        If `covers_partial_cells`, the samples reach the cell's edges, so that any overlap is a match.
        """
        old = self.old_cells
        new = self.new_cells
        rows, columns = np.divmod(np.asarray(old_cell_indexes, int), old.width)
        samples_per_side = min(math.ceil(old.cell_size / new.cell_size - 1e-9), _MAX_SAMPLES_PER_SIDE)
        offsets = (np.arange(samples_per_side) + 0.5) / samples_per_side - 0.5
        if covers_partial_cells:
            offsets = np.linspace(-0.499, 0.499, samples_per_side + 1)
        samples = np.broadcast_arrays(
            columns[:, None, None] + offsets, rows[:, None, None] + offsets[:, None]
        )
        new_columns, new_rows = old.project_onto(new, *map(np.ravel, samples))
        input_indexes = np.arange(len(rows)).repeat(len(offsets) ** 2)
        new_values = lookup_cells(self._new_values, new_columns, new_rows, _OUTSIDE)
        is_unchanged = new_values == self._old_values[rows, columns][input_indexes]
        is_inside = new_values != _OUTSIDE
        new_cell_indexes = new_rows * new.width + new_columns
        return CellMatches(input_indexes[is_inside], new_cell_indexes[is_inside], is_unchanged[is_inside])

    def convert_name(self, name: str) -> str:
        """Return the new name for the center of an old state's cell, keeping any suffix such as "door2"."""
        cell = parse_cell(name)
        if cell is None:
            return name
        return ",".join([*map(str, self.old_cells.project_onto(self.new_cells, *cell)), *name.split(",")[2:]])


def _sample_overlap(old: Raster, new: Raster, max_sample_count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the values of both rasters at regularly spaced pixels of `old` that `new` also covers."""
    old_pixels = old.to_array()
    stride = math.ceil((old_pixels.size / max_sample_count) ** 0.5)
    rows, columns = np.mgrid[: old.height : stride, : old.width : stride]
    new_samples = lookup_cells(new.to_array(), *old.project_onto(new, columns, rows), _OUTSIDE)
    is_inside = new_samples != _OUTSIDE
    return old_pixels[rows, columns][is_inside], new_samples[is_inside]
