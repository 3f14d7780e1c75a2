"""The default episode length of a grid task.

It is long enough that an optimal agent almost always reaches the goal despite slips and unreliable doors.
"""

import math
from dataclasses import dataclass
from typing import Final

from clew.core.objective import MAX_STEPS

_MIN_DRIFT: Final = 1e-9  # Avoids division by zero when slip is 1.


@dataclass(frozen=True)
class StepLimitConfig:
    """A larger value truncates fewer episodes, but makes the failed ones longer."""

    # These two give an agent that is still learning time to explore.
    min_limit: int = 250
    exploration_factor: int = 4  # Multiplies the path length.
    # These three bound the optimal agent's arrival time. Its timeout probability is about
    # exp(−door_retry_factor) with unreliable doors, and exp(−slip_variance_factor) with slip.
    path_factor: int = 2
    door_retry_factor: int = 8
    slip_variance_factor: int = 10
    # Scales the hitting time of a random walk, which caps that bound when slip is close to 1.
    random_walk_factor: int = 4


_CONFIG: Final = StepLimitConfig()


def compute_default_step_limit(
    path_length: float,
    length_with_retries: float,
    slip: float,
    state_action_count: int,
    config: StepLimitConfig = _CONFIG,
) -> int:
    """Return the step limit of a task that has no `--max-steps`.

    Args:
        path_length: The steps on a shortest path from the farthest start.
        length_with_retries: The same, but counting the expected number of attempts to open each door.
        slip: The probability that a random action replaces the chosen one.
        state_action_count: The number of states times the number of actions.
    """
    drift = max(1 - slip, _MIN_DRIFT)  # The expected progress of one step.
    retry_count = length_with_retries - path_length
    slip_free_bound = config.path_factor * path_length + config.door_retry_factor * retry_count
    arrival_bound = slip_free_bound / drift + config.slip_variance_factor * slip / drift**2
    random_walk_bound = config.random_walk_factor * state_action_count * length_with_retries
    required_limit = math.ceil(min(arrival_bound, random_walk_bound, MAX_STEPS))
    return max(config.min_limit, config.exploration_factor * int(path_length), required_limit)
