"""Standard output, and the formatting that the printed summaries share."""

from rich.console import Console, RenderableType
from rich.text import Text

from clew.reporting.terminal import build_plain_text

console = Console(markup=False, highlight=False, emoji=False)


def show_facts(facts: dict[str, object]) -> None:
    """Print each label with its value on one line. A value of None is skipped."""
    for label, value in facts.items():
        if value is not None:
            console.print(Text.assemble((f"{label:<20}", "bold"), build_plain_text(value)), soft_wrap=True)


def show_block(renderable: RenderableType) -> None:
    """Print `renderable`, and then a blank line."""
    console.print(renderable, "", sep="\n")


def show_task_heading(task_number: int, task_count: int) -> None:
    console.print(f"\nTask {task_number} of {task_count}" if task_count > 1 else "", style="bold underline")


def format_number(value: float | None) -> str | None:
    """Round to four decimals, without trailing zeros."""
    return None if value is None else f"{value:,.4f}".rstrip("0").rstrip(".")


def format_probability(value: float | None) -> str | None:
    """Return a percentage, or scientific notation if that would show a positive value as 0."""
    if value is None:
        return None
    return f"{value:.1e}" if 0 < value < 1e-4 else f"{value:.2%}"


def format_excluded_starts(cell_count: int) -> str | None:
    if not cell_count:
        return None
    noun = "cell" if cell_count == 1 else "cells"
    return f"{cell_count:,} free {noun}, with no way to the goal"
