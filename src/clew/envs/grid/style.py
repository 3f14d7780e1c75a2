"""The scale, colors and font that all grid pictures share."""

from typing import Final

from PIL import ImageColor, ImageFont

type Color = str | tuple[int, ...]  # A CSS color, or RGB.

# Pillow does not antialias shapes, so pictures are drawn this many times larger and then downsampled.
# Lengths are in these supersampled pixels unless stated otherwise.
SUPERSAMPLING: Final = 2
MARGIN: Final = 44 * SUPERSAMPLING

WALL_COLOR: Final = "#3b4252"
DOOR_COLOR: Final = "#c0392b"


def blend_with_white(color: str, opacity: float) -> tuple[int, ...]:
    """Return the RGB value of `color` drawn over white, with `opacity` from 0 to 1."""
    return tuple(round(255 - (255 - channel) * opacity) for channel in ImageColor.getrgb(color))


def load_font(size: float) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
