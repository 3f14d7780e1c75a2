"""A log that is split in two, and the models that are fitted to its training rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np

from clew.core.dataset import OfflineDataset
from clew.core.objective import Objective
from clew.errors import InputError
from clew.evaluation.holdout_split import hash_episode_names, split_episodes
from clew.model_learning.latent.search import ModelSearch, Selection
from clew.model_learning.latent.steps import encode_dataset
from clew.model_learning.learned_problem import discount_time_penalty
from clew.model_learning.sequence import SymbolSequence

_MIN_STEP_COUNT: Final = 20


@dataclass(frozen=True)
class SplitConfig:
    # Higher gives narrower intervals, and a worse model to plan on.
    held_out_fraction: float = 1 / 3
    # Of the training rows. Higher compares models more reliably, and finds fewer hidden states.
    validation_fraction: float = 0.2
    # With fewer training rows, models are compared on the rows that they were fitted to.
    min_validated_row_count: int = 100


_CONFIG: Final = SplitConfig()


class LogSplit:
    """The split and the fit depend only on `dataset` and `seed`, so `evaluate` can repeat them."""

    def __init__(self, dataset: OfflineDataset, seed: int) -> None:
        episodes = dataset.episodes
        if (~episodes.is_start).sum() < _MIN_STEP_COUNT:
            raise InputError(f"The log is too short: it needs at least {_MIN_STEP_COUNT} steps.")
        self.dataset = dataset
        self.seed = seed
        episode_keys = hash_episode_names(dataset.episode_names, seed)
        self.is_held_out = split_episodes(episodes, episode_keys, _CONFIG.held_out_fraction)
        if (self.is_held_out & ~episodes.is_start).sum() < 2:
            raise InputError(
                "The log is too short: it has one episode that ends, and too little else to hold out."
            )
        self.steps = encode_dataset(dataset, ~self.is_held_out)
        self.training_episodes = episodes.select_rows(~self.is_held_out)
        self.training_steps = self.steps.select_rows(~self.is_held_out)
        self.held_out_steps = self.steps.select_rows(self.is_held_out)

        is_validation = np.zeros(len(self.training_steps), bool)
        if len(is_validation) >= _CONFIG.min_validated_row_count:
            training_keys = episode_keys[~self.is_held_out[episodes.is_start]]
            is_validation = split_episodes(self.training_episodes, training_keys, _CONFIG.validation_fraction)
        rng = np.random.default_rng(seed)
        self._search = ModelSearch(self.training_episodes, self.training_steps, is_validation, rng)
        self._has_searched = False

    def fit(self, is_cancelled: Callable[[], bool] = lambda: False) -> Iterator[float]:
        """Search for models of the training rows, yielding the fraction that is done."""
        self._has_searched = True
        return self._search.run(is_cancelled)

    @cached_property
    def selection(self) -> Selection:
        """The results of `fit`, which is run first if it has not been."""
        if not self._has_searched:
            for _ in self.fit():
                pass
        return self._search.select_models()

    @cached_property
    def model_objective(self) -> Objective:
        """The objective in a model, whose rewards lack any time penalty."""
        sequence = SymbolSequence.from_episodes(self.training_episodes, self.steps.vocabulary.quantizer)
        return discount_time_penalty(self.dataset.objective, sequence)
