"""Matplotlib figures of a comparison: learning curves and path-length distributions."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any, Final

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from clew.array_types import FloatArray
from clew.display.colors import get_color
from clew.experiments.results import RunGroup
from clew.experiments.schema import read_float_column
from clew.reporting.chart_data import MAX_TASK_BOUNDARIES, compute_return_statistics

STYLE: Final[Any] = {
    "text.parse_math": False,  # Users' names may contain `$`.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "font.size": 10,
    "pdf.fonttype": 42,  # Embed TrueType fonts instead of Type 3.
}
_DPI: Final = 130
# The bins of the path-length heat map.
_STEP_BIN_COUNT: Final = 50  # On a time axis in steps.
_MAX_TIME_BIN_COUNT: Final = 100
_MAX_LENGTH_BIN_COUNT: Final = 60
_MAX_LENGTH_QUANTILE: Final = 0.99  # Longer paths are off the axis.


@mpl.rc_context(STYLE)
def plot_learning_curves(groups: Sequence[RunGroup]) -> Figure:
    """Plot the mean training return of one world's `groups`, with one standard deviation over runs.

    Curves over episodes and curves over steps have separate panels.
    """
    curves = [group.compute_curve() for group in groups]
    time_units = sorted({curve.axis for curve in curves})
    figure = Figure((8, 3.8 * len(time_units)), layout="constrained")
    axes_by_unit = dict(zip(time_units, figure.subplots(len(time_units), squeeze=False)[:, 0], strict=True))
    lines = []
    for index, curve in enumerate(curves):
        axes = axes_by_unit[curve.axis]
        color = get_color(index)
        mean, std = compute_return_statistics(curve.returns)
        lines += axes.plot(curve.positions, mean, color=color, linewidth=1.2)
        axes.fill_between(curve.positions, mean - std, mean + std, color=color, alpha=0.15, linewidth=0)
        for task_boundary in curve.task_starts[:MAX_TASK_BOUNDARIES]:
            axes.axvline(task_boundary, color="grey", linestyle="--", linewidth=0.8)
    boundary_note = "; dashes mark a new task" if any(curve.task_starts for curve in curves) else ""
    for time_unit, axes in axes_by_unit.items():
        axes.set(
            title=groups[0].world,
            xlabel=f"{time_unit} of training{boundary_note}",
            ylabel="return: mean ± SD over runs",
        )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(lines, [group.learner for group in groups], loc="outside right upper", frameon=False)
    return figure


@mpl.rc_context(STYLE)
def plot_path_lengths(groups: Sequence[RunGroup]) -> Figure:
    """Plot, for each group over training, the failure rate above a heat map of successful path lengths."""
    figure = Figure((1 + 4.6 * len(groups), 4.6), layout="constrained")
    panels = figure.subplots(2, len(groups), sharex="col", squeeze=False, height_ratios=[1, 3])
    for group, (failure_axes, length_axes) in zip(groups, panels.T, strict=True):
        heat_map = _plot_group_path_lengths(group, failure_axes, length_axes)
    figure.colorbar(
        heat_map,  # All of the heat maps have the same color scale.
        ax=panels[1],
        label="share of episodes",
        format=PercentFormatter(1),
        ticks=[0, 0.05, 0.25, 0.5, 1],
    )
    return figure


@mpl.rc_context(STYLE)
def render_figure(figure: Figure, image_format: str) -> bytes:
    """Encode `figure` in a Matplotlib format, such as "png" or "pdf"."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A name in a script that the font lacks.
        figure.savefig(buffer, format=image_format, dpi=_DPI)
    return buffer.getvalue()


def _plot_group_path_lengths(group: RunGroup, failure_axes: Axes, length_axes: Axes) -> QuadMesh:
    # `periods` has a row for each logging period of a run. `histograms` has one for each length in a period.
    periods, histograms = group.join_lengths_with_periods()
    time_unit = "episode" if group.config["budget"] is None else "step"
    period_ends = read_float_column(periods, f"end_{time_unit}")
    time_edges = _compute_time_bin_edges(period_ends, time_unit)

    def sum_by_time_bin(column: str) -> FloatArray:
        # Subtracting 0.5 puts a period that ends on an edge in the bin before that edge.
        sums, _ = np.histogram(period_ends - 0.5, time_edges, weights=read_float_column(periods, column))
        return np.asarray(sums)

    episode_counts = sum_by_time_bin("episodes")
    episode_counts = np.where(episode_counts > 0, episode_counts, np.nan)
    failure_rates = 1 - sum_by_time_bin("goals") / episode_counts
    failure_axes.stairs(failure_rates, time_edges, baseline=None, color=get_color(1))
    failure_axes.set(title=f"{group.learner} in {group.world}", ylabel="fail", ylim=(-0.03, 1.03))
    failure_axes.yaxis.set_major_formatter(PercentFormatter(1))

    lengths = read_float_column(histograms, "length")
    length_counts = read_float_column(histograms, "episodes")
    length_times = read_float_column(histograms, f"end_{time_unit}") - 0.5
    length_edges = _compute_length_bin_edges(lengths, length_counts)
    bin_counts, _, _ = np.histogram2d(
        lengths, length_times, (length_edges, time_edges), weights=length_counts
    )
    task_note = ", last task" if group.config["tasks"] > 1 else ""
    length_axes.set(xlabel=f"{time_unit}s of training{task_note}", ylabel="steps to the goal")
    length_axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if not len(lengths):
        length_axes.text(
            0.5, 0.5, "no episode reached the goal", ha="center", transform=length_axes.transAxes
        )
        length_axes.set_yticks([])
    return length_axes.pcolormesh(
        time_edges,
        length_edges,
        bin_counts / episode_counts,
        cmap="Blues",
        norm=PowerNorm(0.4, 0, 1),
        rasterized=True,
    )


def _compute_time_bin_edges(period_ends: FloatArray, time_unit: str) -> FloatArray:
    if time_unit == "episode":
        edges = np.unique(np.append(0, period_ends))
    else:
        edges = np.linspace(0, period_ends.max(initial=1), _STEP_BIN_COUNT + 1)
    stride = math.ceil((len(edges) - 1) / _MAX_TIME_BIN_COUNT)
    return np.unique(np.append(edges[::stride], edges[-1]))


def _compute_length_bin_edges(lengths: FloatArray, counts: FloatArray) -> FloatArray:
    """Return bins of an integer width, with a margin of about two bins at each end."""
    min_length = 0.0
    max_length = 1.0
    if len(lengths):
        min_length = lengths.min()
        max_length = np.quantile(lengths, _MAX_LENGTH_QUANTILE, weights=counts, method="inverted_cdf")
    bin_width = math.ceil((max_length - min_length + 1) / _MAX_LENGTH_BIN_COUNT)
    return np.arange(min_length - 2.5 * bin_width, max_length + 3 * bin_width, bin_width, dtype=float)
