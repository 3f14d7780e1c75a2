"""Turn the output of training on one task into a complete, scored controller."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, NamedTuple

from clew.array_types import BoolArray
from clew.core.completion import fill_missing_rules, find_stalling_rules
from clew.core.controller import Controller
from clew.core.minimization import minimize_controller
from clew.core.rule_table import NO_RULE, RuleTable
from clew.envs.world import World
from clew.evaluation.score import Score
from clew.planning.mdp import compute_optimal_return
from clew.simulation.metrics import History
from clew.training.backends.base import Backend, ScoredTable, ScoringCallback, ignore_progress
from clew.training.backends.factory import create_backend
from clew.training.diagnostics import Assessment, aggregate_family_assessments, assess_score
from clew.training.request import TrainingOutput

logger = logging.getLogger(__name__)

# A table with several nodes and more rules than this, such as a long history window's, is always pruned.
_MAX_UNPRUNED_RULES: Final = 100_000


class FinalController(NamedTuple):
    assessment: Assessment
    table: RuleTable
    reachable_rules: BoolArray  # Shape (node_count, observation_count).


@dataclass(frozen=True, kw_only=True)
class TrainingResult(TrainingOutput):
    backend: Backend  # For `task`, the last phase.
    forbidden: BoolArray | None  # The rules' hard constraints, with shape (observation_count, action_count).

    @cached_property
    def history(self) -> History:
        return self.build_history()

    def finalize(
        self, drop_unused: bool = False, progress_callback: ScoringCallback = ignore_progress
    ) -> FinalController:
        """Merge the learner's equivalent nodes, fill in its missing rules, and assess the result.

        If `drop_unused` is true, the rules that are never reached are removed. Trees stay as they are.
        """
        logger.info("Scoring the controller")
        if self.trees is None:
            score, table, reachable_rules = self._complete_and_evaluate(drop_unused, progress_callback)
        else:
            table = self.trees.to_table(self.spaces)
            score, _, reachable_rules = self.backend.evaluate_table(table, self.spaces, progress_callback)
        if self.trees is not None or not score.exact:
            score = replace(score, rule_count=self._build_bare_controller(table).rule_count)
        logger.info("The controller has %d nodes and the value %.6g", score.nodes, score.value)
        return FinalController(self._assess(score, table), table, reachable_rules)

    def _complete_and_evaluate(self, drop_unused: bool, progress_callback: ScoringCallback) -> ScoredTable:
        table = self.table
        if table.node_count > 1 and table.action.size > _MAX_UNPRUNED_RULES:
            reachable_rules = self.backend.find_reachable_rules(table, self.spaces)
            table = minimize_controller(table, reachable_rules & (table.action != NO_RULE))
        table = self.complete_table(minimize_controller(table, table.action != NO_RULE))

        evaluate = self.backend.prune_and_evaluate if drop_unused else self.backend.evaluate_table
        score, table, reachable_rules = evaluate(table, self.spaces, progress_callback)
        if score.exact and not drop_unused:
            # An unreachable rule cannot affect an exact score, but would stall in a changed world.
            is_stalling = find_stalling_rules(table, self.spaces.allowed)
            table = self.complete_table(table.select_rules(reachable_rules | ~is_stalling))
        return ScoredTable(score, table, reachable_rules)

    def complete_table(self, table: RuleTable) -> RuleTable:
        """Return `table` with a rule wherever an action is available and no hard constraint forbids it."""
        action_mask = self.spaces.action_mask
        if self.forbidden is not None:
            action_mask = action_mask & ~self.forbidden
        if self.spaces.available is not None:
            table = table.restrict_actions(action_mask)
        return fill_missing_rules(table, self.spaces.allowed, action_mask)

    def _build_bare_controller(self, table: RuleTable) -> Controller:
        """Return the trees if there are any, or else `table` with named rules."""
        return self.trees or Controller(self.backend.to_named_rules(table, self.spaces))

    def build_controller(self, table: RuleTable, world: World, warning: str | None) -> Controller:
        """Return the trees or `table`, with the metadata of a controller's file."""
        return Controller(
            self.trees.nodes if self.trees else self.backend.to_named_rules(table, self.spaces),
            features=self.trees.features if self.trees else (),
            availability=self.trees.availability if self.trees else None,
            world=world.source.path,
            options=world.get_stored_options(self.task),
            world_sha256=world.source.sha256,
            world_actions=world.spaces.actions,
            has_string_actions=world.has_string_actions or None,
            told=self.side_information,
            warning=warning,
            split_seed=None if self.backend.is_steppable else self.backend.seed,
        )

    def compute_optimal_return(self) -> float | None:
        """Return the optimal return with the state observed, or None if the model is unknown."""
        return compute_optimal_return(self.task.problem) if self.task.has_model else None

    def compute_regret(self) -> float | None:
        """Return the optimal return minus the return obtained, summed over the training episodes.

        It is None if the model is unknown, or if the budget ended before the first episode did.
        """
        if not self.task.has_model or (self.history.steps and not len(self.history.episodes)):
            return None
        optimal_total = sum(
            compute_optimal_return(task.problem) * episode_count
            for task, episode_count in self.phases
            if episode_count
        )
        return optimal_total - float(self.history.returns.sum())

    def _assess(self, score: Score, table: RuleTable) -> Assessment:
        members = self.task.members
        if not members:
            has_reached_goal = self.history.steps_to_first_goal is not None
            return assess_score(score, self.backend, self.advice, has_reached_goal)
        assessments = []
        for member in members:
            backend = create_backend(member.tasks[0])
            member_score = backend.evaluate_table(table, self.spaces).score
            if self.trees:
                member_score = replace(member_score, rule_count=score.rule_count)
            assessments.append(assess_score(member_score, backend, self.advice))
        family = aggregate_family_assessments([member.name for member in members], assessments, self.advice)
        return replace(family, rule_count=score.rule_count)
