"""The score of uniformly random actions in a known model: exact if that is cheap, and otherwise sampled."""

import logging
from dataclasses import dataclass
from typing import Final

import numpy as np

from clew.core.lazy import cache_weakly
from clew.core.objective import UNLIMITED
from clew.core.problem import Problem
from clew.core.rule_table import RuleTable
from clew.evaluation.exact import evaluate_exactly
from clew.evaluation.induced_chain import RANDOM_ACTION
from clew.jit.random import spawn_rngs
from clew.simulation.episode import EpisodeRunner
from clew.simulation.metrics import Schedule, TrainingMetrics
from clew.simulation.simulator import Simulator
from clew.training.backends.base import BASELINE_SEED, Baseline
lazy from clew.agents.random_walk import RandomAgent
lazy from clew.simulation.runners import run_compiled_slice

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BaselineConfig:
    """Every result has a baseline, so these limits trade its accuracy for a cost of about 0.1 seconds."""

    # The highest cost of an exact baseline, in edges of the induced chain × steps.
    max_exact_cost: int = 100_000_000
    # With no step limit, a linear solve counts as this many steps, so only very large models are sampled.
    linear_solve_steps: int = 10
    # The size of a sampled baseline.
    sampled_steps: int = 5_000_000
    min_episodes: int = 30


_CONFIG: Final = BaselineConfig()


@cache_weakly
def compute_model_baseline(problem: Problem) -> Baseline:
    edge_count = len(problem.model.outcomes.next_state) * problem.model.actions
    exact_cost = edge_count * (problem.objective.step_limit or _CONFIG.linear_solve_steps)
    if exact_cost > _CONFIG.max_exact_cost:
        return _sample_baseline(problem)
    random_policy = RuleTable.reactive(np.full(len(problem.spaces.allowed), RANDOM_ACTION))
    score, _ = evaluate_exactly(random_policy, problem)
    return Baseline(score.value, score.success)


def _sample_baseline(problem: Problem) -> Baseline:
    objective = problem.objective
    episode_count = max(_CONFIG.sampled_steps // objective.max_steps, _CONFIG.min_episodes)
    logger.debug("Sampling the random baseline from %d episodes", episode_count)
    schedule = Schedule.create(
        max_episodes=episode_count,
        max_total_steps=UNLIMITED,
        pause_episode=UNLIMITED,
        step_limit=objective.max_steps,
        discount=objective.discount,
    )
    metrics = TrainingMetrics.create(schedule)
    agent_rng, environment_rng = spawn_rngs(BASELINE_SEED, 2)
    agent = RandomAgent(agent_rng, problem.spaces.action_mask)
    runner = EpisodeRunner(agent, Simulator.from_problem(problem, environment_rng))
    while not metrics.is_finished():
        run_compiled_slice(runner, metrics, _CONFIG.sampled_steps)
    history = metrics.to_history(abort_reward=0.0)
    success = float(history.goals.sum() / episode_count) if problem.spaces.has_goal else None
    if objective.must_reach_goal and success != 1:
        return Baseline(-np.inf, success)
    return Baseline(float(history.returns.sum() / episode_count), success)
