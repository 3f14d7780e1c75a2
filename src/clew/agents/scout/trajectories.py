"""Select past trajectories for the exploration policy to replay.

The model may not explain why they reached a reward or a rare state, so planning would not reproduce them.
"""

from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.algorithms.counting import sum_by_index
from clew.array_types import IntArray
from clew.model_learning.hmm import Hmm


@dataclass(frozen=True)
class TrajectoryConfig:
    # Trajectories for each of the three kinds of endpoint. More gives variety, and fewer replays of each.
    count_per_kind: int = 8
    # The standard deviation of the noise on a trajectory's log length. Lower favors the shortest more.
    length_noise: float = 0.3


_DEFAULT_CONFIG: Final = TrajectoryConfig()


def sample_trajectories(
    hmm: Hmm, rng: np.random.Generator, config: TrajectoryConfig = _DEFAULT_CONFIG
) -> IntArray:
    """Sample episode prefixes: short ones to the highest reward, and any to rare states and observations.

    Returns:
        The first and last row of each, with shape (trajectory_count, 2).
    """
    sequence = hmm.sequence
    is_step = sequence.timestep > 0
    endpoints = []

    symbol_counts = np.maximum(np.bincount(sequence.reward_symbol), 1)
    mean_rewards = sum_by_index(sequence.reward_symbol, sequence.reward) / symbol_counts
    rewarded_rows = np.flatnonzero((sequence.reward_symbol == mean_rewards.argmax()) & is_step)
    if 2 * len(rewarded_rows) < sequence.row_count:
        noise = rng.normal(0, config.length_noise, len(rewarded_rows))
        order = np.argsort(np.log(sequence.timestep[rewarded_rows]) + noise)
        endpoints.append(rewarded_rows[order[: config.count_per_kind]])

    for column in (hmm.state_sequence, sequence.observation):
        # A value that was entered n times is sampled with a total weight of 1 / n.
        is_entry = (column != np.roll(column, 1)) & is_step
        entry_counts = np.maximum(sum_by_index(column, is_entry), 1)
        cumulative_weights = np.cumsum(is_entry / entry_counts[column] ** 2)
        draws = rng.random(config.count_per_kind) * cumulative_weights[-1]
        endpoints.append(np.searchsorted(cumulative_weights, draws))

    last_rows = np.concatenate(endpoints)
    return np.column_stack([last_rows - sequence.timestep[last_rows], last_rows])


def sample_waypoint(hmm: Hmm, first_row: int, last_row: int, rng: np.random.Generator) -> int:
    """Sample a state of a trajectory, in inverse proportion to the frequency of its modal observation.

    A state with the trajectory's last observation is sampled only if there is no other.
    """
    states = np.unique(hmm.state_sequence[first_row : max(last_row, first_row + 1)])
    observations = hmm.modal_observation[states]
    weights = 1 / sum_by_index(hmm.modal_observation, hmm.visit_counts)[observations].clip(1)
    weights *= (observations != hmm.sequence.observation[last_row]) + 1e-9
    return int(rng.choice(states, p=weights / weights.sum()))
