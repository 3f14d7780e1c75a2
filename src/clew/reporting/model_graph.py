"""Draw a learned model as a graph, with a circle for each hidden state, colored by its modal observation.

One data unit is one point, so labels are measured and placed before anything is drawn. The picture grows
until each label has room.
"""

import textwrap
import warnings
from functools import cache
from typing import Final, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.textpath import text_to_path

from clew.array_types import FloatArray, IntArray
from clew.core.pomdp import POMDP
from clew.display.colors import get_color
from clew.envs.world import World
from clew.reporting.figures import STYLE, render_figure
from clew.reporting.graph_layout import compute_stress_layout
from clew.reporting.label_layout import (
    LabelPlacer,
    list_curve_centers,
    list_surrounding_centers,
    route_edge,
    separate_points,
)
from clew.reporting.model_labels import (
    MAX_STATE_COUNT,
    TransitionLabels,
    find_modal_observations,
    label_transitions,
    select_subgraph,
)

_MAX_LABELED_STATE_COUNT: Final = 40  # With more states, the edges have no labels.
_MAX_OBSERVATION_LENGTH: Final = 7  # The characters that fit in a circle. A longer name gets a number.
_MAX_LEGEND_NAME_LENGTH: Final = 150
_MIN_VERTEX_DISTANCE: Final = 0.7  # In edge lengths.
# Lengths in points.
_POINTS_PER_INCH: Final = 72
_LABELED_EDGE_LENGTHS: Final = (130, 170, 220, 290, 380)  # The first that fits every label is used.
_UNLABELED_EDGE_LENGTH: Final = 65
_MIN_WIDTH: Final = 500
_MAX_EXTENT: Final = 2000
_STATE_RADIUS: Final = 17
_PAGE_MARGIN: Final = 14
_TITLE_HEIGHT: Final = 26
_FONT_SIZE: Final = 7
_LINE_HEIGHT: Final = 9
_CHARACTER_WIDTH: Final = 4.6  # For wrapping the caption.
_NOTE_COLOR: Final = "#555"
_LABEL_BOX: Final = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
_CAPTION: Final = (
    "In a circle is what the state shows, with … if it also shows others. Bold ones are starts. "
    "Rare and idle steps are left out."
)


class _Layout(NamedTuple):
    positions: FloatArray
    curvatures: dict[tuple[int, int], float]  # By edge.
    labels: list[tuple[FloatArray, str]]  # Each with its center.
    unplaced_labels: list[str]  # Each names its states.
    bounds: tuple[FloatArray, FloatArray]  # The lower left and upper right corners.


@mpl.rc_context(STYLE)
def draw_model_graph(world: World, image_format: str) -> bytes:
    """Draw the learned model in the last task of `world`, in a Matplotlib format such as "png"."""
    return render_figure(plot_model_graph(world), image_format)


def plot_model_graph(world: World) -> Figure:
    model = world.tasks[-1].model
    states, adjacency = select_subgraph(model)
    unit_positions = separate_points(compute_stress_layout(adjacency), _MIN_VERTEX_DISTANCE)
    labels = label_transitions(world, states)
    max_edge_length = _MAX_EXTENT / max(np.ptp(unit_positions, axis=0).max(), 1)
    has_edge_labels = len(states) <= _MAX_LABELED_STATE_COUNT
    for edge_length in _LABELED_EDGE_LENGTHS if has_edge_labels else [_UNLABELED_EDGE_LENGTH]:
        layout = _lay_out(unit_positions * min(edge_length, max_edge_length), states, labels, has_edge_labels)
        if not layout.unplaced_labels or edge_length >= max_edge_length:
            break

    (left, bottom), (right, top) = layout.bounds
    padding = max(_MIN_WIDTH - (right - left), 0) / 2 + _PAGE_MARGIN
    left -= padding
    right += padding
    observation_texts, color_indexes, legend = _name_observations(model, states)
    line_length = int((right - left - 2 * _PAGE_MARGIN) / _CHARACTER_WIDTH)
    paragraphs = [_CAPTION, "; ".join(layout.unplaced_labels), *legend]
    caption_lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, line_length)]
    caption_top = bottom - _PAGE_MARGIN
    bottom = caption_top - _LINE_HEIGHT * len(caption_lines) - _PAGE_MARGIN
    top += _TITLE_HEIGHT + _PAGE_MARGIN

    figure = Figure(((right - left) / _POINTS_PER_INCH, (top - bottom) / _POINTS_PER_INCH))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()
    _draw_edges(axes, layout)
    is_start = np.isin(states, model.initial.state)
    for (x, y), text, color_index, is_initial in zip(
        layout.positions, observation_texts, color_indexes, is_start, strict=True
    ):
        color = f"{get_color(color_index)}60"  # The suffix is the alpha channel.
        axes.add_patch(
            Circle(
                (x, y),
                _STATE_RADIUS,
                facecolor=color,
                edgecolor="black",
                linewidth=2.2 if is_initial else 0.4,
            )
        )
        axes.text(x, y, text, ha="center", va="center", fontsize=_FONT_SIZE)
    for (x, y), text in layout.labels:
        axes.text(x, y, text, ha="center", va="center", fontsize=_FONT_SIZE, bbox=_LABEL_BOX)

    title = f"{world.name}: {len(states)} hidden states"
    if len(states) == MAX_STATE_COUNT:
        title += f" of {model.states - 1}, those nearest a start"  # The total excludes UNKNOWN.
    axes.text(left + _PAGE_MARGIN, top - _PAGE_MARGIN, title, va="top", fontsize=12)
    axes.text(
        left + _PAGE_MARGIN,
        caption_top,
        "\n".join(caption_lines),
        va="top",
        fontsize=_FONT_SIZE,
        color=_NOTE_COLOR,
    )
    return figure


def _lay_out(
    positions: FloatArray, states: IntArray, labels: TransitionLabels, has_edge_labels: bool
) -> _Layout:
    routes = {edge: route_edge(positions, *edge, 1.6 * _STATE_RADIUS) for edge in labels.by_edge}
    curves = [curve for _, curve in routes.values()]
    placer = LabelPlacer(positions, _STATE_RADIUS, curves)
    placed = []
    unplaced = []
    for vertex, state in enumerate(states):
        text = "\n".join([f"s{state}", *labels.by_vertex[vertex]])
        size = _measure_text(text)
        center = placer.reserve_center(list_surrounding_centers(positions[vertex], _STATE_RADIUS, size), size)
        if center is not None:
            placed.append((center, text))
        elif labels.by_vertex[vertex]:
            unplaced.append(f"s{state}: {', '.join(labels.by_vertex[vertex])}")
    for (source, target), lines in labels.by_edge.items() if has_edge_labels else ():
        text = "\n".join(lines)
        center = placer.reserve_center(list_curve_centers(routes[source, target][1]), _measure_text(text))
        if center is None:
            unplaced.append(f"s{states[source]} to s{states[target]}: {', '.join(lines)}")
        else:
            placed.append((center, text))
    centers, sizes = np.hsplit(placer.boxes, 2)
    points = np.vstack([centers - sizes / 2, centers + sizes / 2, *curves])
    curvatures = {edge: curvature for edge, (curvature, _) in routes.items()}
    return _Layout(positions, curvatures, placed, unplaced, (points.min(axis=0), points.max(axis=0)))


def _measure_text(text: str) -> FloatArray:
    lines = text.split("\n")
    return np.array([max(map(_measure_width, lines)) + 2, _LINE_HEIGHT * len(lines)])


@cache
def _measure_width(line: str) -> float:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A name in a script that the font lacks.
        width, _, _ = text_to_path.get_text_width_height_descent(line, FontProperties(size=_FONT_SIZE), False)
    return float(width)


def _name_observations(model: POMDP, states: IntArray) -> tuple[list[str], IntArray, list[str]]:
    """Return the text and the color index of each state's circle, and a legend of the numbered names."""
    modal_observations, has_others = find_modal_observations(model, states)
    observations, color_indexes = np.unique(modal_observations, return_inverse=True)
    names = [model.spaces.observations[observation] for observation in observations]
    legend: list[str] = []
    for index, name in enumerate(names):
        if len(name) > _MAX_OBSERVATION_LENGTH:
            names[index] = f"#{len(legend) + 1}"
            suffix = "…" if len(name) > _MAX_LEGEND_NAME_LENGTH else ""
            legend.append(f"{names[index]} is {name[:_MAX_LEGEND_NAME_LENGTH]}{suffix}")
    texts = [names[index] + "…" * is_noisy for index, is_noisy in zip(color_indexes, has_others, strict=True)]
    return texts, color_indexes, legend


def _draw_edges(axes: Axes, layout: _Layout) -> None:
    for (source, target), curvature in layout.curvatures.items():
        arrow = FancyArrowPatch(
            tuple(layout.positions[source]),
            tuple(layout.positions[target]),
            connectionstyle=f"arc3,rad={curvature}",
            shrinkA=_STATE_RADIUS,
            shrinkB=_STATE_RADIUS,
            arrowstyle="-|>",
            mutation_scale=8,
            color="#888",
            linewidth=0.7,
        )
        axes.add_artist(arrow)
