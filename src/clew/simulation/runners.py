"""Run one slice of training: whole episodes, until the schedule pauses or `max_work` is done.

Work is the number of steps plus the number of episodes.
"""

from collections.abc import Callable

from clew.jit.compiler import jit_unrolled_kernel
from clew.simulation.episode import EpisodeSource
from clew.simulation.metrics import TrainingMetrics
from clew.simulation.proxies import MetricsProxy

type SliceRunner = Callable[[TrainingMetrics, int], None]
"""One of the functions below, bound to its `source`."""


@jit_unrolled_kernel
def run_compiled_slice(source: EpisodeSource, metrics: TrainingMetrics, max_work: int) -> None:
    """Run a slice in which both the agent and the environment are compiled."""
    work_limit = metrics.get_work_done() + max_work
    while not metrics.should_pause() and metrics.get_work_done() < work_limit:
        episode = source.play(
            metrics.get_progress(), metrics.get_next_step_limit(), metrics.schedule.discount
        )
        metrics.record(episode)


def run_python_slice(source: EpisodeSource, metrics: TrainingMetrics, max_work: int) -> None:
    """Run a slice in which the agent or the environment is written in Python."""
    proxy = MetricsProxy(metrics)
    discount = float(metrics.schedule.discount)
    work = 0
    while not proxy.should_pause and work < max_work:
        episode = source.play(proxy.progress, proxy.step_limit, discount)
        proxy.record(episode)
        work += episode.step_count + 1
