"""The colors that identify nodes and learners in the terminal, in pictures and in pages."""

from typing import Final

# The first six are from Okabe and Ito's palette, which is distinguishable with color blindness.
PALETTE: Final = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c6d31"),
    *("#17becf", "#a50f15", "#6b8e23", "#f768a1", "#393b79", "#bcbd22", "#7f7f7f", "#00441b"),
)
TEXT_COLOR: Final = "#22262e"


def get_color(index: int) -> str:
    """Return the color of a node or a learner. The palette repeats."""
    return PALETTE[index % len(PALETTE)]
