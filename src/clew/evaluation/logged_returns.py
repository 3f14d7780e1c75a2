"""What a log's own episodes earned, and the range of what any policy could."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np
from scipy.special import stdtrit

from clew.algorithms.counting import sum_by_index
from clew.core.episodes import Episodes
from clew.core.objective import Objective, sum_remaining_discounts
from clew.evaluation.holdout_split import MIN_BLOCK_COUNT

_MIN_EPISODE_COUNT: Final = 4  # With fewer, the variance of a return is estimated from blocks of steps.


@dataclass(frozen=True)
class LoggedReturns:
    """Discounted returns, up to the step limit.

    Attributes:
        completed_mean: The mean if each episode whose recording stopped early had gone on like the others.
        margin: The half-width of a 95% interval for either mean.
        step_reward_range: That of the steps that do not terminate.
        terminal_reward_range: That of the other steps, or None if there are none.
    """

    mean: float
    completed_mean: float
    margin: float
    worst: float
    best: float
    step_reward_range: tuple[float, float]
    terminal_reward_range: tuple[float, float] | None
    objective: Objective

    @classmethod
    def from_episodes(cls, episodes: Episodes, objective: Objective) -> Self:
        is_step = ~episodes.is_start & (episodes.timestep <= objective.horizon)
        timesteps = episodes.timestep[is_step] - 1
        rewards = episodes.reward[is_step]
        is_terminal = episodes.is_terminal[is_step]
        discounted_rewards = rewards * objective.discount**timesteps
        returns = sum_by_index((episodes.is_start.cumsum() - 1)[is_step], discounted_rewards)

        # The product-limit estimate (Kaplan and Meier, 1958). Beyond the log, its mean step repeats.
        step_counts = np.bincount(timesteps)
        survival = np.append(1, np.cumprod(1 - sum_by_index(timesteps, is_terminal) / step_counts))
        completed_mean = survival[:-1] @ (sum_by_index(timesteps, discounted_rewards) / step_counts)
        tail_weight = survival[-1] * sum_remaining_discounts(
            objective.discount, len(step_counts), objective.horizon
        )
        completed_mean += tail_weight * rewards.mean()

        if len(returns) >= _MIN_EPISODE_COUNT:
            margin = stdtrit(len(returns) - 1, 0.975) * returns.std(ddof=1) / np.sqrt(len(returns))
        else:
            blocks = np.array_split(rewards, min(MIN_BLOCK_COUNT, len(rewards)))
            step_variance = np.var([block.mean() for block in blocks], ddof=1) * len(rewards) / len(blocks)
            return_variance = step_variance * sum_remaining_discounts(
                objective.discount**2, 0, len(step_counts)
            )
            margin = stdtrit(len(blocks) - 1, 0.975) * np.sqrt(return_variance / len(returns))

        step_rewards = episodes.reward[~episodes.is_start & ~episodes.is_terminal]
        terminal_rewards = episodes.reward[episodes.is_terminal]
        return cls(
            mean=float(returns.mean()),
            completed_mean=float(completed_mean),
            margin=float(margin),
            worst=float(returns.min()),
            best=float(returns.max()),
            step_reward_range=(float(step_rewards.min()), float(step_rewards.max()))
            if len(step_rewards)
            else (0, 0),
            terminal_reward_range=(float(terminal_rewards.min()), float(terminal_rewards.max()))
            if len(terminal_rewards)
            else None,
            objective=objective,
        )

    def compute_return_range(self, timestep: int = 0, horizon: int | None = None) -> tuple[float, float]:
        """Return the least and the most that logged rewards can add from `timestep` on."""
        discount = self.objective.discount
        horizon = horizon or self.objective.horizon
        if timestep >= horizon:
            return 0.0, 0.0
        totals = [
            reward * sum_remaining_discounts(discount, timestep, horizon) for reward in self.step_reward_range
        ]
        # A return is monotonic in the time of termination, so only the first and last steps matter.
        totals += [
            reward * sum_remaining_discounts(discount, timestep, last) + terminal_reward * discount**last
            for last in (timestep, horizon - 1)
            for reward in self.step_reward_range
            for terminal_reward in self.terminal_reward_range or ()
        ]
        return min(totals), max(totals)

    def compute_untried_range(self, timestep: int = 0, horizon: int | None = None) -> tuple[float, float]:
        """The same after an untried action. A log with no mistake shows no penalty, so gains are mirrored."""
        low, high = self.compute_return_range(timestep, horizon)
        return min(low, -high), max(high, 0)
