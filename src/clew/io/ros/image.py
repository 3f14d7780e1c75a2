"""Decode a ROS map's image into occupancy values, as `loadMapFromFile` in Nav2's `map_io.cpp` does."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from clew.errors import InputError
from clew.files import read_bytes
from clew.io.ros.metadata import MapMetadata

MAX_PIXEL_COUNT: Final = 100_000_000
# Nav2's occupancy values. Those between the first two are percentages.
FREE_OCCUPANCY: Final = 0
FULL_OCCUPANCY: Final = 100
UNKNOWN_OCCUPANCY: Final = -1


def open_image(path: Path) -> Image.Image:
    """Open the image at `path` and validate its size, without decoding its pixels."""
    data = read_bytes(path)
    with _translate_image_errors(path):
        image = Image.open(io.BytesIO(data), formats=["PPM", "PNG", "BMP", "GIF", "JPEG", "TIFF"])
        if image.width * image.height > MAX_PIXEL_COUNT:
            raise Image.DecompressionBombError
    return image


def decode_occupancy(image: Image.Image, metadata: MapMetadata) -> tuple[NDArray[np.uint8], NDArray[np.int8]]:
    """Return the gray level and the occupancy of each pixel of `image`, both of shape (height, width)."""
    alpha = None
    with _translate_image_errors(metadata.image_path):
        if image.mode.startswith("I"):
            gray = (np.asarray(image) // 257).astype(np.uint8)  # From 16 bits to 8.
        elif image.has_transparency_data:
            gray, alpha = map(np.asarray, image.convert("RGBA").convert("LA").split())
        else:
            gray = np.asarray(image.convert("L"))
    occupancy = _build_occupancy_table(metadata)[gray]
    if alpha is not None and metadata.mode != "raw":
        occupancy[alpha < 255] = UNKNOWN_OCCUPANCY
    return gray, occupancy


def _build_occupancy_table(metadata: MapMetadata) -> NDArray[np.int8]:
    """Return the occupancy for each of the 256 gray levels."""
    # Nav2 computes in single precision, which decides the levels that fall exactly on a threshold.
    levels = np.arange(256, dtype=np.float32)
    if metadata.mode == "raw":
        return np.where(levels <= FULL_OCCUPANCY, levels, UNKNOWN_OCCUPANCY).astype(np.int8)
    free_threshold = np.float32(metadata.free_thresh)
    occupied_threshold = np.float32(metadata.occupied_thresh)
    probability = levels / 255 if metadata.negate else 1 - levels / 255
    threshold_gap = max(occupied_threshold - free_threshold, np.float32(1e-9))
    interpolated = np.floor((probability - free_threshold) / threshold_gap * FULL_OCCUPANCY + 0.5)
    return np.select(
        [probability <= free_threshold, probability >= occupied_threshold],
        [FREE_OCCUPANCY, FULL_OCCUPANCY],
        default=interpolated if metadata.mode == "scale" else UNKNOWN_OCCUPANCY,
    ).astype(np.int8)


@contextmanager
def _translate_image_errors(path: Path) -> Iterator[None]:
    """Convert Pillow's exceptions to `InputError`."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except Image.DecompressionBombError:
        raise InputError(
            f"{path}: the image has more than the limit of {MAX_PIXEL_COUNT:,} pixels."
        ) from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: this is not a PGM, PNG, BMP, GIF, JPEG or TIFF image.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{path}: the image is damaged: {error}.") from error
