"""Monte Carlo evaluation: score a controller by playing episodes in an environment with no model.

Means have 95% normal intervals, and the success rate has a Wilson score interval.
"""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import numpy as np
lazy from scipy.stats import binomtest

from clew.core.environment import EpisodeResult
from clew.core.objective import Objective, sum_remaining_discounts
from clew.core.spaces import Ending
from clew.evaluation.score import Score, Totals
from clew.simulation.rollout import ControllerAgent

logger = logging.getLogger(__name__)

_Z_95: Final = 1.96
_NEGLIGIBLE_DISCOUNT: Final = 1e-6


@dataclass(frozen=True)
class MonteCarloConfig:
    """Higher values give narrower intervals, and take longer."""

    max_episodes: int = 1000
    # Sampling stops before `max_episodes` once it has both `min_episodes` and `sufficient_steps`.
    min_episodes: int = 100
    sufficient_steps: int = 200_000
    # How long to wait for an environment to end an episode itself: this multiple of the step limit, and at
    # least `min_extended_steps`.
    extension_factor: int = 10
    min_extended_steps: int = 10_000


class EpisodeSample(NamedTuple):
    episodes: list[EpisodeResult]
    is_cut: bool  # Whether a step limit that the user did not request cut episodes short.


def sample_episodes(
    agent: ControllerAgent, objective: Objective, config: MonteCarloConfig, *, can_extend: bool
) -> EpisodeSample:
    """Play episodes in the environment of `agent`, with the step limit and discount of `objective`.

    With `can_extend`, the limit applies only if the environment does not end every episode itself.
    """
    step_limit = objective.max_steps
    can_extend = can_extend and objective.discount**step_limit > _NEGLIGIBLE_DISCOUNT
    if can_extend:
        step_limit = max(config.extension_factor * step_limit, config.min_extended_steps)
        step_limit += 1  # The environment may end an episode at exactly that length.
    episodes: list[EpisodeResult] = []
    step_count = 0
    while len(episodes) < config.max_episodes:
        episode = agent.play(step_limit, objective.discount)
        if can_extend and episode.step_count == step_limit:
            return sample_episodes(agent, objective, config, can_extend=False)._replace(is_cut=True)
        episodes.append(episode)
        step_count += episode.step_count
        if len(episodes) >= config.min_episodes and step_count >= config.sufficient_steps:
            break
    logger.debug("Sampled %d episodes with %d steps", len(episodes), step_count)
    return EpisodeSample(episodes, is_cut=False)


def estimate_score(
    episodes: Sequence[EpisodeResult],
    objective: Objective,
    *,
    node_count: int,
    has_goal: bool,
    abort_reward: float,
) -> Score:
    """Return the sample means of `episodes`, with 95% intervals.

    Args:
        node_count: The size of the controller that played them.
        has_goal: Whether success is defined. If not, `success` and `mean_steps` are None.
        abort_reward: The reward of each step that an abandoned episode did not take.
    """
    returns = [_compute_return(episode, objective, abort_reward) for episode in episodes]
    goal_lengths = [episode.step_count for episode in episodes if episode.ending == Ending.GOAL]
    intervals = {"value": _compute_mean_interval(returns)}
    if has_goal:
        low, high = binomtest(len(goal_lengths), len(episodes)).proportion_ci(method="wilson")
        intervals["success"] = (float(low), float(high))
        if len(goal_lengths) > 1:
            intervals["mean_steps"] = _compute_mean_interval(goal_lengths)
    ending_counts = Counter(episode.ending for episode in episodes)
    totals = Totals(
        value=float(np.mean(returns)),
        goal=ending_counts[Ending.GOAL] / len(episodes),
        failure=ending_counts[Ending.TERMINATED] / len(episodes),
        no_rule=ending_counts[Ending.ABANDONED] / len(episodes),
        goal_steps=sum(goal_lengths) / len(episodes),
    )
    return replace(
        Score.from_totals(totals, node_count, has_goal),
        mean_steps=float(np.mean(goal_lengths)) if has_goal and goal_lengths else None,
        exact=False,
        intervals=intervals,
    )


def _compute_return(episode: EpisodeResult, objective: Objective, abort_reward: float) -> float:
    if episode.ending != Ending.ABANDONED:
        return episode.discounted_return
    aborted_steps = sum_remaining_discounts(objective.discount, episode.step_count, objective.horizon)
    return episode.discounted_return + abort_reward * aborted_steps


def _compute_mean_interval(values: Sequence[float]) -> tuple[float, float]:
    mean = float(np.mean(values))
    half_width = _Z_95 * float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return mean - half_width, mean + half_width
