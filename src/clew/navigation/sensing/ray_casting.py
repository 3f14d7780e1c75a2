"""The compiled loops of the inverse sensor model. Points are as in `scan`, and lengths are in cells."""

import math
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import BoolArray, IntArray
from clew.jit.compiler import jit_inline, jit_kernel, jit_struct
from clew.navigation.sensing.scan import Beams, Points

_STEP: Final = 0.7  # Between samples along a beam.


@jit_struct
class CellEvidence(NamedTuple):
    """Arrays have shape (height, width) unless stated."""

    is_mapped: BoolArray  # Whether the map has an obstacle or unknown space there.
    score: NDArray[np.int8]  # The misses that it would take to clear the cell. It is occupied if positive.
    is_confirmed: BoolArray  # Whether the map, or repeated hits, have ever shown an obstacle there.
    scratch_mask: BoolArray  # All false between operations.
    is_free_pixel: BoolArray  # The map at its original resolution.
    pixel_scale: float  # A point z is at pixel_scale × z + pixel_offset in `is_free_pixel`.
    pixel_offset: complex


@jit_kernel
def trace_beams(cells: CellEvidence, beams: Beams, tolerance: float, free_cells: IntArray) -> int:
    """Write the distinct row-major indexes of the cells that `beams` cross to `free_cells`. Return the count.

    A beam stops at a mapped obstacle, unless the scan shows its absence despite an error of `tolerance`.
    """
    height, width = cells.score.shape
    pixel_size = 1 / cells.pixel_scale
    count = 0
    for index in range(len(beams.lengths)):
        distance = 0.0
        while distance < beams.lengths[index]:
            point = beams.origin + distance * beams.directions[index]
            if not (-0.5 <= point.real < width - 0.5 and -0.5 <= point.imag < height - 0.5):
                break
            column = min(int(point.real + 0.5), width - 1)
            row = min(int(point.imag + 0.5), height - 1)
            is_free = True
            step = _STEP
            if cells.score[row, column] > 0 and cells.is_mapped[row, column]:
                # If a cell spans several pixels, a beam through its free ones is no evidence about the rest.
                step = _STEP * min(pixel_size, 1.0)
                is_free = not _is_free_pixel(cells, point)
                if is_free and not _is_seen_through(beams, index, distance, tolerance, pixel_size):
                    break
            if is_free and not cells.scratch_mask[row, column]:
                cells.scratch_mask[row, column] = True
                free_cells[count] = row * width + column
                count += 1
            distance += step
    for cell_index in free_cells[:count]:
        cells.scratch_mask[cell_index // width, cell_index % width] = False
    return count


@jit_inline
def _is_free_pixel(cells: CellEvidence, point: complex) -> bool:
    pixel = cells.pixel_scale * point + cells.pixel_offset
    height, width = cells.is_free_pixel.shape
    return bool(
        cells.is_free_pixel[min(int(pixel.imag + 0.5), height - 1), min(int(pixel.real + 0.5), width - 1)]
    )


@jit_inline
def _is_seen_through(beams: Beams, index: int, distance: float, tolerance: float, pixel_size: float) -> bool:
    """Whether every beam that passes within `tolerance` of a pixel on beam `index` goes on beyond it."""
    if distance * beams.angle_increment > pixel_size:  # An obstacle could stand between two beams.
        return False
    beam_count = len(beams.lengths)
    is_full_turn = (beam_count + 0.5) * beams.angle_increment >= math.tau
    margin = tolerance + pixel_size / 2
    window = min(
        math.ceil(math.atan2(tolerance + pixel_size / 4, distance) / beams.angle_increment), beam_count
    )
    for other in range(index - window, index + window + 1):
        is_in_view = is_full_turn or 0 <= other < beam_count
        if not is_in_view or beams.lengths[other % beam_count] <= distance + margin:
            return False
    return True


@jit_inline
def _get_span(center: float, radius: float, length: int) -> range:
    """Return the indexes below `length` that are within `radius` of `center`."""
    return range(max(math.ceil(center - radius), 0), min(math.floor(center + radius) + 1, length))


@jit_kernel
def fill_squares(mask: BoolArray, centers: Points, radius: float, value: bool) -> None:
    """Set `mask` to `value` in each cell whose center is within `radius` of a center, along both axes."""
    for center in centers:
        for row in _get_span(center.imag, radius, mask.shape[0]):
            for column in _get_span(center.real, radius, mask.shape[1]):
                mask[row, column] = value


@jit_kernel
def find_expected_hits(cells: CellEvidence, hits: Points, tolerance: float, is_expected: BoolArray) -> None:
    """Set `is_expected` for each hit: whether it is within `tolerance` of a confirmed obstacle's surface."""
    for index, hit in enumerate(hits):
        has_obstacle = False
        has_free_space = False
        for row in _get_span(hit.imag, tolerance + 1.5, cells.score.shape[0]):
            for column in _get_span(hit.real, tolerance + 1.5, cells.score.shape[1]):
                if cells.score[row, column] == 0 or not cells.is_confirmed[row, column]:
                    has_free_space = True
                elif max(abs(row - hit.imag), abs(column - hit.real)) <= tolerance + 0.5:
                    has_obstacle = True
        is_expected[index] = has_obstacle and has_free_space
