"""Split a log's episodes into rows for training and rows that are held out."""

import hashlib
from collections.abc import Sequence
from typing import Final

import numpy as np

from clew.array_types import BoolArray, IntArray
from clew.core.episodes import Episodes
from clew.core.spaces import Ending

# With fewer held-out episodes than this, rows are counted instead, and are cut into this many blocks.
# More blocks give a more stable variance, and ignore more of the correlation between steps.
MIN_BLOCK_COUNT: Final = 16


def hash_episode_names(names: Sequence[str], seed: int) -> IntArray:
    """Return a random key for each episode, which does not change if the log is reordered or extended."""
    digests = (hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=7).digest() for name in names)
    return np.array([int.from_bytes(digest) for digest in digests])


def split_episodes(episodes: Episodes, episode_keys: IntArray, fraction: float) -> BoolArray:
    """Return whether each row is held out. That is `fraction` of the episodes, by ascending `episode_keys`.

    At most one episode is cut, in which case its end is held out. The result may be all false.
    """
    row_episodes = episodes.is_start.cumsum() - 1
    lengths = np.bincount(row_episodes)
    endings = episodes.ending[lengths.cumsum() - 1]
    order = _order_episodes(endings, episode_keys)
    if len(lengths) * fraction >= MIN_BLOCK_COUNT:
        return np.asarray(np.argsort(order) < fraction * len(lengths))[row_episodes]

    # Number the rows from 1, through the episodes in `order` and backward within each. Hold out the first.
    cumulative_lengths = np.empty_like(lengths)
    cumulative_lengths[order] = lengths[order].cumsum()
    row_ranks = cumulative_lengths[row_episodes] - episodes.timestep
    last_length = lengths[order[-1]]
    min_training_count = last_length if endings[order[-1]] in (Ending.GOAL, Ending.TERMINATED) else 2
    return np.asarray(row_ranks <= min(fraction * len(row_ranks), len(row_ranks) - min_training_count))


def _order_episodes(endings: IntArray, episode_keys: IntArray) -> IntArray:
    """Return the order in which to hold out episodes, ending with one failure and then one goal.

    A model can plan for an ending only if the training split has an example of it.
    """
    order = np.argsort(episode_keys)
    priorities = np.zeros(len(order))
    for priority, ending in enumerate((Ending.TERMINATED, Ending.GOAL), start=1):
        priorities[np.flatnonzero(endings[order] == ending)[-1:]] = priority
    return order[np.argsort(priorities, kind="stable")]


def assign_blocks(is_first: BoolArray) -> IntArray:
    """Return each row's block for a bootstrap: its episode or, with few episodes, a part of equal length."""
    if is_first.sum() >= MIN_BLOCK_COUNT:
        return is_first.cumsum() - 1
    return np.arange(len(is_first)) * MIN_BLOCK_COUNT // len(is_first)
