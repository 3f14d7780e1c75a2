"""Execute the rollouts that a `BatchLearner` requests between its computations."""

from collections.abc import Callable
from typing import Any

from clew.agents.base import BatchLearner
from clew.simulation.metrics import TrainingMetrics
from clew.simulation.runners import SliceRunner


class RolloutScheduler:
    """Runs each `RolloutRequest` in slices. It is also the `RemainingBudget` that the learner reads.

    Args:
        stops_on_convergence: Whether to end training once the learner has converged. The learner can also
            ask for this itself.
    """

    _create_runner: Callable[[Any], SliceRunner]

    def __init__(
        self,
        learner: BatchLearner,
        metrics: TrainingMetrics,
        get_seconds_left: Callable[[], float],
        stops_on_convergence: bool,
    ) -> None:
        self._learner = learner
        self._metrics = metrics
        self._get_seconds_left = get_seconds_left
        self._requests = learner.generate_rollouts(self)
        self._stops_on_convergence = stops_on_convergence or learner.stops_on_convergence
        # The current rollout, which ends when either count is reached.
        self._actor: Any = None
        self._end_episode = 0
        self._end_step = 0
        self._runner: SliceRunner | None = None  # For `_actor`, in the current phase.

    def get_step_count(self) -> int:
        return int(self._metrics.counters.step_count)

    def get_remaining_steps(self) -> float:
        """Estimate the remaining steps. A limit on episodes is converted by their mean length."""
        counters = self._metrics.counters
        schedule = self._metrics.schedule
        mean_length: float = schedule.step_limit
        if counters.step_count and counters.episode_count:
            mean_length = counters.step_count / counters.episode_count
        episodes_left = schedule.max_episodes - counters.episode_count
        return float(min(schedule.max_total_steps - counters.step_count, float(mean_length) * episodes_left))

    def get_remaining_seconds(self) -> float:
        return self._get_seconds_left()

    def begin_phase(self, create_runner: Callable[[Any], SliceRunner]) -> None:
        """From here on, use `create_runner` to connect each actor to the environment."""
        self._create_runner = create_runner
        self._runner = None

    def run_slice(self, metrics: TrainingMetrics, max_work: int) -> None:
        """Continue the current rollout or, if it is complete, let the learner request another."""
        counters = metrics.counters
        schedule = metrics.schedule
        is_complete = counters.episode_count >= self._end_episode or counters.step_count >= self._end_step
        if is_complete and not self._start_next_rollout():
            return
        if self._runner is None:
            self._runner = self._create_runner(self._actor)
        phase_end = schedule.pause_episode
        schedule.pause_episode = min(phase_end, self._end_episode)
        self._runner(metrics, min(max_work, int(self._end_step - counters.step_count)))
        schedule.pause_episode = phase_end

    def _start_next_rollout(self) -> bool:
        """Resume the learner until its next request. Return whether there are episodes to play."""
        counters = self._metrics.counters
        request = next(self._requests)
        if self._learner.converged and self._stops_on_convergence:
            self._metrics.schedule.max_episodes = counters.episode_count
            return False
        if request.agent is None:
            return False
        if request.agent is not self._actor:
            self._actor = request.agent
            self._runner = None
        self._end_episode = counters.episode_count + request.episode_count
        self._end_step = counters.step_count + request.step_count
        return True
