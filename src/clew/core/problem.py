"""A known model with an objective: the input of solvers and of exact evaluation."""

from collections.abc import Buffer, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clew.array_types import FloatArray
from clew.core.dynamics import Dynamics
from clew.core.objective import Objective, sum_remaining_discounts
from clew.core.pomdp import POMDP
from clew.core.spaces import Ending, Spaces
from clew.core.transitions import InitialDistribution, TransitionTable, validate_outcome_count


@dataclass(frozen=True, eq=False)
class Problem(Dynamics):
    model: POMDP
    objective: Objective
    # Returns a cost in [0, 1] for each state. Solvers avoid costly states, but no score includes the cost.
    compute_inflation_costs: Callable[[], FloatArray] | None = None
    # For a family, the problems of which this one is the union.
    members: Sequence[Problem] = ()
    # Returns a random problem of the same kind, for data augmentation.
    sample_variant: Callable[[np.random.Generator], Problem] | None = None

    @cached_property
    def spaces(self) -> Spaces:  # type: ignore[override]
        return self.model.spaces

    def iter_digest_parts(self) -> Iterator[Buffer]:
        yield f"{self.objective.step_limit} {self.objective.discount}".encode()
        for column in (*self.model.outcomes, *self.model.initial):
            yield column.data

    def to_fully_observed(self) -> Problem:
        return replace(self, model=self.model.to_fully_observed())

    def add_failure_reward(self, failure_reward: float) -> POMDP:
        """Return the model with `failure_reward` added to every outcome that ends in failure."""
        if not failure_reward:
            return self.model
        outcomes = self.model.outcomes
        reward = outcomes.reward + failure_reward * (outcomes.ending == Ending.TERMINATED)
        return replace(self.model, outcomes=outcomes._replace(reward=reward))

    @property
    def abort_reward(self) -> float:
        """The reward of each remaining step after a missing rule. No way to continue earns less."""
        min_reward = self.model.min_reward
        return min(min_reward, 0.0) if self.model.can_terminate else min_reward

    @property
    def trivial_upper_bound(self) -> float:
        """The return of the highest reward at every step, plus the highest terminal reward."""
        outcomes = self.model.outcomes
        continues = outcomes.ending == Ending.CONTINUES
        max_step_reward = float(outcomes.reward.max(where=continues, initial=0))
        max_terminal_reward = float(outcomes.reward.max(where=~continues, initial=0))
        discount_sum = sum_remaining_discounts(self.objective.discount, 0, self.objective.horizon)
        return max_step_reward * discount_sum + max_terminal_reward

    @cached_property
    def min_step_cost(self) -> float:
        """The lowest cost (negated reward) of any outcome, excluding the goal reward."""
        outcomes = self.model.outcomes
        reaches_goal = outcomes.ending == Ending.GOAL
        max_goal_step_reward = outcomes.reward[reaches_goal].max(initial=-np.inf) - self.objective.goal_reward
        max_other_reward = outcomes.reward.max(where=~reaches_goal, initial=-np.inf)
        return -float(max(max_other_reward, max_goal_step_reward))

    @cached_property
    def path_costs(self) -> FloatArray | None:
        """The lowest cost from each state to a goal. None if there is no goal, or some step is free."""
        model = self.model
        if not model.spaces.has_goal or self.min_step_cost <= 0:
            return None
        has_uniform_cost = self.min_step_cost == -model.min_reward
        if has_uniform_cost:
            return model.goal_distances * self.min_step_cost
        reaches_goal = model.outcomes.ending == Ending.GOAL
        costs = -model.outcomes.reward
        costs[reaches_goal] += self.objective.goal_reward
        return model.compute_costs_to(reaches_goal, costs)


def build_union_problem(members: Sequence[Problem], weights: FloatArray | None = None) -> Problem:
    """Return the problem in which each episode takes place in a randomly drawn member.

    The union has the longest horizon and the lowest `failure_step_reward` of any member.

    Args:
        members: Problems with the same spaces.
        weights: The relative probability of each member, of shape (len(members),). Default: uniform.
    """
    probabilities = np.full(len(members), 1 / len(members)) if weights is None else weights / weights.sum()
    model = _build_union_model([member.model for member in members], probabilities)
    objectives = [member.objective for member in members]
    objective = replace(
        max(objectives, key=lambda objective: objective.horizon),
        failure_step_reward=min(objective.failure_step_reward for objective in objectives),
    )
    return Problem(model, objective, members=tuple(members))


def _build_union_model(models: Sequence[POMDP], probabilities: FloatArray) -> POMDP:
    """Concatenate the states of `models`, and mix their initial distributions."""
    validate_outcome_count("the family", sum(len(model.outcomes.reward) for model in models))
    tables = []
    distributions = []
    state_offset = 0
    outcome_offset = 0
    for model, probability in zip(models, probabilities, strict=True):
        table = model.outcomes
        initial = model.initial
        tables.append(
            table._replace(
                indptr=table.indptr[:-1] + outcome_offset, next_state=table.next_state + state_offset
            )
        )
        distributions.append(
            initial._replace(
                probability=probability * initial.probability, state=initial.state + state_offset
            )
        )
        state_offset += model.states
        outcome_offset += len(table.reward)
    outcomes = TransitionTable._make(map(np.concatenate, zip(*tables, strict=True)))
    outcomes = outcomes._replace(indptr=np.append(outcomes.indptr, np.uint32(outcome_offset)))
    initial = InitialDistribution._make(map(np.concatenate, zip(*distributions, strict=True)))
    return POMDP(models[0].spaces, outcomes, initial)
