"""`clew report`: build a page, figures, and tables as CSV and LaTeX, from a results directory."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, NamedTuple

from matplotlib.figure import Figure

from clew.display.page import render_template
from clew.errors import InputError
from clew.experiments.papers.claims import Claim
from clew.experiments.results import RunGroup, group_runs
from clew.experiments.schema import filter_seeds
from clew.experiments.store import ResultStore
from clew.files import PathLike, make_slug, replace_files, validate_writable
from clew.io.load import BUNDLED_MAZES
from clew.reporting import tables
from clew.reporting.chart_data import build_curve_data, build_parameter_data, choose_highlighted_group
from clew.reporting.figures import plot_learning_curves, plot_path_lengths, render_figure
from clew.reporting.overview import describe_results, describe_runs
from clew.reporting.run_replays import MAX_DISPLAYED_TASKS, MAX_REPLAYS, RANKS, build_replay_rows
from clew.reporting.tables import TableCell

logger = logging.getLogger(__name__)

_MAX_LENGTH_FIGURES: Final = 50  # For each world.
_CLAIM_COLUMN_SPEC: Final = "l" + "p{0.2\\linewidth}" * 4
_PAGE_NAME: Final = "report.html"

type _FileContents = dict[str, str | bytes]
"""The content of each file of the report, by its path in the results directory."""


@dataclass(frozen=True)
class Report:
    page: Path
    files: list[Path]
    html: str = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {"page": str(self.page), "files": [str(path) for path in self.files]}


# The template `report.html.jinja` reads the fields of the next three classes by name.


class _PageFigure(NamedTuple):
    caption: str
    png: bytes


class _PageTable(NamedTuple):
    caption: str
    header: Sequence[str]
    rows: list[list[TableCell]]
    note: str = ""


class _WorldSection(NamedTuple):
    title: str
    run: str  # A sentence on what was run.
    found: list[str]  # Sentences on the results.
    summary: _PageTable
    more: list[_PageTable]  # One table for each task, and the paired differences.
    cautions: list[str]
    charts: dict[str, Any]
    lengths: list[_PageFigure]  # The path lengths of each learner.


def report(folder: PathLike) -> Report:
    """Write `report.html`, which works offline, with figures as PNG and PDF, and tables as CSV and LaTeX.

    They are built from the runs stored in the directory `folder`, and replace any earlier report.
    """
    store = ResultStore(Path(folder))
    manifest = store.read_manifest()
    validate_writable(store.directory)
    with store.lock():
        contents = _build_files(store, manifest)
        paths = [store.directory / name for name in contents]
        replace_files(dict(zip(paths, contents.values(), strict=True)), store.list_figures())
    logger.info("Wrote %d files in %s", len(paths), store.directory)
    return Report(store.directory / _PAGE_NAME, paths, str(contents[_PAGE_NAME]))


def _build_files(store: ResultStore, manifest: dict[str, Any]) -> _FileContents:
    stored_tables = store.read_tables()
    reproduction = store.read_json("claims.json") or {"claims": [], "figures": {}}
    if "seeds" in reproduction:
        stored_tables = filter_seeds(stored_tables, range(*reproduction["seeds"]))
    claims = [Claim(*fields) for fields in reproduction["claims"]]
    groups = group_runs(manifest, stored_tables)
    if not groups:
        raise InputError(f"{store.directory} holds no finished run yet.")

    contents: _FileContents = {
        "summary.csv": tables.to_csv(tables.build_summary_records(groups)),
        "runs.csv": tables.to_csv(stored_tables.runs.drop_columns("controller").to_pylist()),
    }
    sections = [
        _build_section(world_number, world_groups, contents)
        for world_number, world_groups in enumerate(tables.group_by_world(groups).values(), 1)
    ]
    if claims:
        contents["claims.csv"] = tables.to_csv([claim._asdict() for claim in claims])
    latex = _format_latex(sections, claims)
    contents["tables.tex"] = latex
    paper_figures = [
        _add_figure(contents, make_slug(caption.lower()), caption, figure)
        for caption, figure in _plot_paper_figures(reproduction["figures"], groups)
    ]
    replays = store.read_json("replays.json") or []
    contents[_PAGE_NAME] = render_template(
        "report",
        name=manifest["name"],
        stand_ins=bool(claims) or any(group.world in BUNDLED_MAZES for group in groups),
        failures=store.read_json("failures.json") or [],
        missing=store.read_json("missing.json"),
        claims=claims,
        papers=paper_figures,
        sections=sections,
        column_descriptions=tables.COLUMN_DESCRIPTIONS,
        absences=tables.PLACEHOLDER_DESCRIPTIONS,
        replays=replays,
        replay_ranks=RANKS,
        replay_rows=build_replay_rows(replays),
        most_replays=MAX_REPLAYS,
        latex=latex,
        configuration=json.dumps(manifest, indent=1, ensure_ascii=False),
    )
    return contents


def _build_section(world_number: int, groups: list[RunGroup], contents: _FileContents) -> _WorldSection:
    """Return the section on the `groups` of one world, and add its figures to `contents`."""
    world = groups[0].world
    logger.info("Building the section on %s", world)
    task_count = groups[0].config["tasks"]
    warnings = tables.collect_warnings(groups)
    if task_count > MAX_DISPLAYED_TASKS:
        warnings.append(f"The last {MAX_DISPLAYED_TASKS} tasks are shown. runs.csv has them all.")

    prefix = make_slug(f"{world_number}-{world}")
    trained = {number: group for number, group in enumerate(groups, 1) if group.tables.curves.num_rows}
    if trained:
        _add_figure(contents, f"{prefix}-curves", "", plot_learning_curves(list(trained.values())))
    with_goal = [
        (number, group) for number, group in trained.items() if group.summary.success.point is not None
    ]
    length_figures = [
        _add_figure(contents, f"{prefix}-lengths-{number}", group.learner, plot_path_lengths([group]))
        for number, group in with_goal[:_MAX_LENGTH_FIGURES]
    ]
    if len(with_goal) > _MAX_LENGTH_FIGURES:
        warnings.append(f"Path lengths are drawn for the first {_MAX_LENGTH_FIGURES} learners.")

    curves = build_curve_data(groups)
    caption = "Scores"
    if task_count > 1:
        caption = f"Scores in the last of {task_count:,} tasks, and regret over all of them"
    summary_rows = tables.mark_best_cells([tables.build_summary_row(group) for group in groups])
    return _WorldSection(
        title=world,
        run=describe_runs(groups),
        found=list(describe_results(groups)),
        summary=_PageTable(caption, tables.SUMMARY_HEADER, summary_rows),
        more=list(_build_detail_tables(groups, task_count)),
        cautions=warnings,
        charts={
            "curves": curves,
            "parameters": list(build_parameter_data(groups)),
            "highlightedGroup": choose_highlighted_group(groups, curves),
        },
        lengths=length_figures,
    )


def _build_detail_tables(groups: list[RunGroup], task_count: int) -> Iterator[_PageTable]:
    if task_count > 1:
        for task_index in range(task_count)[-MAX_DISPLAYED_TASKS:]:
            rows = [tables.build_summary_row(group, group.summarize_task(task_index)) for group in groups]
            yield _PageTable(
                f"Task {task_index + 1} alone", tables.SUMMARY_HEADER, tables.mark_best_cells(rows)
            )
    if len(groups) > 1:
        caption = "Paired differences: the first learner less the second"
        yield _PageTable(
            caption, tables.DIFFERENCE_HEADER, tables.build_difference_rows(groups), tables.DIFFERENCE_NOTE
        )


def _format_latex(sections: list[_WorldSection], claims: list[Claim]) -> str:
    latex_tables = []
    if claims:
        rows = [[TableCell(text) for text in claim] for claim in claims]
        latex_tables.append(tables.to_latex("The paper's claims", Claim._fields, rows, _CLAIM_COLUMN_SPEC))
    for section in sections:
        for table in (section.summary, *section.more):
            latex_tables.append(
                tables.to_latex(f"{section.title}: {table.caption}", table.header, table.rows)
            )
    return "% These need \\usepackage{booktabs}.\n\n" + "\n".join(latex_tables)


def _plot_paper_figures(specs: dict[str, Any], groups: list[RunGroup]) -> Iterator[tuple[str, Figure]]:
    """`specs` maps each caption to the kind of its figure, and the (world, learner) pairs that it shows."""
    groups_by_key = {(group.world, group.learner): group for group in groups}
    for caption, (kind, keys) in specs.items():
        plot = plot_learning_curves if kind == "curves" else plot_path_lengths
        yield caption, plot([groups_by_key[world, learner] for world, learner in keys])


def _add_figure(contents: _FileContents, name: str, caption: str, figure: Figure) -> _PageFigure:
    """Add `figure` to `contents` as PNG and PDF, and return it for the page."""
    png = render_figure(figure, "png")
    contents[f"figures/{name}.png"] = png
    contents[f"figures/{name}.pdf"] = render_figure(figure, "pdf")
    return _PageFigure(caption, png)
