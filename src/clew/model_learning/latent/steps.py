"""Encode a log as integers. Every bin and every choice of features comes from the training rows alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.counting import UniqueCounts, count_unique
from clew.array_types import BoolArray, FloatArray, IntArray
from clew.core.dataset import OfflineDataset
from clew.core.episodes import Episodes
from clew.core.features import FeatureTable
from clew.model_learning.latent.behavior import partition_by_action
from clew.model_learning.latent.binning import FeatureBins
from clew.model_learning.latent.relevance import select_relevant_features
from clew.model_learning.sequence import RewardQuantizer, SymbolSequence, decode_ending

_REWARD_QUANTILE_COUNT: Final = 5
_COARSE_BIN_COUNT: Final = 4


class Vocabulary(NamedTuple):
    """What the integers in `Steps` stand for.

    A *record* is a distinct combination of the relevant features' bins. If the observations are names, it is
    the observation's index, and there is one feature with a bin for each.

    Attributes:
        record_codes: (record_count, feature_count). The bin of each feature.
        bins: For each feature.
        record_features: The bins' upper edges for each record, or None if the observations are names.
        symbol_endings: (symbol_count,). The `Ending` of each reward symbol.
        covariate_count: The copies of each of the log's actions in `action_count`. See `covariates.py`.
    """

    action_count: int
    record_codes: IntArray
    bins: list[FeatureBins]
    record_features: FeatureTable | None
    symbol_endings: IntArray
    quantizer: RewardQuantizer
    covariate_count: int = 1

    @property
    def record_count(self) -> int:
        return len(self.record_codes)

    @property
    def start_action(self) -> int:
        """The pseudo-action that leads to an episode's first row."""
        return self.action_count

    @property
    def input_count(self) -> int:
        """The actions, `start_action`, and one that leads to a row whose predecessor was not selected."""
        return self.action_count + 2

    @property
    def has_merged_bins(self) -> bool:
        return any(bins.is_merged for bins in self.bins)


@dataclass(frozen=True, eq=False)
class Steps:
    """Rows of `Episodes`. Each has an observation, and the action and the reward that came before it.

    Attributes:
        row: The index in the log.
        record: `record_count` if the log lacks the observation, and one more if the row is terminal.
        reward: Without the quantizer's time penalty.
        behavior_group: Rows with the same group look alike to the logging policy, as far as can be seen.
    """

    vocabulary: Vocabulary
    row: IntArray
    action: IntArray
    symbol: IntArray
    reward: FloatArray
    record: IntArray
    timestep: IntArray
    behavior_group: IntArray

    def __len__(self) -> int:
        return len(self.row)

    def select_rows(self, row_mask: BoolArray) -> Steps:
        """Return the rows in `row_mask`. A row whose predecessor is omitted loses its action and reward."""
        is_resumed = row_mask & ~np.roll(row_mask, 1) & ~self.is_first
        action = np.where(is_resumed, self.vocabulary.start_action + 1, self.action)
        keep_mask = row_mask & ~(is_resumed & self.is_terminal)
        columns = {name: column for name, column in vars(self).items() if name in _COLUMN_NAMES}
        columns |= {
            "action": action,
            "symbol": self.symbol * ~is_resumed,
            "reward": self.reward * ~is_resumed,
        }
        return replace(self, **{name: column[keep_mask] for name, column in columns.items()})

    @cached_property
    def is_first(self) -> BoolArray:
        return np.asarray(self.action >= self.vocabulary.start_action)

    @cached_property
    def is_terminal(self) -> BoolArray:
        return np.asarray(self.record > self.vocabulary.record_count)

    @cached_property
    def has_record(self) -> BoolArray:
        return np.asarray(self.record < self.vocabulary.record_count)

    @cached_property
    def next_action(self) -> IntArray:
        """The action that was chosen in each row, or -1 in an episode's last row."""
        return np.where(
            np.roll(self.is_first, -1), -1, np.roll(self.action, -1) // self.vocabulary.covariate_count
        )

    @cached_property
    def action_records(self) -> UniqueCounts:
        """The distinct values of `record * input_count + action`."""
        return count_unique(self.record * self.vocabulary.input_count + self.action)

    def get_coarse_codes(self, feature_index: int) -> IntArray:
        """Return a code for each row: the feature's bin, or its quartile if its bins are merged values."""
        vocabulary = self.vocabulary
        codes = np.append(vocabulary.record_codes[:, feature_index], [0, 0])[self.record]
        return _coarsen_codes(codes, vocabulary.bins[feature_index])


_COLUMN_NAMES: Final = Steps.__dataclass_fields__.keys() - {"vocabulary"}


def encode_dataset(dataset: OfflineDataset, is_training: BoolArray) -> Steps:
    """Encode every row of `dataset`. The rows in `is_training` must be the beginnings of episodes."""
    episodes = dataset.episodes
    training_episodes = episodes.select_rows(is_training)
    sequence = SymbolSequence.from_episodes(episodes, _fit_quantizer(training_episodes))
    symbols = count_unique(sequence.reward_symbol)  # Symbol 0 stays 0, since each first row has it.
    action_count = sequence.action_count
    action = np.where(episodes.is_start, action_count, episodes.action)
    is_last = np.roll(episodes.is_start[is_training], -1)
    decision_rows = np.flatnonzero(is_training)[~is_last]

    table = dataset.spaces.features
    if table is None:
        observation_count = len(dataset.spaces.allowed)
        bins = [FeatureBins(np.arange(observation_count, dtype=float), is_merged=False)]
        record_codes = np.arange(observation_count)[:, None]
        record = behavior_group = episodes.observation
        record_features = None
    else:
        columns = table.values[episodes.observation].T
        bins = [
            FeatureBins.from_column(feature, column[decision_rows])
            for feature, column in zip(table.features, columns, strict=True)
        ]
        codes = np.column_stack(list(map(FeatureBins.encode, bins, columns, strict=True)))
        behavior_group = partition_by_action(codes, decision_rows, action[decision_rows + 1])
        coarse_columns = list(map(_coarsen_codes, codes[is_training].T, bins, strict=True))
        relevant = select_relevant_features(
            coarse_columns, action[is_training], symbols.inverse[is_training], is_last.astype(np.int64)
        ) or [0]
        bins = [bins[index] for index in relevant]
        record_codes, record = np.unique(codes[:, relevant], axis=0, return_inverse=True)
        record_features = FeatureTable(
            tuple(table.features[index] for index in relevant),
            np.column_stack([item.values[column] for item, column in zip(bins, record_codes.T, strict=True)]),
        )

    record = np.where(dataset.has_observation, record, len(record_codes))
    record[episodes.is_terminal] = len(record_codes) + 1
    vocabulary = Vocabulary(
        action_count, record_codes, bins, record_features, decode_ending(symbols.keys), sequence.quantizer
    )
    return Steps(
        vocabulary,
        row=np.arange(len(action)),
        action=action,
        symbol=symbols.inverse,
        reward=sequence.reward,
        record=record,
        timestep=episodes.timestep,
        behavior_group=behavior_group,
    )


def _coarsen_codes(codes: IntArray, bins: FeatureBins) -> IntArray:
    if not bins.is_merged:
        return codes
    quantiles = np.quantile(codes, np.arange(1, _COARSE_BIN_COUNT) / _COARSE_BIN_COUNT)
    return np.where(codes == len(bins.values) - 1, _COARSE_BIN_COUNT, np.searchsorted(quantiles, codes))


def _fit_quantizer(episodes: Episodes) -> RewardQuantizer:
    """Add quantiles to the default bins, whose even spacing isolates outliers but merges typical rewards."""
    quantizer = RewardQuantizer.from_episodes(episodes)
    rewards = episodes.reward[~episodes.is_start]
    rewards = rewards[~np.isin(rewards, quantizer.frequent_rewards)]
    if quantizer.time_penalty or not len(rewards):
        return quantizer
    quantiles = np.quantile(rewards, np.arange(1, _REWARD_QUANTILE_COUNT) / _REWARD_QUANTILE_COUNT)
    return quantizer._replace(bin_edges=np.union1d(quantizer.bin_edges, quantiles))
