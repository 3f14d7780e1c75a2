"""The static layout of a maze or a map: cells, walls, doors, markers and zones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
lazy from scipy.ndimage import distance_transform_edt

from clew.array_types import BoolArray, FloatArray
from clew.envs.grid.transform import OccupancyImage, lookup_cells
from clew.errors import InputError

type Cell = tuple[int, int]  # (x, y): the column and the row, from 0 at the top left.

MAX_CELLS: Final = 25_000_000
# The (dx, dy) of each move, in the order of the action indexes.
MOVES: Final = {
    "north": (0, -1),
    "east": (1, 0),
    "south": (0, 1),
    "west": (-1, 0),
    "northeast": (1, -1),
    "southeast": (1, 1),
    "southwest": (-1, 1),
    "northwest": (-1, -1),
}
SIDES: Final = tuple(MOVES.values())[:4]
HEADINGS: Final = tuple(MOVES)[:4]
_INFLATION_DISTANCE: Final = 0.5  # Meters. A cell with this much clearance has no inflation cost.


class Side(IntEnum):
    """A side of a cell: an index of `SIDES` and `HEADINGS`, and a bit position in a bitmask of sides."""

    NORTH = 0
    EAST = 1
    SOUTH = 2
    WEST = 3

    @property
    def opposite(self) -> Side:
        return Side((self + 2) % 4)


@dataclass(frozen=True, eq=False)
class Grid:
    """Every array has shape (height, width), and is indexed as [y, x]."""

    free: BoolArray
    # Thin walls, as a bitmask of each cell's closed sides. A door is also a wall.
    walls: NDArray[np.uint8] | None = None
    doors: Mapping[tuple[int, int, int], int] = field(default_factory=dict)  # (x, y, side) → door number
    keys: tuple[Cell, ...] = ()
    locks: tuple[Cell, ...] = ()  # Cells that are free only while the agent holds the key.
    starts: tuple[Cell, ...] = ()
    goals: tuple[Cell, ...] = ()
    added_obstacles: BoolArray | None = None  # The cells that --block removed from `free`.
    frame: OccupancyImage | None = None  # Set for a ROS map, on which user coordinates are meters.
    # `free` before the robot's radius and the keep-out zones were applied. None if there are neither.
    obstacle_free: BoolArray | None = None
    radius: float = 0.0  # The robot's radius, in cells.
    keep_out: BoolArray | None = None
    # One-way zones, as a bitmask of the sides toward which movement is forbidden.
    one_way_mask: NDArray[np.uint8] | None = None
    cost_multiplier: FloatArray | None = None  # Scales the cost of a step into each cell.

    @property
    def width(self) -> int:
        return int(self.free.shape[1])

    @property
    def height(self) -> int:
        return int(self.free.shape[0])

    def make_mask(self, cells: Iterable[Cell]) -> BoolArray:
        """Return a (height, width) mask that is true at `cells`."""
        mask = np.zeros_like(self.free)
        for x, y in cells:
            mask[y, x] = True
        return mask

    def is_aligned_with(self, other: Grid) -> bool:
        """Whether the two grids have the same shape, origin and cell size."""
        frames = [grid.frame and (grid.frame.origin, grid.frame.cell_size) for grid in (self, other)]
        return self.free.shape == other.free.shape and frames[0] == frames[1]

    def format_cell(self, x: int, y: int) -> str:
        """Format a cell as `X,Y` in user coordinates."""
        user_x, user_y = self.frame.to_meters(x, y) if self.frame else (x, y)
        return f"{user_x:.10g},{user_y:.10g}"

    def locate_cell(self, point: tuple[float, float], role: str) -> Cell:
        """Convert user coordinates to a cell, which may be outside the grid.

        Args:
            point: Meters on a ROS map, and otherwise a column and a row.
            role: What error messages call the point, such as "goal".
        """
        x, y = point
        if self.frame:
            return self.frame.to_cell(x, y)
        if x != int(x) or y != int(y):
            raise InputError(f"The {role} {x:g},{y:g} must be a whole column and row.")
        return int(x), int(y)

    def locate_free_cell(self, point: tuple[float, float], role: str) -> Cell:
        """Like `locate_cell`, but raise InputError unless the cell is free and in no keep-out zone."""
        x, y = self.locate_cell(point, role)
        if not (0 <= x < self.width and 0 <= y < self.height):
            cause = f"outside the {self.width}×{self.height} grid"
        elif self.keep_out is not None and self.keep_out[y, x]:
            cause = "in a keep-out zone, or too close to it"
        elif not self.free[y, x]:
            cause = "in a wall or unknown space, or too close to it" if self.frame else "a wall"
        else:
            return x, y
        if self.frame:
            convention = "X and Y are metres in the map's frame"
        else:
            convention = "X is the column and Y the row, from 0 at the top left"
        rows, columns = np.nonzero(self.free if self.keep_out is None else self.free & ~self.keep_out)
        nearest = np.argmin(np.hypot(columns - float(x), rows - float(y)))
        raise InputError(
            f"The {role} {point[0]:g},{point[1]:g} is {cause}. {convention}. "
            f"The nearest free cell is {self.format_cell(columns[nearest], rows[nearest])}."
        )

    def make_rectangle_mask(self, rectangle: Sequence[float], option: str) -> BoolArray:
        """Return a (height, width) mask of a rectangle's cells, including its boundary.

        Args:
            rectangle: Two opposite corners, as (x1, y1, x2, y2) in user coordinates.
            option: The command-line option to name in error messages.
        """
        x1, y1, x2, y2 = rectangle
        # A rotated map needs all four corners to determine the bounding box.
        corners = [self.locate_cell(point, "corner") for point in ((x1, y1), (x1, y2), (x2, y1), (x2, y2))]
        clipped_corners = np.clip(np.array(corners, float), -1, MAX_CELLS).astype(int)
        left, top = np.maximum(clipped_corners.min(axis=0), 0)
        right, bottom = clipped_corners.max(axis=0) + 1
        mask = np.zeros_like(self.free)
        mask[top:bottom, left:right] = True
        if not mask.any():
            raise InputError(f"{option} {x1:g},{y1:g},{x2:g},{y2:g} lies outside the map.")
        return mask

    def add_obstacles(self, rectangles: Sequence[tuple[float, float, float, float]]) -> Grid:
        """Return this grid with the `--block` rectangles occupied, and inflated by the robot's radius."""
        if not rectangles:
            return self
        masks = [self.make_rectangle_mask(rectangle, "--block") for rectangle in rectangles]
        free = self.free & ~inflate_obstacles(np.logical_or.reduce(masks), self.radius)
        if not free.any():
            raise InputError("--block leaves no free cell.")
        return replace(self, free=free, added_obstacles=self.free & ~free)

    def is_against_one_way(self, x: Any, y: Any, dx: int, dy: int) -> Any:
        """Whether the step (dx, dy) from each cell violates a one-way zone in which it starts or ends."""
        if self.one_way_mask is None:
            return np.zeros(np.shape(x), bool)
        step_sides = sum(
            1 << side for side, (side_dx, side_dy) in enumerate(SIDES) if side_dx * dx + side_dy * dy > 0
        )
        forbidden_sides = self.one_way_mask[y, x] | lookup_cells(self.one_way_mask, x + dx, y + dy, 0)
        return (forbidden_sides & step_sides) > 0

    def compute_inflation_costs(self) -> FloatArray:
        """Return each cell's cost for low clearance, falling from 1 at a wall to 0. Only ROS maps have it."""
        if self.frame is None:
            return np.zeros(self.free.shape)
        center_distance = distance_transform_edt(np.pad(self.free, 1))[1:-1, 1:-1]
        clearance = (center_distance - 0.5) * self.frame.cell_size
        return np.clip(1 - clearance / _INFLATION_DISTANCE, 0, 1) ** 2  # type: ignore[no-any-return]


def inflate_obstacles(obstacles: BoolArray, radius: float) -> BoolArray:
    """Add to the mask `obstacles` each cell whose center is less than `radius` cells from an obstacle."""
    if radius <= 0.5 or not obstacles.any():
        return obstacles
    clearance = distance_transform_edt(~obstacles) - 0.5
    return clearance < radius - 1e-9  # type: ignore[no-any-return]


def validate_grid_size(source: object, width: int, height: int) -> None:
    """Raise an InputError that names `source` if the grid would have more than `MAX_CELLS` cells."""
    if width * height > MAX_CELLS:
        raise InputError(f"{source}: {width:,}×{height:,} is more than the limit of {MAX_CELLS:,} cells.")
