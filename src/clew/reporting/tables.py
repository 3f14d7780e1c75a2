"""Format a comparison as table rows, which the terminal, the HTML report, CSV and LaTeX share."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any, Final, NamedTuple

from clew.errors import format_list
from clew.experiments.differences import compute_differences
from clew.experiments.results import RunGroup, RunSummary
from clew.experiments.statistics import Estimate
from clew.files import escape_spreadsheet_formula


class MetricColumn(NamedTuple):
    title: str
    description: str
    metric: str  # A field of `RunSummary`.
    format_spec: str
    is_higher_better: bool


class TableCell(NamedTuple):
    text: str
    number: float | None = None  # The sort key of a numeric cell.
    best: bool = False  # Whether it is highlighted as the best in its column.


METRIC_COLUMNS: Final = (
    MetricColumn(
        title="success",
        description="The chance that the final controller reaches the goal in time.",
        metric="success",
        format_spec=".1%",
        is_higher_better=True,
    ),
    MetricColumn(
        title="value",
        description="The final controller's expected return.",
        metric="value",
        format_spec="z,.2f",
        is_higher_better=True,
    ),
    MetricColumn(
        title="gap to sighted optimum",
        description="How much more an agent earns that sees the whole state. "
        "If that is hidden, even the best controller has a gap.",
        metric="gap",
        format_spec="z,.2f",
        is_higher_better=False,
    ),
    MetricColumn(
        title="nodes",
        description="The final controller's size.",
        metric="nodes",
        format_spec=",.3g",
        is_higher_better=False,
    ),
    MetricColumn(
        title="regret",
        description="That optimum's expected return less the return obtained, summed over all of training. "
        "Lucky episodes can make it negative.",
        metric="regret",
        format_spec="z,.0f",
        is_higher_better=False,
    ),
    MetricColumn(
        title="steps to first goal",
        description="Of training: the median over runs.",
        metric="steps_to_first_goal",
        format_spec="z,.0f",
        is_higher_better=False,
    ),
)
_LEADING_TITLES: Final = ("learner", "runs")
SUMMARY_HEADER: Final = (*_LEADING_TITLES, *(column.title for column in METRIC_COLUMNS), "told")
COLUMN_DESCRIPTIONS: Final = {column.title: column.description for column in METRIC_COLUMNS} | {
    "told": "What the learner was given besides experience: the model, a map, rules, "
    "or the actions that are allowed on each observation."
}
DIFFERENCE_HEADER: Final = ("learner", "against", "pairs", "won–lost", "value", "success", "regret")
DIFFERENCE_NOTE: Final = (
    "Runs with the same seed are a pair, which the higher value wins. "
    "A difference is clear if its 95% interval excludes 0."
)
SUMMARY_NOTE: Final = (
    "Means over runs with 95% bootstrap intervals; steps to the first goal is a median. Success, value, "
    "gap and nodes are those of the final controller, in the last task. Regret is summed over all training. "
    "Told is what the learner was given besides experience."
)
# Explains each placeholder that `_choose_placeholder` can return.
PLACEHOLDER_DESCRIPTIONS: Final = {
    "no goal": "The world defines no success.",
    "no training": "The learner took no step.",
    "never": "Half the runs or more never arrived.",
    "unknown": "The world has no model, so its optimum is not known.",
    "infinite": "Some controller may never arrive, and has no finite value.",
}
_LATEX_ESCAPES: Final = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "[": "{[}",  # At the start of a row, `[` or `*` would be an argument of the preceding `\\`.
        "*": "{*}",
        "§": r"\S{}",
        "−": "$-$",
        "–": "--",
        "\n": " ",
    }
)


def group_by_world(groups: Iterable[RunGroup]) -> dict[str, list[RunGroup]]:
    """Return the run groups of each world, by its name, in their original order."""
    groups_by_world: dict[str, list[RunGroup]] = {}
    for group in groups:
        groups_by_world.setdefault(group.world, []).append(group)
    return groups_by_world


def build_summary_row(group: RunGroup, summary: RunSummary | None = None) -> list[TableCell]:
    """Return one learner's cells for `SUMMARY_HEADER`. A single task's `summary` replaces the group's."""
    summary = summary or group.summary
    cells = [TableCell(group.learner), TableCell(f"{summary.runs:,}", summary.runs)]
    for column in METRIC_COLUMNS:
        lacks_training = not summary.steps and column.metric in ("regret", "steps_to_first_goal")
        estimate: Estimate = Estimate(None) if lacks_training else getattr(summary, column.metric)
        placeholder = _choose_placeholder(column.metric, summary, lacks_training)
        cells.append(TableCell(estimate.format(column.format_spec, placeholder), estimate.point))
    return [*cells, TableCell(format_side_information(group))]


def format_side_information(group: RunGroup) -> str:
    """Return what the learner was told. A results directory of version 1 does not record it."""
    names = group.config.get("told")
    return "not recorded" if names is None else ", ".join(names) or "nothing"


def _choose_placeholder(metric: str, summary: RunSummary, lacks_training: bool) -> str:
    """Return the text to show if `metric` has no value."""
    if metric in ("success", "steps_to_first_goal") and summary.success.point is None:
        return "no goal"
    if lacks_training:
        return "no training"
    if metric == "steps_to_first_goal":
        return "never"
    return "infinite" if summary.value.point is None else "unknown"


def mark_best_cells(rows: list[list[TableCell]]) -> list[list[TableCell]]:
    """Mark the best cells of summary `rows` in place, and return the rows.

    Values that are equal at the displayed precision are tied. If all are tied, none is marked.
    """
    for column_index, column in enumerate(METRIC_COLUMNS, len(_LEADING_TITLES)):
        numbers = [number for row in rows if (number := row[column_index].number) is not None]
        if len({format(number, column.format_spec) for number in numbers}) <= 1:
            continue
        best_text = format(max(numbers) if column.is_higher_better else min(numbers), column.format_spec)
        for row in rows:
            cell = row[column_index]
            if cell.number is not None and format(cell.number, column.format_spec) == best_text:
                row[column_index] = cell._replace(best=True)
    return rows


def build_difference_rows(groups: Sequence[RunGroup]) -> list[list[TableCell]]:
    """Return the cells for `DIFFERENCE_HEADER`: the paired differences between one world's learners."""

    def build_cell(estimate: Estimate, format_spec: str) -> TableCell:
        return TableCell(estimate.format(format_spec, "–"), estimate.point)

    return [
        [
            TableCell(difference.learner),
            TableCell(difference.against),
            TableCell(f"{difference.runs:,}", difference.runs),
            TableCell(f"{difference.wins:,}–{difference.losses:,}", difference.wins - difference.losses),
            build_cell(difference.value, "+,.2f"),
            build_cell(difference.success, "+.1%"),
            build_cell(difference.regret, "+,.0f"),
        ]
        for difference in compute_differences(groups)
    ]


def has_negative_regret(group: RunGroup) -> bool:
    """Return whether the mean regret is negative at the displayed precision."""
    return round(group.summary.regret.point or 0) < 0


def collect_warnings(groups: Sequence[RunGroup]) -> list[str]:
    """Return the notes under one world's table: the baseline, any negative regret, and warnings."""
    notes = []
    baseline = groups[0].summary.baseline.point
    if baseline is not None:
        notes.append(f"Random actions earn {baseline:z.2f}.")
    if learners := [group.learner for group in groups if has_negative_regret(group)]:
        notes.append(
            f"{format_list(learners, separator='; ')}: the regret is negative, because training "
            "earned more than the optimum does on average, by luck or in longer episodes."
        )
    for group in groups:
        if warnings := group.warnings:
            notes.append(
                f"{group.learner}, in {len(warnings):,} of {group.summary.runs:,} runs: {warnings[0]}"
            )
    return notes


def build_summary_records(groups: Iterable[RunGroup]) -> list[dict[str, Any]]:
    """Return a flat record for each group, with keys such as `value_mean` and `value_low`."""
    records = []
    for group in groups:
        record: dict[str, Any] = {"world": group.world, "learner": group.learner}
        for name, value in group.summary.to_dict().items():
            if isinstance(value, dict):
                record |= {f"{name}_{statistic}": number for statistic, number in value.items()}
            else:
                record[name] = value
        records.append(record | {"told": format_side_information(group)})
    return records


def to_csv(records: Sequence[dict[str, Any]]) -> str:
    """Format records that have the same keys. Text that a spreadsheet would execute is escaped."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(records[0])
    for record in records:
        writer.writerow(map(escape_spreadsheet_formula, record.values()))
    return buffer.getvalue()


def to_latex(
    title: str, header: Sequence[str], rows: Sequence[Sequence[TableCell]], column_spec: str = ""
) -> str:
    """Return a `tabular` environment, which needs the booktabs package.

    Args:
        title: The text of a comment above the table.
        column_spec: The argument of `tabular`. By default, all columns but the first are right-aligned.
    """
    column_spec = column_spec or "l" + "r" * (len(header) - 1)
    lines = [
        f"% {' '.join(title.split())}",
        rf"\begin{{tabular}}{{{column_spec}}}",
        r"\toprule",
        _format_latex_row(map(TableCell, header)),
        r"\midrule",
        *map(_format_latex_row, rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_row(cells: Iterable[TableCell]) -> str:
    texts = []
    for cell in cells:
        text = cell.text.translate(_LATEX_ESCAPES)
        texts.append(rf"\textbf{{{text}}}" if cell.best else text)
    return " & ".join(texts) + r" \\"
