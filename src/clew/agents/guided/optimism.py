"""The initial Q-values of Guided Dyna-Q, which rank the pairs on a plan above the others.

The ranking needs the scale of the rewards, but the agent is told only the goal reward. So it keeps bounds on
the rewards that it has received, and initializes its untried pairs again whenever they widen.
"""

from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np

from clew.agents.base import Brief
from clew.agents.tabular.model import NULL_INDEX, TabularModel
from clew.agents.tabular.q_table import QTable
from clew.agents.update_rules import is_terminal
from clew.array_types import FloatArray, IntArray
from clew.asp.plans import PlanGraph
from clew.core.spaces import Ending
from clew.jit.compiler import jit_struct
from clew.jit.records import Record


@dataclass(frozen=True)
class LongPlanConfig:
    """How the default γ and initial Q-values scale to plans that are longer than the paper's."""

    # The plan length as a multiple of the effective horizon 1 / (1 − γ). The paper's 12 steps give about
    # this ratio. A higher one lowers γ: values converge sooner, but the goal reward has less effect on them.
    length_to_horizon_ratio: float = 1.25
    # Pairs on no plan start at the return of a plan this many times as long as the longest. A higher factor
    # keeps the agent on its plans under more noise, but delays its recovery from wrong rules.
    off_plan_length_factor: float = 1.5


_LONG_PLANS: Final = LongPlanConfig()
_UNINFORMED_R_MAX: Final = 1.0  # While every reward has been 0, any positive value favors the plans.


def compute_long_plan_gamma(plans: PlanGraph) -> float:
    return 1 - _LONG_PLANS.length_to_horizon_ratio / plans.max_length


class RewardBounds(Record):
    """Bounds on 0 and the rewards so far, without the goal reward."""

    min_reward: float
    max_reward: float
    has_positive_step_reward: bool  # Whether a step that is not terminal has had a positive reward.


class _Parameters(Record):
    goal_reward: float
    effective_horizon: float
    has_r_max: bool
    r_max: float
    has_off_plan_value: bool
    off_plan_value: float


@jit_struct
class OptimisticValues(NamedTuple):
    bounds: RewardBounds
    parameters: _Parameters
    # (observation_count, action_count): the length of the shortest plan that begins with each pair, at most
    # len(discounts). It is 0 for a pair that is on no plan from a start.
    plan_lengths: IntArray
    discounts: FloatArray  # γ**n
    discount_sums: FloatArray  # The cumulative sums of `discounts`.

    @classmethod
    def create(
        cls,
        brief: Brief,
        plans: PlanGraph,
        bounds: RewardBounds,
        gamma: float,
        r_max: float | None,
        off_plan_value: float | None,
    ) -> OptimisticValues:
        """`r_max` and `off_plan_value` are the user's initial values, or None to derive them."""
        discounts: FloatArray = gamma ** np.arange(
            round(_LONG_PLANS.off_plan_length_factor * plans.max_length) + 1, dtype=float
        )
        is_on_plan = plans.compute_action_mask(brief.observations) & brief.spaces.action_mask
        plan_lengths = plans.model.plan_lengths[plans.map_observations_to_states(brief.observations)]
        parameters = _Parameters.create(
            goal_reward=brief.goal_reward,
            effective_horizon=1 / (1 - gamma) if gamma < 1 else brief.max_steps,
            has_r_max=r_max is not None,
            r_max=r_max or 0.0,
            has_off_plan_value=off_plan_value is not None,
            off_plan_value=off_plan_value or 0.0,
        )
        plan_lengths = np.where(is_on_plan, np.minimum(plan_lengths, len(discounts)), 0)
        return cls(bounds, parameters, plan_lengths, discounts, discounts.cumsum())

    def is_within_bounds(self, reward: float, ending: int) -> bool:
        bounds = self.bounds
        step_reward = reward - self.parameters.goal_reward * (ending == Ending.GOAL)
        if step_reward <= 0:
            return step_reward >= bounds.min_reward
        return step_reward <= bounds.max_reward and (bounds.has_positive_step_reward or is_terminal(ending))

    def widen_bounds(self, reward: float, ending: int) -> None:
        bounds = self.bounds
        step_reward = reward - self.parameters.goal_reward * (ending == Ending.GOAL)
        bounds.min_reward = min(bounds.min_reward, step_reward)
        bounds.max_reward = max(bounds.max_reward, step_reward)
        bounds.has_positive_step_reward |= step_reward > 0 and not is_terminal(ending)

    def reset_untried_pairs(self, q_table: QTable, model: TabularModel) -> None:
        """Initialize each available pair that `model` has not visited. `q_table` has no argmax cache."""
        off_plan_value = self.compute_off_plan_value()
        for observation in range(self.plan_lengths.shape[0]):
            values = q_table.rows[observation].value
            for action in range(self.plan_lengths.shape[1]):
                if model.pair_indexes[observation, action] == NULL_INDEX and values[action] != -np.inf:
                    plan_length = self.plan_lengths[observation, action]
                    values[action] = (
                        self.compute_on_plan_value(plan_length) if plan_length else off_plan_value
                    )

    def compute_off_plan_value(self) -> float:
        if self.parameters.has_off_plan_value:
            return self.parameters.off_plan_value
        return min(0.0, float(self.compute_plan_return(len(self.discounts))))

    def compute_on_plan_value(self, plan_length: Any) -> Any:
        """From Python, `plan_length` may be an array."""
        if not self.parameters.has_r_max:
            if self.bounds.has_positive_step_reward:
                # A plan can return more than R_max, so use the return of R_max at every step.
                return self.get_r_max() * self.parameters.effective_horizon
            if self.compute_plan_return(len(self.discounts)) < 0:
                # From R_max, the values along a long plan would take millions of steps to converge.
                return self.compute_plan_return(plan_length)
        return self.get_r_max()

    def compute_plan_return(self, plan_length: Any) -> Any:
        """Return the discounted return of `plan_length` steps at the lowest reward, and R_max at the last."""
        last_step = plan_length - 1
        step_return = self.bounds.min_reward * self.discount_sums[last_step]
        return step_return + self.get_r_max() * self.discounts[last_step]

    def get_r_max(self) -> float:
        """Return the user's R_max, or else the goal reward, or else the largest reward so far."""
        bounds = self.bounds
        if self.parameters.has_r_max:
            return self.parameters.r_max
        if self.parameters.goal_reward:
            return self.parameters.goal_reward
        return _UNINFORMED_R_MAX if bounds.min_reward == bounds.max_reward else bounds.max_reward
