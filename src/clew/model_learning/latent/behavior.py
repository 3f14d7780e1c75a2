"""Model the logging policy, from the actions that it took."""

from dataclasses import dataclass
from typing import Final

import numpy as np
from scipy.special import xlogy

from clew.algorithms.counting import count_unique, sum_by_index
from clew.array_types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class BehaviorConfig:
    # A split must gain this many nats for each action. Lower follows the policy more closely, and overfits.
    min_gain_per_action: float = 4.0
    max_depth: int = 6
    # The weights of the coarser prediction that are tried, in pseudo-counts. The last ignores the context.
    backoff_weights: tuple[float, ...] = (0.1, 1, 4, 16, 64, 256, 1024, 1e12)


_CONFIG: Final = BehaviorConfig()


def partition_by_action(codes: IntArray, training_rows: IntArray, actions: IntArray) -> IntArray:
    """Grow a classification tree that predicts `actions`, and return the leaf of every row of `codes`.

    Args:
        codes: (row_count, feature_count). Each split is a threshold on one column.
        training_rows: The row in which each of `actions` was chosen.
    """
    action_count = int(actions.max()) + 1
    code_counts = codes.max(axis=0) + 1
    leaves = np.zeros(len(codes), np.int64)
    for _ in range(_CONFIG.max_depth):
        is_above = np.zeros(len(codes), bool)
        for leaf in range(leaves.max() + 1):
            is_selected = leaves[training_rows] == leaf
            leaf_codes = codes[training_rows[is_selected]]
            leaf_actions = actions[is_selected]
            best_split = None
            best_gain = _CONFIG.min_gain_per_action * action_count
            for index, code_count in enumerate(code_counts):
                keys = leaf_codes[:, index] * action_count + leaf_actions
                counts = np.bincount(keys, minlength=code_count * action_count).reshape(-1, action_count)
                below = counts.cumsum(axis=0)
                gains = _sum_log_likelihood(below) + _sum_log_likelihood(below[-1] - below)
                gains -= _sum_log_likelihood(below[-1:])
                if gains.max() > best_gain:
                    best_gain = gains.max()
                    best_split = (index, gains.argmax())
            if best_split:
                is_above[leaves == leaf] = codes[leaves == leaf, best_split[0]] > best_split[1]
        if not is_above.any():
            break
        leaves = count_unique(2 * leaves + is_above).inverse
    return leaves


def _sum_log_likelihood(counts: IntArray) -> FloatArray:
    totals = counts.sum(axis=1)
    return np.asarray(xlogy(counts, counts).sum(axis=1) - xlogy(totals, totals))


def predict_outcomes(outcomes: IntArray, contexts: list[IntArray], is_counted: BoolArray) -> list[FloatArray]:
    """Return the probability of each row's outcome given none of `contexts`, the first, the first two...

    Each prediction counts the rows in `is_counted`, other than the row itself, and backs off to the one
    before. The weight of that is the one that best predicts those rows.
    """
    outcome_count = int(outcomes.max()) + 1
    probabilities = np.full(len(outcomes), 1 / outcome_count)
    groups = np.zeros_like(outcomes)
    predictions = []
    for context in (groups, *contexts):
        groups = count_unique(groups * (context.max() + 1) + context).inverse
        pairs = count_unique(groups * outcome_count + outcomes).inverse
        pair_counts = sum_by_index(pairs, is_counted)[pairs] - is_counted
        group_counts = sum_by_index(groups, is_counted)[groups] - is_counted
        probabilities = max(
            [
                (pair_counts + weight * probabilities) / (group_counts + weight)
                for weight in _CONFIG.backoff_weights
            ],
            key=lambda candidate: np.log(candidate[is_counted]).sum(),
        )
        predictions.append(probabilities)
    return predictions
