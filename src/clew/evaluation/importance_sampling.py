"""Bound a controller's value with no model, by weighted per-decision importance sampling.

Each logged episode counts for as long as its actions are the controller's, with a weight of one over their
probability (Precup, Sutton and Singh, 2000). From the step at which too few episodes are left, nothing is
known but the range of the rewards. So the interval is narrow only for short episodes, or for a controller
that is close to the logging policy.
"""

from typing import Final, NamedTuple

import numpy as np

from clew.array_types import FloatArray, IntArray
from clew.core.episodes import Episodes
from clew.core.rule_table import RuleTable
from clew.evaluation.logged_returns import LoggedReturns

_MIN_EFFECTIVE_EPISODE_COUNT: Final = 15
_MIN_DEFICIT_ERRORS: Final = 4  # A smaller loss of weight, in standard errors, is taken for chance.
_REPLICATE_COUNT: Final = 64
_CRITICAL_VALUE: Final = 2.1  # Student's t, for that many episodes.


class ModelFreeBounds(NamedTuple):
    low: float
    high: float
    step_count: int  # How many steps enough episodes followed the controller for.


def compute_model_free_bounds(
    table: RuleTable,
    episodes: Episodes,
    start_rows: IntArray,
    action_probability: FloatArray,
    returns: LoggedReturns,
    rng: np.random.Generator,
) -> ModelFreeBounds:
    """Return a 95% interval from the episodes that begin at `start_rows`.

    Args:
        action_probability: For each row, the logging policy's probability of the action that led to it.
    """
    has_next = np.append(~episodes.is_start[1:], False)
    rows = start_rows
    nodes = np.zeros(len(rows), np.int64)
    # The first row is the estimate, and the others are replicates of a Bayesian bootstrap.
    weights = rng.exponential(size=(1 + _REPLICATE_COUNT, len(rows)))
    weights[0] = 1
    weights /= weights.sum(axis=1, keepdims=True)
    totals = np.zeros((2, len(weights)))  # The lower and the upper bound.
    survival = np.ones(len(weights))
    timestep = 0
    while timestep < returns.objective.horizon and survival[0] > 0:
        observations = episodes.observation[rows]
        next_actions = episodes.action[rows + has_next[rows]]
        is_followed = has_next[rows] & (table.action[nodes, observations] == next_actions)
        recorded_weights = weights @ has_next[rows]
        nodes = table.target[nodes, observations][is_followed]
        rows = rows[is_followed] + 1
        weights = weights[:, is_followed] / action_probability[rows]
        weight_sums = weights.sum(axis=1)
        if not len(rows) or weight_sums[0] ** 2 < _MIN_EFFECTIVE_EPISODE_COUNT * np.square(weights[0]).sum():
            break
        weights /= weight_sums[:, None]
        # The weights keep their sum, unless the logging policy never takes the action in some situations.
        coverage = np.minimum(weight_sums / recorded_weights, 1)
        if coverage[0] + _MIN_DEFICIT_ERRORS * coverage[1:].std() < 1 - 1e-9:
            totals += np.outer(returns.compute_untried_range(timestep), survival * (1 - coverage))
            survival *= coverage
        totals += survival * returns.objective.discount**timestep * (weights @ episodes.reward[rows])
        survival *= weights @ ~episodes.is_terminal[rows]
        timestep += 1
    low, high = totals + np.outer(returns.compute_return_range(timestep), survival)
    return ModelFreeBounds(
        float(low[0] - _CRITICAL_VALUE * low[1:].std()),
        float(high[0] + _CRITICAL_VALUE * high[1:].std()),
        timestep,
    )
