"""The part of a backend that is common to all dynamics in which an agent can act."""

import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Final

from clew.core.dynamics import Dynamics
from clew.core.objective import UNLIMITED
from clew.interrupts import defer_interrupts, merge_errors
from clew.registry import LEARNERS, get_learner_name
from clew.simulation.metrics import History, Schedule, TrainingMetrics
from clew.training.backends.base import Backend
from clew.training.request import TrainingOutput, TrainingRequest
lazy from clew.agents.base import BatchLearner, Learner
lazy from clew.training.loop import AgentSession, TrainingLoop

CHECKPOINT_SECONDS: Final = 10.0
# The interval is also at least this multiple of the time that the last checkpoint took.
CHECKPOINT_COST_FACTOR: Final = 100


class OnlineBackend[D: Dynamics](Backend[D]):
    is_steppable = True

    @abstractmethod
    def create_session(self, learner: Learner, request: TrainingRequest) -> AgentSession:
        """Build the learner's agent, and connect it to an environment."""

    @abstractmethod
    def get_abort_reward(self) -> float:
        """Return the reward of each step that an abandoned episode does not take."""

    def validate_learner(self, learner: Learner, request: TrainingRequest) -> None:
        self.create_session(learner, request)

    def train(self, learner: Learner, request: TrainingRequest) -> TrainingOutput:
        session = self.create_session(learner, request)
        metrics = self._create_metrics(learner, request, session.agent)
        loop = TrainingLoop(session, self.task, metrics)

        def build_output() -> TrainingOutput:
            table, spaces = session.extract_controller()
            return TrainingOutput(
                table=table,
                spaces=spaces,
                phases=loop.list_played_phases(),
                seconds=loop.seconds,
                is_stopped=True,
                error=loop.error,
                side_information=request.side_information,
                advice=learner.advice,
                get_extras=partial(learner.extras, session.agent, session.brief),
                agent=session.agent,
                step_count=int(metrics.counters.step_count),
                build_history=partial(self._build_history, metrics),
                build_raw_history=partial(metrics.to_history, 0.0),
                visited=session.visited,
            )

        # A user's agent may not expect a call of `controller` during training.
        save = request.checkpoint_callback
        if save and not self.task.has_model and get_learner_name(learner) in LEARNERS:
            request = _add_checkpoints(request, lambda: save(build_output()))
        stopped = loop.run(request)
        try:
            with defer_interrupts() as deferred_signals:
                output = build_output()
        except Exception as error:
            if loop.error is None:
                raise
            raise merge_errors(loop.error, error) from None
        return replace(output, is_stopped=stopped or bool(deferred_signals))

    def _create_metrics(self, learner: Learner, request: TrainingRequest, agent: object) -> TrainingMetrics:
        """If the request limits neither episodes nor steps, the learner's own default applies."""
        max_episodes = request.max_episodes or UNLIMITED
        max_total_steps = UNLIMITED if request.max_total_steps is None else request.max_total_steps
        if not request.has_experience_limit:
            if isinstance(agent, BatchLearner):
                max_total_steps = agent.default_budget
            else:
                max_episodes = learner.schedule()
        objective = self.task.objective
        schedule = Schedule.create(
            max_episodes=max_episodes,
            max_total_steps=max_total_steps,
            step_limit=learner.get_step_limit(objective.max_steps),
            abort_horizon=objective.horizon if objective.discount < 1 else objective.max_steps,
            discount=objective.discount,
        )
        return TrainingMetrics.create(schedule, learner.get_period_ends(max_episodes), request.period_count)

    def _build_history(self, metrics: TrainingMetrics) -> History:
        # Finding the abort reward may take extra episodes, so it is skipped if nothing is charged.
        return metrics.to_history(self.get_abort_reward() if metrics.has_aborted_steps else 0.0)


def _add_checkpoints(request: TrainingRequest, save_checkpoint: Callable[[], None]) -> TrainingRequest:
    """Return `request` with a progress callback that also calls `save_checkpoint` periodically."""
    due_time = time.monotonic() + CHECKPOINT_SECONDS

    def report_progress(fraction: float, step_count: int) -> bool:
        nonlocal due_time
        if (start_time := time.monotonic()) >= due_time:
            save_checkpoint()
            end_time = time.monotonic()
            due_time = end_time + max(CHECKPOINT_SECONDS, CHECKPOINT_COST_FACTOR * (end_time - start_time))
        return request.progress_callback(fraction, step_count)

    return replace(request, progress_callback=report_progress)
