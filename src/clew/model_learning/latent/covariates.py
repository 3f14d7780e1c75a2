"""Condition on the discrete features that act on the reward directly, such as a machine's load.

A dense model must otherwise copy each hidden state for each of their values, which leaves EM with many more
parameters and local optima. As a part of the action they need no state, and the likelihood stays comparable.
"""

from dataclasses import replace
from typing import Final, NamedTuple, Self

import numpy as np

from clew.algorithms.counting import count_unique
from clew.array_types import IntArray
from clew.model_learning.latent.model import SAMPLING_JUMP_COUNT, LatentModel
from clew.model_learning.latent.relevance import compute_mutual_information
from clew.model_learning.latent.steps import Steps

_MAX_VALUE_COUNT: Final = 8  # Of all covariates together.
# A feature is a covariate if the next reward reveals this fraction of its entropy. A noisy sensor's is less.
_MIN_REVEALED_FRACTION: Final = 0.2
_BLUR_WEIGHT: Final = 1e-3


class Covariates(NamedTuple):
    record_value: IntArray  # For each record, and each pseudo-record: the combination of the covariates.

    @classmethod
    def from_steps(cls, steps: Steps) -> Self:
        vocabulary = steps.vocabulary
        rows = np.flatnonzero(steps.next_action >= 0)
        values = np.zeros(vocabulary.record_count + 2, np.int64)
        for bins, record_codes in zip(vocabulary.bins, vocabulary.record_codes.T, strict=True):
            codes = np.append(record_codes, record_codes[[0, 0]])
            combined = count_unique(values * len(bins.values) + codes).inverse
            if bins.is_merged or combined.max() >= _MAX_VALUE_COUNT:
                continue
            column = codes[steps.record[rows]]
            given = steps.next_action[rows] * _MAX_VALUE_COUNT + values[steps.record[rows]]
            entropy = compute_mutual_information(column, column, given)
            information = compute_mutual_information(column, steps.symbol[rows + 1], given)
            if information > _MIN_REVEALED_FRACTION * entropy > 0:
                values = combined
        return cls(values)

    @property
    def value_count(self) -> int:
        return int(self.record_value.max()) + 1

    def condition_steps(self, steps: Steps) -> Steps:
        """Return `steps` with each action replaced by `action * value_count + value`."""
        count = self.value_count
        action_count = steps.vocabulary.action_count
        action = steps.action * count + np.roll(self.record_value[steps.record], 1)
        return replace(
            steps,
            vocabulary=steps.vocabulary._replace(action_count=action_count * count, covariate_count=count),
            action=np.where(steps.is_first, steps.action + action_count * (count - 1), action),
        )

    def expand_model(self, model: LatentModel, steps: Steps, rng: np.random.Generator) -> LatentModel:
        """Convert a model of `condition_steps(steps)` to one whose states include the covariates."""
        states = model.filter(self.condition_steps(steps), SAMPLING_JUMP_COUNT).sample_states(rng)
        state_keys = states * self.value_count + self.record_value[steps.record]
        return LatentModel.from_states(steps, state_keys, False, model.is_confounded).blur(_BLUR_WEIGHT)
