"""DRGA, the delayed reward-based genetic algorithm (Yamashiro, Ueno and Takeda, sections 4.1 to 4.5).

There is one subagent for each observation, which has control whenever an option starts on that observation.
It holds a population of memoryless policies with subgoals, and selects one by Boltzmann sampling over their
Q-values. Offline Q(λ) updates those values after each trial (episode). At the end of a generation they are
the fitness from which the next population is bred.
"""

import math
from typing import Annotated, Any, Final, NamedTuple

import numpy as np
from msgspec import Meta

from clew.agents.base import Brief, Learner
from clew.agents.hierarchical.boltzmann import BoltzmannTable
from clew.agents.hierarchical.genetic_operators import Chromosomes, GeneticOperators
from clew.agents.hierarchical.subagents import Subagents
from clew.agents.options import OptionExecutor, OptionResult
from clew.agents.update_rules import compute_lambda_return, interpolate
from clew.algorithm_config import Extras
from clew.array_types import FloatArray, IndexArray, IntArray
from clew.core.rule_table import NO_RULE, RuleTable
from clew.core.spaces import ABANDON, Ending
from clew.errors import InputError
from clew.jit.compiler import jit_inline, jit_kernel, jit_struct, to_signed, to_unsigned
from clew.jit.random import Rng
from clew.jit.records import Record, to_record
from clew.settings import Fraction, NonNegativeInt, PositiveFloat, PositiveInt, Real

MAX_GENE_COUNT: Final = 300_000_000
_MAX_ACTION_COUNT: Final = 2**16  # A gene is a uint16.
_MAX_PERIOD_COUNT: Final = 1000  # With more generations than this, training metrics use default periods.


class Drga(Learner, frozen=True):
    """Evolves reusable memoryless policies, and learns which to start on each observation."""

    population: Annotated[int, Meta(ge=2, le=2000), "N_P: the number of policies in each subagent."] = 30
    elites: Annotated[NonNegativeInt, "N_e: the number of fittest policies that are always parents."] = 4
    crossover_rate: Annotated[Fraction, "C_p: the probability of crossover for a pair of parents."] = 0.9
    crossover_points: Annotated[int, Meta(ge=1, le=3), "The number of points in a crossover."] = 2
    mutation_rate: Annotated[Fraction, "M_p: the probability that a gene is resampled."] = 0.15
    gamma: Annotated[Fraction, "γ: the discount factor for each transfer of control."] = 0.7
    alpha: Annotated[Fraction, "α: the learning rate."] = 0.15
    trace_decay: Annotated[Fraction, "λ: the weight of later returns."] = 0.4
    temperature: Annotated[PositiveFloat, "T: the Boltzmann temperature."] = 3.0
    generations: Annotated[
        int, Meta(ge=1, le=1_000_000), "The number of generations in the default schedule."
    ] = 100
    first_trials: Annotated[PositiveInt, "SIZE_T, the number of trials, in the first generation."] = 1000
    added_trials: Annotated[NonNegativeInt, "The increase in SIZE_T with each generation."] = 100
    most_trials: Annotated[PositiveInt, "The maximum of SIZE_T."] = 7500
    goal_scale: Annotated[Real, "Equation 6: the goal reward is this × (remaining steps)²."] = 0.1
    subgoal_scale: Annotated[
        Real, "Equation 7: a subgoal's reward is this × the number of distinct observations."
    ] = 1.0
    remember: Annotated[
        bool, "Cache the outcomes of policies in a deterministic world. Results are the same."
    ] = True

    def __post_init__(self) -> None:
        if self.elites > self.population:
            raise InputError(
                f"Bad drga parameter elites: {self.elites} is more than the population, {self.population}."
            )

    def schedule(self) -> int:
        return sum(_count_trials(self, generation) for generation in range(self.generations))

    def get_period_ends(self, episode_count: int) -> IntArray | None:
        ends = np.cumsum([_count_trials(self, generation) for generation in range(_MAX_PERIOD_COUNT)])
        if ends[-1] < episode_count:
            return None
        return np.append(ends[ends < episode_count], episode_count)

    def build(self, brief: Brief) -> OptionExecutor:
        subagent_count = brief.observations
        locus_count = brief.observations + 1
        policies_shape = (subagent_count, self.population, locus_count)
        gene_count = math.prod(policies_shape)
        if brief.actions > _MAX_ACTION_COUNT:
            raise InputError(f"drga supports at most {_MAX_ACTION_COUNT:,} actions; got {brief.actions:,}.")
        if gene_count > MAX_GENE_COUNT:
            raise InputError(
                f"drga would need {gene_count:,} genes for {brief.observations:,} observations; the limit is "
                f"{MAX_GENE_COUNT:,}. It is meant for worlds with few observations, as with --sensor walls."
            )
        operators = GeneticOperators.create(
            brief.rng,
            brief.spaces.allowed,
            population_size=self.population,
            elite_count=self.elites,
            crossover_point_count=self.crossover_points,
            crossover_rate=self.crossover_rate,
            mutation_rate=self.mutation_rate,
        )
        agent = DrgaAgent(
            config=to_record(self),
            rng=brief.rng,
            policies=np.empty(policies_shape, np.uint16),
            q=BoltzmannTable.create(subagent_count, self.population, self.temperature),
            operators=operators,
            best_policies=np.zeros((subagent_count, locus_count), np.uint16),
            trial_options=np.zeros((brief.max_steps + 1, 2), np.uint32),
            trial_rewards=np.zeros(brief.max_steps + 1),
            scalars=_DrgaScalars.create(max_steps=brief.max_steps, has_goal=brief.spaces.has_goal),
        )
        _initialize_policies(operators, agent.policies)
        return OptionExecutor.create(agent, cacheable=self.remember)

    def extras(self, agent: Any, brief: Brief) -> Extras:
        return {"subagents": agent.agent.build_subagents()}

    def resize_agent(self, agent: Any, brief: Brief) -> Any:
        executor = super().resize_agent(agent, brief)
        resized: DrgaAgent = executor.agent
        # Copying left each subgoal at the locus of the first new observation. Move it to the last locus.
        old_count = len(agent.agent.policies)
        policies = resized.policies[:old_count]
        policies[:, :, -1] = policies[:, :, old_count]
        policies[:, :, old_count] = resized.policies[-1, :, old_count]  # A new subagent's random actions.
        best_policies = resized.best_policies[:old_count]
        best_policies[:, -1] = best_policies[:, old_count]
        best_policies[:, old_count] = 0
        return executor


@jit_inline
def _count_trials(config: Drga, generation: int) -> int:
    """Return SIZE_T, the number of trials in `generation`."""
    return min(config.first_trials + config.added_trials * generation, config.most_trials)


@jit_kernel
def _initialize_policies(operators: GeneticOperators, policies: Chromosomes) -> None:
    for subagent in range(policies.shape[0]):
        for policy in range(policies.shape[1]):
            for locus in range(policies.shape[2]):
                policies[subagent, policy, locus] = operators.sample_gene(locus)


class _DrgaScalars(Record):
    max_steps: int
    has_goal: bool
    min_mean_reward: float  # The lowest mean reward per step of any option so far, and at most 0.
    generation: int
    trial: int  # Within the generation.
    option_count: int  # Within the trial.
    step_count: int  # Within the trial.


@jit_struct
class DrgaAgent(NamedTuple):
    """An `OptionAgent`. A subagent's index is the observation on which it takes control."""

    config: Drga
    rng: Rng
    policies: Chromosomes  # (subagent_count, population_size, locus_count)
    q: BoltzmannTable  # (subagent_count, population_size)
    operators: GeneticOperators
    best_policies: Chromosomes  # (subagent_count, locus_count): from the last complete generation.
    trial_options: IndexArray  # (max_steps + 1, 2): the subagent and policy of each option in this trial.
    trial_rewards: FloatArray  # (max_steps + 1,): the reward of each option in this trial.
    scalars: _DrgaScalars

    def get_revision(self) -> int:
        return self.scalars.generation

    def begin_episode(self, progress: float) -> None:
        self.scalars.option_count = 0
        self.scalars.step_count = 0

    def choose_policy(self, observation: int) -> int:
        scalars = self.scalars
        policy = to_unsigned(self.q.sample_column(self.rng, observation))
        option = to_unsigned(scalars.option_count)
        self.trial_options[option, 0] = observation
        self.trial_options[option, 1] = policy
        self.trial_rewards[option] = 0.0
        scalars.option_count += 1

        # A policy whose subgoal is its start observation cannot start, and ends the trial (footnote 5).
        subgoal_locus = len(self.policies)
        cannot_start = self.policies[observation, policy, subgoal_locus] == observation
        if cannot_start and not scalars.has_goal:
            # If rewards are negative, ending the trial early must not increase the return.
            self.trial_rewards[option] = scalars.min_mean_reward * (scalars.max_steps - scalars.step_count)
        return ABANDON if cannot_start else to_signed(policy)

    def observe_execution(self, result: OptionResult) -> None:
        """Reward the option by equations 6 and 7, or with the environment's rewards if it has no goal."""
        scalars = self.scalars
        scalars.step_count += result.step_count
        option = to_unsigned(scalars.option_count - 1)
        if not scalars.has_goal:
            self.trial_rewards[option] = result.reward
            scalars.min_mean_reward = min(scalars.min_mean_reward, result.reward / result.step_count)
        elif result.ending == Ending.GOAL:
            remaining_steps = scalars.max_steps - scalars.step_count
            self.trial_rewards[option] = self.config.goal_scale * remaining_steps**2
        elif result.ending == Ending.CONTINUES:
            self.trial_rewards[option] = self.config.subgoal_scale * result.distinct_observation_count

    def end_episode(self) -> None:
        self.update_q_values()
        self.scalars.trial += 1
        if self.scalars.trial == _count_trials(self.config, self.scalars.generation):
            self.advance_generation()

    def update_q_values(self) -> None:
        """Apply offline Q(λ), equations 4 and 5, from the trial's last option to its first."""
        config = self.config
        lambda_return = 0.0
        next_max_q = 0.0
        for option in range(self.scalars.option_count - 1, -1, -1):
            subagent = self.trial_options[option, 0]
            policy = self.trial_options[option, 1]
            lambda_return = compute_lambda_return(
                self.trial_rewards[option], config.gamma, config.trace_decay, next_max_q, lambda_return
            )
            value = interpolate(self.q.rows[subagent].value[policy], lambda_return, config.alpha)
            self.q.set_value(subagent, policy, value)
            next_max_q = self.q.rows[subagent].best_value

    def advance_generation(self) -> None:
        """Save each subagent's best policy, evolve its population, and reset its Q-values."""
        for subagent in range(len(self.policies)):
            q_row = self.q.rows[subagent]
            for locus in range(self.best_policies.shape[1]):
                self.best_policies[subagent, locus] = self.policies[subagent, q_row.best_column, locus]
            self.operators.evolve_population(self.policies[subagent], q_row.value[: self.q.column_count])
            self.q.clear_row(subagent)
        self.scalars.generation += 1
        self.scalars.trial = 0

    def build_subagents(self) -> Subagents:
        """Take each subagent's best policy from the last complete generation, or else from the first."""
        observations = np.arange(len(self.policies))
        if self.scalars.generation:
            chromosomes = self.best_policies
        else:
            chromosomes = self.policies[observations, self.q.rows["best_column"]]
        actions = chromosomes[:, :-1].astype(np.int64)
        subgoals = chromosomes[:, -1].astype(np.int64)
        actions[subgoals == observations] = NO_RULE  # These policies cannot start.
        return Subagents(
            actions,
            subgoals,
            next_subagents=subgoals,
            initial_subagents=observations,
            has_observation_labels=True,
        )

    def controller(self) -> RuleTable:
        return self.build_subagents().to_rule_table()
