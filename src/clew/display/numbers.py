"""Number formats that the terminal and the pages share."""

import math
from typing import Final

_MIN_PERCENTAGE: Final = 1e-4  # A smaller probability is written in scientific notation.


def format_share(share: float) -> str:
    """Format a fraction as a short percentage, which is 0% or 100% only up to rounding error."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1 - 1e-9:
        return ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def format_ending_probability(probability: float) -> str:
    """Format a probability with at least two significant digits, for both it and its complement."""
    if probability < _MIN_PERCENTAGE:
        return f"{probability:.1e}"
    complement = 1 - probability
    if complement < 1e-12:
        return "100%"
    decimal_count = max(2, -1 - math.floor(math.log10(min(probability, complement))))
    return f"{probability:.{decimal_count}%}"


def format_quantity(value: float, digit_count: int = 5) -> str:
    """Format a return or a cost with `digit_count` significant digits."""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    return f"{value:,.0f}" if abs(value) >= 10**digit_count else f"{value + 0.0:,.{digit_count}g}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
