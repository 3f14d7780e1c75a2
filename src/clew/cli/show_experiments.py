"""The output of `clew compare` and `clew reproduce`."""

from collections.abc import Sequence
from typing import Final

from rich.table import Table
from rich.text import Text

from clew.cli.console import console, show_facts
from clew.experiments.papers.claims import FAILS, HOLDS
from clew.experiments.results import RunGroup
from clew.registry import LEARNERS
from clew.reporting.tables import (
    DIFFERENCE_HEADER,
    DIFFERENCE_NOTE,
    SUMMARY_HEADER,
    SUMMARY_NOTE,
    TableCell,
    build_difference_rows,
    build_summary_row,
    collect_warnings,
    group_by_world,
    mark_best_cells,
)
from clew.reporting.terminal import build_plain_table, build_plain_text
lazy from clew.api.compare import Comparison
lazy from clew.api.reproduce import Reproduction

_MAX_LISTED_FAILURES: Final = 5
_MIN_WIDE_COLUMNS: Final = 160  # In a narrower terminal, each interval has its own line.
_VERDICT_STYLES: Final = {HOLDS: "green", FAILS: "red"}


def show_comparison(comparison: Comparison) -> None:
    for world, groups in group_by_world(comparison.outcomes).items():
        _show_world_results(world, groups)
    note = SUMMARY_NOTE if comparison.outcomes else "Every run failed. `clew solve` shows the whole error."
    console.print("", note, sep="\n", style="dim")
    for failure in comparison.failures[:_MAX_LISTED_FAILURES]:
        message = f"Failed: {failure.learner} in {failure.world}, seed {failure.seed}: {failure.error}"
        console.print(build_plain_text(message), style="red")
    show_facts({"failed runs": len(comparison.failures) or None, "results": comparison.folder})


def show_reproduction(reproduction: Reproduction) -> None:
    rows = [
        [*claim[:-1], Text(claim.verdict, _VERDICT_STYLES.get(claim.verdict, "dim"))]
        for claim in reproduction.claims
    ]
    table = build_plain_table(["source", "claim", "published", "ours", "verdict"], rows, max_rows=len(rows))
    table.leading = 1
    console.print(table)
    console.print(
        "The papers' figures are lost, so the mazes are stand-ins, built to match their text.", style="dim"
    )
    show_facts({"results": reproduction.comparison.folder, "report": reproduction.report.page})


def _show_world_results(world: str, groups: list[RunGroup]) -> None:
    task_count = groups[0].config["tasks"]
    title = f"{world}, task {task_count} of {task_count}" if task_count > 1 else world
    console.print("", build_plain_text(title), sep="\n", style="bold")
    console.print(_build_summary_table(groups))
    if len(groups) > 1:
        console.print("", "Paired differences", sep="\n", style="bold")
        console.print(_build_table(DIFFERENCE_HEADER, build_difference_rows(groups)))
        console.print(DIFFERENCE_NOTE, style="dim")
    console.print(*map(build_plain_text, collect_warnings(groups)), sep="\n")


def _build_summary_table(groups: list[RunGroup]) -> Table:
    """A narrow terminal has no room for the last column, `told`, so that goes under the learner's name."""
    rows = mark_best_cells([build_summary_row(group) for group in groups])
    if console.width >= _MIN_WIDE_COLUMNS:
        return _build_table(SUMMARY_HEADER, rows)
    table = _build_table(SUMMARY_HEADER[:-1], [])
    for learner, *cells, told in rows:
        name = Text.assemble(_format_cell(learner), "\n", build_plain_text(f"told {told.text}"))
        table.add_row(name, *map(_format_cell, cells))
    # Rich applies a minimum width after it has fitted the columns, and so would crop the last one.
    table.columns[0].width = table.columns[0].min_width
    return table


def _build_table(header: Sequence[str], rows: list[list[TableCell]]) -> Table:
    table = build_plain_table(header, [[_format_cell(cell) for cell in row] for row in rows], len(rows))
    table.columns[0].min_width = max(map(len, LEARNERS))
    table.collapse_padding = True
    return table


def _format_cell(cell: TableCell) -> Text:
    if cell.number is None:
        return build_plain_text(cell.text)
    text = cell.text if console.width >= _MIN_WIDE_COLUMNS else cell.text.replace(" [", "\n[")
    return Text(text, "bold" if cell.best else "")
