"""Objectives: the quantity that a controller maximizes, its horizon, and any constraint on failure."""

import math
from dataclasses import dataclass
from typing import Final

from clew.errors import InputError
from clew.jit.compiler import jit_inline

MAX_STEPS: Final = 10_000_000  # Of one episode.
DEFAULT_STEP_LIMIT: Final = 1000
UNLIMITED: Final = 2**62  # Represents an infinite count in integer arithmetic.
# With no step limit, a simulated episode lasts this many times 1 / (1 − discount) steps. The steps after
# that have under 1% of the total discounted weight.
_EFFECTIVE_HORIZONS_PER_EPISODE: Final = 5


@dataclass(frozen=True, eq=False)
class Objective:
    """Maximize the expected return, with a step limit, a discount, or both.

    An episode that ends with `Ending.GOAL` is a success, and one that ends with TERMINATED is a failure.

    Attributes:
        goal_reward: The part of the final step's reward that is due to reaching the goal.
        failure_step_reward: The reward for each step that remains after a failure.
        max_risk: The maximum probability of failure, or None for no constraint.
    """

    step_limit: int | None
    discount: float = 1.0
    goal_reward: float = 0.0
    failure_step_reward: float = 0.0
    max_risk: float | None = None

    def __post_init__(self) -> None:
        if self.step_limit is None and self.discount >= 1:
            raise InputError("A return with no step limit needs a discount below 1, or a goal to reach.")

    @property
    def max_steps(self) -> int:
        """The maximum length of a simulated episode, which is finite even if `step_limit` is None."""
        if self.step_limit is not None or self.discount == 1:
            return self.step_limit or DEFAULT_STEP_LIMIT
        step_count = _EFFECTIVE_HORIZONS_PER_EPISODE / (1 - self.discount)
        return min(math.ceil(round(step_count, 6)), MAX_STEPS)

    @property
    def horizon(self) -> int:
        """The number of steps that the return includes, or UNLIMITED."""
        return self.step_limit or UNLIMITED

    @property
    def must_reach_goal(self) -> bool:
        """Whether the value is −∞ unless the goal is reached with probability 1."""
        return False

    @property
    def total_failure_reward(self) -> float:
        """The discounted sum of `failure_step_reward` after a failure at the first step."""
        return self.failure_step_reward * sum_remaining_discounts(self.discount, 1, self.horizon)


@dataclass(frozen=True, eq=False, kw_only=True)
class ReachAvoid(Objective):
    """Reach a goal and avoid failure, with no step limit and no discount.

    Attributes:
        has_rewards: If true, the value is the expected total reward until the goal. If false, it is the
            probability of reaching the goal.
        is_minimized: Whether the user's property is a minimum. The model's rewards are then negated.
    """

    step_limit: None = None
    has_rewards: bool = False
    is_minimized: bool = False

    def __post_init__(self) -> None:
        """Skip the base class's check: this objective needs neither a step limit nor a discount."""

    @property
    def must_reach_goal(self) -> bool:
        return self.has_rewards

    def to_property_value(self, value: float) -> float:
        """Convert a return to the sign of the user's property. Zero never becomes −0.0."""
        return 0.0 - value if self.is_minimized else value


@jit_inline
def sum_remaining_discounts(discount: float, step: int, horizon: int) -> float:
    """Return the sum of `discount ** t` for `step <= t < horizon`."""
    if step >= horizon:
        return 0.0
    if discount == 1:
        return float(horizon - step)
    return (discount ** float(step) - discount ** float(horizon)) / (1 - discount)  # type: ignore[no-any-return]
