"""Plot a controller's scores against one world option."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from clew.display.colors import get_color
from clew.reporting.figures import STYLE, render_figure
from clew.training.diagnostics import Assessment


@mpl.rc_context(STYLE)
def plot_sweep(option: str, values: Sequence[Any], scores: Sequence[Assessment], image_format: str) -> bytes:
    """Return an image with a panel for the success rate, if the world has a goal, and one for the value.

    Args:
        option: The name of the world option that was varied.
        values: Its values, in any order.
        scores: The controller's score for each of `values`.
        image_format: A Matplotlib format, such as "png".
    """
    metrics = ["value"] if scores[0].success is None else ["success", "value"]
    points = sorted(zip(values, scores, strict=True), key=lambda point: point[0])
    values, scores = zip(*points, strict=True)
    is_family = bool(scores[0].worst)
    label = "mean of the worlds" if is_family else "the controller"
    figure = Figure((4.2 * len(metrics), 3.4), layout="constrained")
    for axes, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        axes.plot(values, [getattr(score, metric) for score in scores], "o-", color=get_color(0), label=label)
        if is_family:
            worst_scores = [getattr(score.worst, metric) for score in scores]
            axes.plot(values, worst_scores, "o-", color=get_color(1), label="the worst world")
        if metric == "value":
            baselines = [score.baseline for score in scores]
            axes.plot(values, baselines, "--", color="grey", label="random actions")
            axes.legend(frameon=False)
        else:
            axes.set_ylim(-0.03, 1.03)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set(xlabel=option.replace("_", " "), title=metric)
    return render_figure(figure, image_format)
