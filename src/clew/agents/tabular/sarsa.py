"""Sarsa(λ) with replacing traces (Singh and Sutton, 1996).

The state is the observation and, optionally, a window of recent steps. Each step's TD error
δ = r + γ Q(s', a') − Q(s, a) updates every pair in proportion to its eligibility trace. Traces decay by γλ
for each step, and are stored in a list from which negligible ones are removed.
"""

from typing import Annotated, Any, Final, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from clew.agents.action_values import QRow
from clew.agents.base import Brief
from clew.agents.tabular.history_window import HistoryWindow
from clew.agents.tabular.q_table import LearningRate, QTable, TemporalDifferenceLearner
from clew.agents.update_rules import is_terminal
from clew.array_types import BoolArray
from clew.core.rule_table import RuleTable
from clew.jit.compiler import jit_inline, jit_struct, to_unsigned
from clew.jit.records import Record, allocate_records
from clew.settings import Fraction

_MIN_ELIGIBILITY: Final = 1e-4

type TraceDecay = Annotated[Fraction, "λ: the decay rate of eligibility traces."]


class SarsaLambda(TemporalDifferenceLearner, frozen=True):
    """Sarsa(λ), which handles aliased states better than Q-learning, and can condition on recent steps."""

    alpha: Annotated[LearningRate, "α: the learning rate."] = 0.1
    trace_decay: TraceDecay = 0.9
    window: Annotated[
        int, Meta(ge=0, le=30), "The number of earlier observation-action pairs in the state."
    ] = 0
    contexts: Annotated[
        int,
        Meta(ge=1, le=2**24),
        "The maximum number of distinct windows. Any further one is reduced to its last observation.",
    ] = 2**17

    def build(self, brief: Brief) -> SarsaAgent:
        window = HistoryWindow.create(self.window, brief.observations, brief.actions, self.contexts)
        return SarsaAgent.create(self.build_q_table(brief, window.row_count), window, self.trace_decay, brief)

    def resize_agent(self, agent: SarsaAgent, brief: Brief) -> SarsaAgent:
        """Insert rows for the new observations, which moves the rows of the nonempty histories."""
        resized = self.build(brief)
        resized.window.copy_from(agent.window, self.window)
        old_count = agent.window.observation_count
        old_rows = np.arange(old_count + agent.window.contexts.get_size())
        new_rows = np.where(old_rows < old_count, old_rows, old_rows + brief.observations - old_count)
        resized.q_table.rows[new_rows] = agent.q_table.rows[old_rows]
        traces = agent.traces[: agent.episode.trace_count]
        traces["row"] = new_rows[traces["row"]]
        agent.episode.row = new_rows[agent.episode.row]
        return resized._replace(
            q_table=resized.q_table._replace(rates=agent.q_table.rates),
            traces=agent.traces,
            episode=agent.episode,
        )


class _EligibilityTrace(Record):
    row: np.uint32
    action: np.uint32
    eligibility: float


class _SarsaEpisode(Record):
    trace_count: int
    has_action: bool  # False until the first action is selected. `observe` selects each later one.
    row: int  # The row in which `action` was selected.
    action: int


@jit_struct
class SarsaAgent(NamedTuple):
    q_table: QTable
    window: HistoryWindow
    trace_decay: float
    traces: NDArray[Any]  # _EligibilityTrace records, at most one for each pair.
    episode: _SarsaEpisode
    action_mask: BoolArray | None  # (observation_count, action_count), or None if all are available.

    @classmethod
    def create(cls, q_table: QTable, window: HistoryWindow, trace_decay: float, brief: Brief) -> SarsaAgent:
        """`q_table` must have `window.row_count` rows, and no argmax cache."""
        return cls(
            q_table,
            window,
            trace_decay,
            traces=allocate_records(_EligibilityTrace, brief.max_steps + 1),
            episode=_SarsaEpisode.create(),
            action_mask=brief.spaces.available,
        )

    def begin_episode(self, progress: float) -> None:
        self.q_table.decay_rates(progress)
        self.window.clear_history()
        self.episode.trace_count = 0
        self.episode.has_action = False

    def act(self, observation: int) -> int:
        if not self.episode.has_action:
            self.episode.has_action = True
            self.select_next_action(observation)
        return self.episode.action

    def select_next_action(self, observation: int) -> None:
        episode = self.episode
        episode.row = self.window.find_row(observation)
        _mask_unavailable_actions(self.q_table.rows[episode.row], self.action_mask, observation)
        episode.action = self.q_table.select_action(episode.row)

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        episode = self.episode
        q = self.q_table.rows
        gamma = self.q_table.rates.gamma
        row = episode.row

        td_error = reward - q[row].value[action]
        if not is_terminal(ending):
            self.window.append_step(observation, action)
            self.select_next_action(next_observation)
            td_error += gamma * q[episode.row].value[episode.action]
        increment = self.q_table.rates.alpha * td_error

        # Decay and apply the earlier traces, compacting the list in place.
        decay = gamma * self.trace_decay
        kept_count = 0
        for index in range(episode.trace_count):
            trace_row = self.traces[index].row
            trace_action = self.traces[index].action
            eligibility = self.traces[index].eligibility * decay
            if eligibility >= _MIN_ELIGIBILITY and (trace_row != row or trace_action != action):
                q[trace_row].value[trace_action] += increment * eligibility
                self.store_trace(kept_count, trace_row, trace_action, eligibility)
                kept_count += 1

        # The current pair's trace is replaced by 1.
        q[row].value[action] += increment
        self.store_trace(kept_count, to_unsigned(row), to_unsigned(action), 1.0)
        episode.trace_count = kept_count + 1

    def store_trace(self, index: int, row: int, action: int, eligibility: float) -> None:
        trace = self.traces[index]
        trace.row = row
        trace.action = action
        trace.eligibility = eligibility

    def end_episode(self) -> None:
        pass

    def controller(self) -> RuleTable:
        return self.window.build_controller(self.q_table.values.argmax(axis=1))


@jit_inline
def _mask_unavailable_actions(row: QRow, action_mask: BoolArray | None, observation: int) -> None:
    """Mask a row on use, since its observation is not known in advance. With None, this compiles away."""
    if action_mask is not None:
        for action in range(len(row.value)):
            if not action_mask[observation, action]:
                row.value[action] = -np.inf
