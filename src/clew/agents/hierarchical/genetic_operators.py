"""The genetic algorithm that evolves one DRGA subagent's policies (section 4.2 of the paper).

Parents are the elites plus a roulette-wheel sample. They are paired at random for multi-point crossover,
and then each gene may mutate. A chromosome has an action for each observation, followed by the subgoal.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.jit.compiler import jit_struct
from clew.jit.random import Rng, draw_index, draw_uniform, sample_weighted

type Chromosomes = NDArray[np.uint16]  # The last axis is the locus, of length observation_count + 1.


@jit_struct
class GeneticOperators(NamedTuple):
    rng: Rng
    elite_count: int
    crossover_point_count: int
    crossover_rate: float
    mutation_rate: float
    alleles: IntArray  # (observation_count, action_count): each row begins with the allowed actions.
    allele_counts: IntArray  # (observation_count,): the number of allowed actions.
    # Scratch arrays, with one entry for each member of the population.
    parents: IntArray
    roulette_weights: FloatArray
    offspring: Chromosomes

    @classmethod
    def create(
        cls,
        rng: Rng,
        allowed: BoolArray,
        *,
        population_size: int,
        elite_count: int,
        crossover_point_count: int,
        crossover_rate: float,
        mutation_rate: float,
    ) -> GeneticOperators:
        """Allocate the operators.

        Args:
            allowed: (observation_count, action_count). The actions that a gene may take.
            elite_count: The number of fittest policies that are always parents.
            crossover_rate: The probability of crossover for each pair of parents.
            mutation_rate: The probability that a gene is resampled.
        """
        return cls(
            rng=rng,
            elite_count=elite_count,
            crossover_point_count=crossover_point_count,
            crossover_rate=crossover_rate,
            mutation_rate=mutation_rate,
            alleles=np.argsort(~allowed, axis=1, kind="stable"),
            allele_counts=allowed.sum(axis=1),
            parents=np.zeros(population_size, np.int64),
            roulette_weights=np.zeros(population_size),
            offspring=np.zeros((population_size, len(allowed) + 1), np.uint16),
        )

    def sample_gene(self, locus: int) -> int:
        """Return a random allowed action for the observation `locus`, or at the last locus, a subgoal."""
        observation_count = len(self.alleles)
        if locus == observation_count:
            return draw_index(self.rng, observation_count)
        return self.alleles[locus, draw_index(self.rng, self.allele_counts[locus])]  # type: ignore[no-any-return]

    def evolve_population(self, population: Chromosomes, fitness: FloatArray) -> None:
        """Replace `population` by its offspring, given `fitness` of shape (population_size,)."""
        population_size, locus_count = population.shape
        self.select_parents(fitness)
        for child in range(population_size):
            for locus in range(locus_count):
                self.offspring[child, locus] = population[self.parents[child], locus]

        for child in range(0, population_size - 1, 2):
            if draw_uniform(self.rng) < self.crossover_rate:
                self.apply_crossover(self.offspring[child], self.offspring[child + 1])

        for child in range(population_size):
            for locus in range(locus_count):
                if draw_uniform(self.rng) < self.mutation_rate:
                    population[child, locus] = self.sample_gene(locus)
                else:
                    population[child, locus] = self.offspring[child, locus]

    def select_parents(self, fitness: FloatArray) -> None:
        """Fill `parents` with the elites and a roulette-wheel sample, in random order."""
        population_size = len(fitness)

        # Sort by decreasing fitness, with ties in index order, so that the elites come first.
        for policy in range(population_size):
            rank = 0
            for other in range(population_size):
                rank += fitness[other] > fitness[policy] or (
                    fitness[other] == fitness[policy] and other < policy
                )
            self.parents[rank] = policy

        # Shift negative fitness up to zero, and sample the other parents in proportion to it.
        baseline = 0.0
        for policy in range(population_size):
            baseline = min(baseline, fitness[policy])
        total_weight = 0.0
        for policy in range(population_size):
            self.roulette_weights[policy] = fitness[policy] - baseline
            total_weight += self.roulette_weights[policy]
        for index in range(self.elite_count, population_size):
            self.parents[index] = sample_weighted(self.rng, self.roulette_weights, total_weight)

        # A Fisher-Yates shuffle makes adjacent parents random pairs.
        for index in range(population_size - 1, 0, -1):
            other = draw_index(self.rng, index + 1)
            self.parents[index], self.parents[other] = self.parents[other], self.parents[index]

    def apply_crossover(self, first: Chromosomes, second: Chromosomes) -> None:
        """Swap alternate segments of two chromosomes, between distinct random crossover points."""
        remaining_point_count = self.crossover_point_count
        is_swapping = False
        for locus in range(1, len(first)):
            if draw_index(self.rng, len(first) - locus) < remaining_point_count:
                remaining_point_count -= 1
                is_swapping = not is_swapping
            if is_swapping:
                first[locus], second[locus] = second[locus], first[locus]
