import io
import itertools
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.patches import Circle
from PIL import Image, ImageColor
from support import load_maze

import clew
from clew.display.colors import get_color
from clew.reporting.model_graph import plot_model_graph
from clew.reporting.route_pictures import draw_route


def test_route_is_colored_by_next_node():
    world = load_maze("S....G")
    controller = clew.Controller([{"*": ("east", 1)}, {"*": ("east", 2)}, {"*": ("east", 2)}, {}])
    score = clew.evaluate(controller, world)
    png = draw_route(world, world.tasks[0], controller.to_table(world.spaces), score, "title")
    count_by_color = {color: count for count, color in Image.open(io.BytesIO(png)).getcolors(2**16)}
    pixel_counts = [count_by_color.get(ImageColor.getrgb(get_color(node)), 0) for node in range(4)]
    assert pixel_counts[2] > pixel_counts[1] > pixel_counts[0] == pixel_counts[3] == 0


class RandomGraph:
    """State 0 stands for a learned model's unknown state, which is never drawn."""

    actions = ("north", "east", "south", "west")
    discount = 0.9
    max_steps = None

    def __init__(self, state_count):
        self.successors = (
            np.random.default_rng(0).integers(1, state_count + 1, (state_count + 1, 4, 2)).tolist()
        )

    def reset(self, rng):
        return rng.choice([0, 1]), "0"

    def step(self, state, action, rng):
        next_state = rng.choice(self.successors[state][self.actions.index(action)], [0.7, 0.3])
        return next_state, f"long observation {next_state % 3}", float(next_state == 2), False


@pytest.mark.parametrize("state_count", [2, 9, 25])
def test_model_graph_labels_cover_no_state_and_no_other_label(state_count):
    figure = plot_model_graph(replace(clew.load_world(RandomGraph(state_count)), name="model"))
    FigureCanvasAgg(figure).draw()
    [axes] = figure.axes
    labels = [text for text in axes.texts if text.get_bbox_patch()]
    circles = [patch for patch in axes.patches if isinstance(patch, Circle)]
    arrow_count = len(axes.patches) - len(circles)
    assert len(labels) == len(circles) + arrow_count > state_count
    assert "is long observation 1" in axes.texts[-1].get_text()
    boxes = [artist.get_window_extent() for artist in labels + circles]
    assert not any(left.overlaps(right) for left, right in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
