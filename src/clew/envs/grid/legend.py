"""The title and the legend around a grid picture."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Final, NamedTuple

from PIL import Image, ImageDraw

from clew.display.colors import TEXT_COLOR
from clew.envs.grid.style import MARGIN, SUPERSAMPLING, Color, load_font

_LINE_HEIGHT: Final = 24 * SUPERSAMPLING
_SYMBOL_RADIUS: Final = _LINE_HEIGHT // 4
_MIN_WIDTH: Final = 420 * SUPERSAMPLING


class Symbol(Enum):
    LINE = auto()
    RING = auto()
    DOT = auto()
    WEDGE = auto()
    FILL = auto()


class LegendEntry(NamedTuple):
    label: str
    color: Color
    symbol: Symbol


def add_title_and_legend(image: Image.Image, title: str, legend: Sequence[LegendEntry]) -> Image.Image:
    """Return a larger image with `title` above `image`, and `legend` wrapped into lines below it."""
    label_font = load_font(14 * SUPERSAMPLING)
    title_font = load_font(16 * SUPERSAMPLING)
    width = max(image.width, round(title_font.getlength(title)) + 2 * MARGIN, _MIN_WIDTH)

    positions = []
    x = MARGIN
    y = image.height + _LINE_HEIGHT // 2
    for entry in legend:
        entry_width = round(label_font.getlength(entry.label)) + 2 * _LINE_HEIGHT
        if x + entry_width > width:
            x = MARGIN
            y += _LINE_HEIGHT
        positions.append((x, y))
        x += entry_width

    result = Image.new("RGB", (width, y + _LINE_HEIGHT), "white")
    result.paste(image, (0, _LINE_HEIGHT))
    draw = ImageDraw.Draw(result)
    draw.text((MARGIN, _LINE_HEIGHT), title, TEXT_COLOR, title_font, anchor="ls")
    for (x, y), entry in zip(positions, legend, strict=True):
        _draw_symbol(draw, x, y, entry)
        draw.text((x + _LINE_HEIGHT + _SYMBOL_RADIUS, y), entry.label, TEXT_COLOR, label_font, anchor="lm")
    return result


def _draw_symbol(draw: ImageDraw.ImageDraw, x: int, y: int, entry: LegendEntry) -> None:
    """(x, y) is the middle of the entry's left edge."""
    radius = _SYMBOL_RADIUS
    box = (x + radius, y - radius, x + 3 * radius, y + radius)
    left, top, right, bottom = box
    match entry.symbol:
        case Symbol.RING | Symbol.DOT:
            fill = "white" if entry.symbol is Symbol.RING else entry.color
            draw.ellipse(box, fill, outline=entry.color, width=2 * SUPERSAMPLING)
        case Symbol.WEDGE:
            draw.polygon((left, top, left, bottom, right, y), entry.color)
        case Symbol.FILL | Symbol.LINE:
            half_height = radius if entry.symbol is Symbol.FILL else radius // 3
            draw.rectangle((x, y - half_height, x + 3.5 * radius, y + half_height), entry.color)
