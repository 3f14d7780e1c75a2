"""The training loop, which runs in short slices so that it can report progress and be stopped.

Results do not depend on where the slices end.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, Protocol

from clew.agents.base import BatchLearner, Brief
from clew.array_types import BoolArray
from clew.core.objective import UNLIMITED
from clew.core.rule_table import RuleTable
from clew.core.spaces import Spaces
from clew.envs.world import Task
from clew.jit.timer import Timer, start_timer
from clew.simulation.metrics import TrainingMetrics
from clew.simulation.runners import SliceRunner
from clew.training.request import PlayedPhase, TrainingRequest
from clew.training.rollout_scheduler import RolloutScheduler

logger = logging.getLogger(__name__)

_MIN_MEASURED_SECONDS: Final = 1e-6
# An error in the first episode and within this time indicates bad input, and leaves no controller.
_MIN_RECOVERED_SECONDS: Final = 1.0


@dataclass(frozen=True)
class SliceConfig:
    """The size of slices, in work (steps plus episodes). Larger slices cost less, but delay Ctrl-C."""

    initial_work: int = 1000
    target_seconds: float = 0.05
    # Limits the effect of one slice that was unusually fast.
    max_growth_factor: float = 50

    def compute_next_work(self, work_done: int, seconds: float) -> int:
        """Return the size of the next slice, given that the last did `work_done` in `seconds`."""
        factor = min(self.target_seconds / max(seconds, _MIN_MEASURED_SECONDS), self.max_growth_factor)
        return math.ceil(work_done * factor) or self.initial_work


_CONFIG: Final = SliceConfig()


class AgentSession(Protocol):
    """A learner's agent, connected to the environment in which it trains."""

    agent: Any  # An `Agent` or a `BatchLearner`.
    brief: Brief
    visited: BoolArray | None

    def create_runner(self, actor: Any, task: Task) -> SliceRunner:
        """Return a runner for `actor` in one phase of the task.

        `actor` is `agent` itself, or an actor that a `BatchLearner` has requested a rollout for.
        """

    def extract_controller(self) -> tuple[RuleTable, Spaces]:
        """Return the agent's validated controller, and its spaces with all discovered observations."""


class TrainingLoop:
    def __init__(self, session: AgentSession, task: Task, metrics: TrainingMetrics) -> None:
        self.seconds = 0.0  # Without compilation and callbacks.
        self.error: BaseException | None = None  # The exception that ended training, other than Ctrl-C.
        self._session = session
        self._phases = task.phases
        self._metrics = metrics

    def run(self, request: TrainingRequest) -> bool:
        """Train until a limit is reached. Return whether the callback, Ctrl-C or `error` ended it early."""
        metrics = self._metrics
        max_seconds = request.max_seconds or math.inf
        with start_timer() as timer:
            scheduler = None
            if isinstance(self._session.agent, BatchLearner):
                scheduler = RolloutScheduler(
                    self._session.agent,
                    metrics,
                    get_seconds_left=lambda: max_seconds - timer.seconds,
                    stops_on_convergence=not request.has_experience_limit,
                )
            try:
                for step_count in self._run_slices(timer, scheduler):
                    with timer.pause():
                        fraction = max(metrics.get_progress(), timer.seconds / max_seconds)
                        if not request.progress_callback(fraction, step_count):
                            return True
                    if timer.seconds >= max_seconds:
                        break
            except KeyboardInterrupt:
                return True
            except (Exception, SystemExit) as error:
                if not metrics.counters.step_count and timer.seconds < _MIN_RECOVERED_SECONDS:
                    raise
                self.error = error
                return True
            finally:
                self.seconds = timer.seconds
        return False

    def list_played_phases(self) -> list[PlayedPhase]:
        """Return the phases that training reached. The first always counts as reached."""
        episode_count = int(self._metrics.counters.episode_count)
        reached = [(first, task) for first, task in self._phases if first < max(episode_count, 1)]
        ends = [first for first, _ in reached[1:]] + [episode_count]
        return [PlayedPhase(task, end - first) for (first, task), end in zip(reached, ends, strict=True)]

    def _run_slices(self, timer: Timer, scheduler: RolloutScheduler | None) -> Iterator[int]:
        """Run every phase of the task, and yield the step count after each slice."""
        metrics = self._metrics
        max_work = _CONFIG.initial_work
        ends = [first for first, _ in self._phases[1:]] + [UNLIMITED]
        for (first_episode, task), end_episode in zip(self._phases, ends, strict=True):
            logger.debug("Starting the phase that begins at episode %d", first_episode)
            metrics.schedule.pause_episode = end_episode
            with timer.pause():
                run_slice = self._prepare_runner(task, scheduler)
            while not metrics.should_pause():
                start_seconds = timer.seconds
                start_work = int(metrics.get_work_done())
                run_slice(metrics, max_work)
                work_done = min(int(metrics.get_work_done()) - start_work, max_work)
                max_work = _CONFIG.compute_next_work(work_done, timer.seconds - start_seconds)
                yield int(metrics.counters.step_count)

    def _prepare_runner(self, task: Task, scheduler: RolloutScheduler | None) -> SliceRunner:
        if scheduler:
            scheduler.begin_phase(partial(self._session.create_runner, task=task))
            return scheduler.run_slice
        run_slice = self._session.create_runner(self._session.agent, task)
        run_slice(self._metrics, 0)  # An empty slice loads the kernels.
        return run_slice
