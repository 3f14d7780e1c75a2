"""An input-output hidden Markov model (Bengio and Frasconi, 1995), fitted by the Baum-Welch algorithm.

An action leads from a state along an *edge* to a reward symbol and a next state, which emits a record. In a
*confounded* model the state also emits the next action, as it does if the logging policy could see it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Final, NamedTuple

import numpy as np

from clew.algorithms.counting import count_unique, sum_by_index
from clew.algorithms.csr import build_indptr, expand_csr_rows
from clew.array_types import FloatArray, IntArray
from clew.jit.random import Rng
from clew.model_learning.latent.emissions import Emissions, FactoredEmissions, SparseEmissions
from clew.model_learning.latent.forward_backward import (
    EmissionTable,
    ExpectedCounts,
    Lattice,
    Transitions,
    run_backward,
    run_forward,
    sample_states,
)
from clew.model_learning.latent.steps import Steps, Vocabulary

# A state-action's pseudo-count of jumps, when predicting new steps, sampling states, and counting edges.
PREDICTION_JUMP_COUNT: Final = 0.3
SAMPLING_JUMP_COUNT: Final = 0.01
_COUNTING_JUMP_COUNT: Final = 1e-9
# The weight of a prior model's counts. They matter only where the steps themselves have none.
PRIOR_WEIGHT: Final = 1e-5
_BEHAVIOR_BACKOFF_WEIGHT: Final = 4


class Edges(NamedTuple):
    """The expected counts of the edges, sorted by key."""

    key: IntArray  # ((action * symbol_count + symbol) * state_count + state) * state_count + next_state
    counts: FloatArray
    reward_sum: FloatArray

    def add(self, other: Edges, weight: float = 1) -> Edges:
        """Return the union with `other`, whose counts are multiplied by `weight`."""
        keys = count_unique(np.append(self.key, other.key))
        counts = sum_by_index(keys.inverse, np.append(self.counts, weight * other.counts))
        return Edges(
            keys.keys,
            counts,
            sum_by_index(keys.inverse, np.append(self.reward_sum, weight * other.reward_sum)),
        )


class EdgeParts(NamedTuple):
    action: IntArray
    symbol: IntArray
    state: IntArray
    next_state: IntArray


class Posterior(NamedTuple):
    lattice: Lattice
    transitions: Transitions
    emissions: EmissionTable

    @property
    def log_likelihoods(self) -> FloatArray:
        """For each row, given the rows before it."""
        return np.log(self.lattice.row_likelihood)

    def list_elements(self) -> tuple[IntArray, IntArray]:
        """Return the row and the state of each element of the lattice."""
        entries, rows = expand_csr_rows(self.emissions.indptr, self.emissions.row_context)
        return rows, self.emissions.state[entries]

    def sample_states(self, rng: np.random.Generator) -> IntArray:
        states = np.zeros(len(self.lattice.action), np.int64)
        sample_states(*self, Rng.create(state=rng.integers(2**63)), states)
        return states


@dataclass(frozen=True, eq=False)
class LatentModel:
    """Expected counts. State 0 comes before an episode's first row, and after termination.

    Attributes:
        behavior_counts: (group_count, action_count, state_count), if the model is confounded. With one group,
            the action depends on the state alone, and otherwise also on `Steps.behavior_group`.
    """

    vocabulary: Vocabulary
    state_count: int
    edges: Edges
    emissions: Emissions
    behavior_counts: FloatArray | None = None

    @classmethod
    def from_states(
        cls, steps: Steps, state_keys: IntArray, is_sparse: bool, is_confounded: bool
    ) -> LatentModel:
        """Count a model in which rows with equal `state_keys`, which are not negative, have one state."""
        groups = count_unique(np.append(np.where(steps.is_terminal, -1, state_keys), -1))
        states = groups.inverse[:-1]
        state_count = len(groups.keys)
        emissions: Emissions
        if is_sparse:
            emissions = SparseEmissions.from_states(steps, states, state_count)
            state_count = int(emissions.state.max()) + 1
        else:
            emissions = FactoredEmissions.from_states(steps, states, state_count)
        behavior_counts = None
        if is_confounded:
            shape = (1, steps.vocabulary.action_count, state_count)
            keys = (steps.next_action * state_count + states)[steps.next_action >= 0]
            behavior_counts = sum_by_index(keys, None, shape[1] * shape[2]).reshape(shape)
        return cls(
            steps.vocabulary,
            state_count,
            _count_edges(steps, states, state_count),
            emissions,
            behavior_counts,
        )

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.emissions, SparseEmissions)

    @property
    def is_confounded(self) -> bool:
        return self.behavior_counts is not None

    def describe(self) -> str:
        kind = ("sparse" if self.is_sparse else "dense") + (", confounded" if self.is_confounded else "")
        return f"{self.state_count - 1} states ({kind})"

    @cached_property
    def edge_parts(self) -> EdgeParts:
        count = self.state_count
        shape = (self.vocabulary.input_count, len(self.vocabulary.symbol_endings), count, count)
        return EdgeParts(*np.unravel_index(self.edges.key, shape))

    @cached_property
    def action_totals(self) -> FloatArray:
        """(input_count, state_count): how often each action was taken in each state."""
        keys = self.edge_parts.action * self.state_count + self.edge_parts.state
        totals = sum_by_index(keys, self.edges.counts, self.vocabulary.input_count * self.state_count)
        return totals.reshape(-1, self.state_count)

    def blur(self, weight: float) -> LatentModel:
        """Connect all states, with `weight` times each symbol's counts. EM cannot create an edge."""
        parts = self.edge_parts
        count = self.state_count
        groups = count_unique(self.edges.key // count**2)
        group_counts = sum_by_index(groups.inverse, self.edges.counts)
        group_rewards = sum_by_index(groups.inverse, self.edges.reward_sum)
        is_start = sum_by_index(groups.inverse, parts.state) == 0
        is_terminal = sum_by_index(groups.inverse, parts.next_state) == 0
        is_boundary = np.arange(count) == 0
        has_edge = (is_boundary[:, None] == is_start[:, None, None]) & (
            is_boundary == is_terminal[:, None, None]
        )
        group, state, next_state = np.nonzero(has_edge)
        fraction = 1 / np.bincount(group)[group]
        keys = (groups.keys[group] * count + state) * count + next_state
        uniform = Edges(keys, fraction * group_counts[group], fraction * group_rewards[group])
        return replace(self, edges=self.edges.add(uniform, weight))

    def cover_steps(self, steps: Steps, rng: np.random.Generator) -> LatentModel:
        """Add the edges of a sample of the states of `steps`, so that the model can explain them."""
        states = self.filter(steps, SAMPLING_JUMP_COUNT).sample_states(rng)
        return replace(self, edges=self.edges.add(_count_edges(steps, states, self.state_count)))

    def filter(self, steps: Steps, jump_count: float = PREDICTION_JUMP_COUNT) -> Posterior:
        """Run the forward pass."""
        parts = self.edge_parts
        totals = self.action_totals + jump_count
        visit_counts = sum_by_index(parts.next_state, self.edges.counts, self.state_count) + 0.1
        visit_counts[0] = visit_counts[1:].sum()  # A terminal symbol can lead only to state 0.
        symbol_shape = (self.vocabulary.input_count, len(self.vocabulary.symbol_endings))
        symbol_counts = (
            sum_by_index(
                parts.action * symbol_shape[1] + parts.symbol,
                self.edges.counts,
                symbol_shape[0] * symbol_shape[1],
            ).reshape(symbol_shape)
            + 1 / symbol_shape[1]
        )
        transitions = Transitions(
            indptr=build_indptr(self.edges.key // self.state_count, symbol_counts.size * self.state_count),
            next_state=np.ascontiguousarray(parts.next_state),
            probability=self.edges.counts / totals[parts.action, parts.state],
            jump_probability=jump_count / totals,
            jump_symbol_probability=symbol_counts / symbol_counts.sum(axis=1, keepdims=True),
            jump_target_probability=visit_counts / visit_counts[0],
        )
        emissions = self.emissions.tabulate(steps)
        indptr = np.append(0, np.diff(emissions.indptr)[emissions.row_context].cumsum())
        behavior_index, behavior_likelihood = self._tabulate_behavior(steps)
        lattice = Lattice(
            action=steps.action,
            symbol=steps.symbol,
            is_first=steps.is_first,
            behavior_index=behavior_index,
            behavior_likelihood=behavior_likelihood,
            indptr=indptr,
            forward=np.empty(indptr[-1]),
            backward=np.empty(indptr[-1]),
            row_likelihood=np.empty(len(steps)),
            scratch=np.zeros(self.state_count),
        )
        run_forward(lattice, transitions, emissions)
        return Posterior(lattice, transitions, emissions)

    def _tabulate_behavior(self, steps: Steps) -> tuple[IntArray, FloatArray]:
        """Return `Lattice.behavior_index` and `behavior_likelihood`. Index 0 is for rows with no action."""
        ones = np.ones((1, self.state_count))
        counts = self.behavior_counts
        if counts is None:
            return np.zeros(len(steps), np.int64), ones
        action_count = self.vocabulary.action_count
        pooled = counts.sum(axis=0) + 0.1 / action_count
        smoothed = counts + _BEHAVIOR_BACKOFF_WEIGHT * pooled / pooled.sum(axis=0)
        probabilities = smoothed / smoothed.sum(axis=1, keepdims=True)
        groups = steps.behavior_group if len(counts) > 1 else 0
        indexes = np.where(steps.next_action < 0, 0, 1 + groups * action_count + steps.next_action)
        return indexes, np.vstack([ones, probabilities.reshape(-1, self.state_count)])

    def run_em_step(
        self, steps: Steps, row_weights: FloatArray | None = None, prior: LatentModel | None = None
    ) -> tuple[LatentModel, Posterior]:
        """Return the next model, and this model's posterior.

        Args:
            row_weights: What each row adds to the counts. Default: 1.
            prior: A model with the same edges, whose counts are added with PRIOR_WEIGHT.
        """
        posterior = self.filter(steps, _COUNTING_JUMP_COUNT)
        posterior.lattice.backward.fill(1)
        counts = ExpectedCounts(
            edge=np.zeros_like(self.edges.counts) if prior is None else PRIOR_WEIGHT * prior.edges.counts,
            edge_reward=np.zeros_like(self.edges.counts)
            if prior is None
            else PRIOR_WEIGHT * prior.edges.reward_sum,
            emission=np.zeros(len(posterior.emissions.state)),
            behavior=np.zeros_like(posterior.lattice.behavior_likelihood),
        )
        run_backward(
            *posterior, np.ones(len(steps)) if row_weights is None else row_weights, steps.reward, counts
        )
        prior_emissions: Any = prior and prior.emissions
        behavior_counts = self.behavior_counts
        model = replace(
            self,
            edges=Edges(self.edges.key, counts.edge, counts.edge_reward),
            emissions=self.emissions.refit(steps, counts.emission, prior_emissions, PRIOR_WEIGHT),
            behavior_counts=None
            if behavior_counts is None
            else counts.behavior[1:].reshape(behavior_counts.shape),
        )
        return model, posterior


def _count_edges(steps: Steps, states: IntArray, state_count: int) -> Edges:
    inputs = steps.action * len(steps.vocabulary.symbol_endings) + steps.symbol
    keys = count_unique((inputs * state_count + np.roll(states, 1) * ~steps.is_first) * state_count + states)
    return Edges(keys.keys, keys.counts.astype(float), sum_by_index(keys.inverse, steps.reward))
