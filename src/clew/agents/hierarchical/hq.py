"""HQ-learning (Wiering and Schmidhuber, 1997), as section 2.2 of the DRGA paper gives it.

Subagents take control in a fixed order. Each selects a subgoal from its HQ-table, and then actions from its
Q-table until it observes the subgoal. Both tables are updated backward after each trial (episode).
"""

import math
from typing import Annotated, ClassVar, Final, NamedTuple

import numpy as np
from msgspec import Meta

from clew.agents.action_values import QRow, QRows, allocate_q_rows, compute_row_max, sample_index_at_least
from clew.agents.base import Brief, Learner
from clew.agents.hierarchical.subagents import NO_SUBGOAL, Subagents
from clew.agents.update_rules import compute_lambda_return, interpolate
from clew.algorithm_config import Extras
from clew.array_types import BoolArray, FloatArray, IndexArray, IntArray
from clew.core.rule_table import RuleTable
from clew.core.spaces import Ending
from clew.jit.compiler import jit_struct, to_unsigned
from clew.jit.random import Rng, draw_index, draw_uniform
from clew.jit.records import Record, to_record
from clew.settings import Fraction, PositiveFloat, PositiveInt, Real, StepLimit

_DEFAULT_MAX_STEPS: Final = 1000  # From the paper.


class Hq(Learner, frozen=True):
    """A fixed sequence of Q-learners, each of which learns when to transfer control to the next."""

    side_information: ClassVar[tuple[str, ...]] = ()

    subagents: Annotated[int, Meta(ge=1, le=1000), "m: the number of subagents."] = 16
    gamma: Annotated[Fraction, "γ: the discount factor for each step."] = 1.0
    trace_decay: Annotated[Fraction, "λ: the weight of later returns."] = 0.9
    alpha: Annotated[Fraction, "α: the learning rate of the Q-tables."] = 0.05
    alpha_hq: Annotated[Fraction, "α_HQ: the learning rate of the HQ-tables."] = 0.1
    temperature: Annotated[PositiveFloat, "T: the Boltzmann temperature."] = 0.2
    first_p_max: Annotated[Fraction, "P_max, the probability of a greedy choice, in the first trial."] = 0.4
    last_p_max: Annotated[Fraction, "P_max in the last trial."] = 0.8
    goal_reward: Annotated[Real, "The reward for reaching the goal."] = 500.0
    step_reward: Annotated[Real, "The reward for every other action."] = -0.1
    trials: Annotated[PositiveInt, "The number of trials in the default schedule."] = 60_000
    max_steps: Annotated[
        StepLimit | None, "The step limit in training. Default: 1,000, or the world's if it is higher."
    ] = None
    seen_subgoals: Annotated[bool, "Sample subgoals only from the observations that have occurred."] = True
    in_place: Annotated[
        bool, "Compute each target from the values already updated for later steps of the trial."
    ] = False

    def schedule(self) -> int:
        return self.trials

    def get_step_limit(self, world_limit: int) -> int:
        return self.max_steps or max(_DEFAULT_MAX_STEPS, world_limit)

    def build(self, brief: Brief) -> HqAgent:
        q = allocate_q_rows(self.subagents * brief.observations, brief.actions)
        q["value"][~brief.spaces.action_mask.repeat(self.subagents, axis=0)] = -np.inf
        return HqAgent(
            config=to_record(self),
            rng=brief.rng,
            q=q,
            hq=np.full((self.subagents, brief.observations), -np.inf if self.seen_subgoals else 0.0),
            action_cdfs=np.zeros_like(q),
            max_q=np.zeros(len(q)),
            cached_trials=np.full(len(q), -1),
            is_candidate=np.full(brief.observations, not self.seen_subgoals),
            candidates=np.arange(brief.observations),
            subgoals=np.zeros(self.subagents, np.int64),
            start_steps=np.zeros(self.subagents + 1, np.int64),
            step_rows=np.zeros(brief.max_steps, np.uint32),
            step_actions=np.zeros(brief.max_steps, np.uint32),
            step_rewards=np.zeros(brief.max_steps),
            scalars=_HqScalars.create(
                has_goal=brief.spaces.has_goal,
                candidate_count=0 if self.seen_subgoals else brief.observations,
            ),
        )

    def extras(self, agent: HqAgent, brief: Brief) -> Extras:
        return {"subagents": agent.build_subagents()}

    def resize_agent(self, agent: HqAgent, brief: Brief) -> HqAgent:
        resized: HqAgent = super().resize_agent(agent, brief)
        if not self.seen_subgoals:
            resized.scalars.candidate_count = brief.observations
        return resized


class _HqScalars(Record):
    has_goal: bool
    candidate_count: int
    trial: int
    p_max: float
    step: int
    subagent: int  # The one in control, or -1 before the trial's first action.
    subgoal: int


@jit_struct
class HqAgent(NamedTuple):
    config: Hq
    rng: Rng
    q: QRows  # The row is observation * subagent_count + subagent.
    hq: FloatArray  # (subagent_count, observation_count): −∞ for an observation that is not a candidate.

    # A cache for each row of `q`. The tables are constant during a trial, so an entry is valid for one.
    action_cdfs: QRows  # The cumulative probabilities of the actions.
    max_q: FloatArray
    cached_trials: IntArray  # The trial in which the entry was computed.

    # The observations that can be sampled as subgoals, as a mask and as a list.
    is_candidate: BoolArray
    candidates: IntArray

    # The current trial, by subagent.
    subgoals: IntArray
    start_steps: IntArray  # The step at which it took control.

    # The current trial, by step.
    step_rows: IndexArray
    step_actions: IndexArray
    step_rewards: FloatArray

    scalars: _HqScalars

    def begin_episode(self, progress: float) -> None:
        scalars = self.scalars
        scalars.p_max = interpolate(self.config.first_p_max, self.config.last_p_max, progress)
        scalars.step = 0
        scalars.subagent = -1

    def act(self, observation: int) -> int:
        scalars = self.scalars
        if not self.is_candidate[observation]:
            self.add_candidate(observation)
        if scalars.subagent < 0 or observation == scalars.subgoal:
            self.transfer_control()
        row = to_unsigned(observation * self.config.subagents + scalars.subagent)
        if self.cached_trials[row] != scalars.trial:
            self.cache_action_cdf(row)
        self.step_rows[to_unsigned(scalars.step)] = row

        quantile = draw_uniform(self.rng)
        cdf = self.action_cdfs[row].value
        action = 0
        for index in range(len(cdf) - 1):
            action += cdf[index] <= quantile
        return action

    def add_candidate(self, observation: int) -> None:
        self.is_candidate[observation] = True
        self.candidates[self.scalars.candidate_count] = observation
        self.scalars.candidate_count += 1
        for subagent in range(len(self.hq)):
            self.hq[subagent, observation] = 0.0

    def transfer_control(self) -> None:
        """Activate the next subagent, and select its subgoal by the Max-Random rule. The last has none."""
        scalars = self.scalars
        scalars.subagent += 1
        if scalars.subagent == self.config.subagents - 1:
            scalars.subgoal = NO_SUBGOAL
        elif draw_uniform(self.rng) < scalars.p_max:
            hq_row = QRow(self.hq[scalars.subagent])
            scalars.subgoal = sample_index_at_least(
                hq_row, compute_row_max(hq_row), draw_index(self.rng, 2**32)
            )
        else:
            scalars.subgoal = self.candidates[draw_index(self.rng, scalars.candidate_count)]
        self.subgoals[scalars.subagent] = scalars.subgoal
        self.start_steps[scalars.subagent] = scalars.step

    def cache_action_cdf(self, row: int) -> None:
        """Apply the Max-Boltzmann rule: a greedy action with probability P_max, else a Boltzmann sample."""
        values = self.q[row].value
        cdf = self.action_cdfs[row].value
        p_max = self.scalars.p_max
        max_q = compute_row_max(self.q[row])

        weights = cdf  # The second loop overwrites each weight after it reads it.
        total_weight = 0.0
        greedy_count = 0
        for action in range(len(values)):
            weights[action] = math.exp((values[action] - max_q) / self.config.temperature)
            total_weight += weights[action]
            greedy_count += values[action] == max_q

        cumulative_probability = 0.0
        for action in range(len(values)):
            boltzmann_term = (1 - p_max) * weights[action] / total_weight
            greedy_term = p_max * (values[action] == max_q) / greedy_count
            cumulative_probability += boltzmann_term + greedy_term
            cdf[action] = cumulative_probability
        self.max_q[row] = max_q
        self.cached_trials[row] = self.scalars.trial

    def observe(
        self, observation: int, action: int, reward: float, next_observation: int, ending: int
    ) -> None:
        scalars = self.scalars
        if scalars.has_goal:
            reward = self.config.goal_reward if ending == Ending.GOAL else self.config.step_reward
        step = to_unsigned(scalars.step)
        self.step_actions[step] = action
        self.step_rewards[step] = reward
        scalars.step += 1

    def end_episode(self) -> None:
        self.update_q_values()
        self.update_hq_values()
        self.scalars.trial += 1

    def update_q_values(self) -> None:
        """Apply offline Q(λ), equations 4 and 5. Returns continue across transfers of control."""
        gamma = self.config.gamma
        trace_decay = self.config.trace_decay
        alpha = self.config.alpha
        in_place = self.config.in_place

        lambda_return = 0.0
        next_max_q = 0.0
        for next_step in range(self.scalars.step, 0, -1):
            step = to_unsigned(next_step - 1)
            row = self.step_rows[step]
            action = self.step_actions[step]
            lambda_return = compute_lambda_return(
                self.step_rewards[step], gamma, trace_decay, next_max_q, lambda_return
            )
            values = self.q[row].value
            values[action] = interpolate(values[action], lambda_return, alpha)
            next_max_q = compute_row_max(self.q[row]) if in_place else self.max_q[row]

    def update_hq_values(self) -> None:
        """Apply equation 2. A subgoal that was never reached gets the return of the rest of the trial."""
        config = self.config
        scalars = self.scalars
        self.start_steps[scalars.subagent + 1] = scalars.step

        lambda_return = 0.0
        next_max_hq = 0.0
        for subagent in range(scalars.subagent, -1, -1):
            discounted_reward = 0.0
            discount = 1.0
            for step in range(self.start_steps[subagent], self.start_steps[subagent + 1]):
                discounted_reward += discount * self.step_rewards[to_unsigned(step)]
                discount *= config.gamma
            lambda_return = compute_lambda_return(
                discounted_reward, discount, config.trace_decay, next_max_hq, lambda_return
            )
            subgoal = self.subgoals[subagent]
            if subgoal == NO_SUBGOAL:  # The last subagent has no HQ-values to bootstrap from.
                next_max_hq = lambda_return
            else:
                values = self.hq[subagent]
                max_before_update = compute_row_max(QRow(values))
                values[subgoal] = interpolate(values[subgoal], lambda_return, config.alpha_hq)
                next_max_hq = compute_row_max(QRow(values)) if config.in_place else max_before_update

    def build_subagents(self) -> Subagents:
        """Take each subagent's greedy actions and greedy subgoal."""
        subagent_count, observation_count = self.hq.shape
        return Subagents(
            actions=self.q["value"].argmax(axis=1).reshape(observation_count, subagent_count).T,
            subgoals=np.append(self.hq.argmax(axis=1)[:-1], NO_SUBGOAL),
            next_subagents=np.arange(subagent_count) + 1,
            initial_subagents=np.zeros(observation_count, np.int64),
            has_observation_labels=False,
        )

    def controller(self) -> RuleTable:
        return self.build_subagents().to_rule_table()
