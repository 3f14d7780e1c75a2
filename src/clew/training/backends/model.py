"""The backend for a known model, in which scores are exact and simulation is compiled."""

from dataclasses import replace

from clew.core.minimization import minimize_controller
from clew.core.problem import Problem
from clew.core.rule_table import NO_RULE, RuleTable
from clew.core.spaces import Spaces
from clew.evaluation.exact import evaluate_exactly
from clew.jit.random import spawn_rngs
from clew.simulation.proxies import SimulatorProxy
from clew.simulation.simulator import Simulator
from clew.training.backends.base import Baseline, LearnerChoice, ScoredTable, ScoringCallback, ignore_progress
from clew.training.backends.model_baseline import compute_model_baseline
from clew.training.backends.online import OnlineBackend
from clew.training.request import TrainingRequest
lazy from clew.agents.base import Learner
lazy from clew.training.backends.model_session import ModelSession


class ModelBackend(OnlineBackend[Problem]):
    default_learner = LearnerChoice("plan", "the world's model is known")

    def create_session(self, learner: Learner, request: TrainingRequest) -> ModelSession:
        return ModelSession(learner, self.dynamics, request)

    def get_abort_reward(self) -> float:
        return self.dynamics.abort_reward

    def evaluate_table(
        self, table: RuleTable, spaces: Spaces, progress_callback: ScoringCallback = ignore_progress
    ) -> ScoredTable:
        score, reachable_rules = evaluate_exactly(table, self.dynamics, progress_callback)
        return ScoredTable(score, table, reachable_rules)

    def prune_and_evaluate(
        self, table: RuleTable, spaces: Spaces, progress_callback: ScoringCallback = ignore_progress
    ) -> ScoredTable:
        """Reachability is exact, so merging nodes that agree on reachable rules preserves the score."""
        score, _, reachable_rules = self.evaluate_table(table, spaces, progress_callback)
        pruned = minimize_controller(table, reachable_rules)
        has_rule = pruned.action != NO_RULE
        return ScoredTable(
            replace(score, nodes=pruned.node_count, rule_count=int(has_rule.sum())), pruned, has_rule
        )

    def compute_random_baseline(self) -> Baseline:
        return compute_model_baseline(self.dynamics)

    def create_environment(self, seed: int) -> _ModelEnvironment:
        return _ModelEnvironment(self.dynamics, seed)


class _ModelEnvironment(SimulatorProxy):
    action_mask = None

    def __init__(self, problem: Problem, seed: int) -> None:
        super().__init__(Simulator.from_problem(problem, spawn_rngs(seed, 1)[0]))
        self.observation_names = problem.spaces.observations

    def get_state(self, observation: int) -> int:
        return self.state
