"""Build the `TaskSolution` of each `TrainingResult`: its score, regret, learned model and pictures."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Final

from clew.algorithm_config import Extras
from clew.api.solution import TaskSolution
from clew.core.rule_table import NO_RULE, RuleTable
from clew.core.spaces import Spaces
from clew.core.table_nodes import convert_to_named_rules
from clew.envs.options import WorldOptions
from clew.envs.world import Task, World
from clew.reporting.extras import DEFAULT_EXTRAS, FormattedExtras, format_extras
from clew.training.backends.base import ScoringCallback
from clew.training.diagnostics import Assessment
from clew.training.result import FinalController, TrainingResult
lazy from clew.reporting.route_pictures import draw_route, draw_run
lazy from clew.reporting.solution_page import build_solution_replay

logger = logging.getLogger(__name__)

_MAX_DRAWN_TASKS: Final = 10  # The first so many tasks are drawn, and the last.
_UNKNOWN_OBSERVATION: Final = "unknown"  # What a learned model emits after an action that was never tried.


@dataclass(frozen=True)
class SolutionBuilder:
    world: World
    learner_name: str
    drop_unused: bool
    draw_pictures: bool
    scoring_callback: ScoringCallback

    def build_in_stages(self, result: TrainingResult, task_number: int) -> Iterator[TaskSolution]:
        """Yield ever more complete solutions, so that Ctrl-C loses only the current stage.

        `task_number` counts from 1.
        """
        final = result.finalize(self.drop_unused, self.scoring_callback)
        extras = result.get_extras()
        formatted_extras = format_extras(extras, self.world, result.task)
        solution = self._build_solution(result, final, formatted_extras.fields)
        yield solution

        solution = replace(
            solution,
            regret=result.compute_regret(),
            build_learned_world=partial(_build_learned_world, self.world, result.spaces, extras),
        )
        yield solution

        if self.draw_pictures and (task_number <= _MAX_DRAWN_TASKS or task_number == len(self.world.tasks)):
            logger.info("Drawing pictures and recording a replay")
            solution = replace(solution, pictures=self._draw_pictures(result, final, formatted_extras))
            yield solution
            yield self._add_replay(result, final.table, solution, task_number)

    def build_unscored(self, result: TrainingResult) -> TaskSolution:
        """Return the solution of a task whose scoring was interrupted."""
        table = result.complete_table(result.table)
        assessment = Assessment(
            nodes=table.node_count,
            rule_count=result.trees.rule_count if result.trees else table.action.size,
            success=None,
            mean_steps=None,
            value=math.nan,
            endings={},
            baseline=math.nan,
            starts_left_out=0,
            warning=None,
        )
        final = FinalController(assessment, table, reachable_rules=table.action != NO_RULE)
        solution = self._build_solution(result, final, dict(DEFAULT_EXTRAS))
        warning = "It was stopped before this controller was scored. Use `clew evaluate`."
        return replace(solution, warning=warning)

    def _build_solution(self, result: TrainingResult, final: FinalController, extras: Extras) -> TaskSolution:
        assessment, table, reachable_rules = final
        history = result.history
        # The bound holds only for controllers that keep within the risk limit.
        is_within_risk = assessment.is_within_risk(result.task.objective.max_risk)
        upper_bound = extras["upper_bound"] if is_within_risk else None
        optimized = (
            assessment.worst if assessment.worst and extras.get("optimized") == "worst" else assessment
        )
        gap = None if upper_bound is None else max(upper_bound - optimized.value, 0.0)
        return TaskSolution(
            **vars(assessment),
            told=list(result.side_information),
            steps=history.steps,
            steps_to_first_goal=history.steps_to_first_goal,
            episodes=int(history.episodes.sum()),
            training_success=None if assessment.success is None else history.get_final_success_rate(),
            seconds=result.seconds,
            controller=result.build_controller(table, self.world, assessment.warning),
            get_reachable_rules=partial(
                convert_to_named_rules, table.select_rules(reachable_rules), result.spaces
            ),
            history=history,
            extras=extras | {"upper_bound": upper_bound, "gap": gap},
        )

    def _draw_pictures(
        self, result: TrainingResult, final: FinalController, extras: FormattedExtras
    ) -> dict[str, bytes]:
        """Draw the route and, where it is meaningful, the training run. A family shows its worst world."""
        world = self.world
        task = result.task
        assessment = final.assessment
        title = f"{world.title}, {self.learner_name}"
        if assessment.worst and assessment.worlds:
            world = task.members[assessment.worlds.index(assessment.worst)]
            title = f"{world.title}, the worst of {len(task.members):,}, {self.learner_name}"
            task = world.tasks[0]
            assessment = assessment.worst
        if not world.grid_states:
            return {}
        route_title = f"{title}: {assessment.format_summary()}"
        pictures = {"route": draw_route(world, task, final.table, assessment, route_title)}
        has_one_action_per_cell = world.options.sensor == "position" and result.table.node_count == 1
        if has_one_action_per_cell and result.visited is not None and not result.task.members:
            pictures["run"] = draw_run(
                world, task, result.table, result.visited, extras.plans, extras.findings, title
            )
        return pictures

    def _add_replay(
        self, result: TrainingResult, table: RuleTable, solution: TaskSolution, task_number: int
    ) -> TaskSolution:
        page = build_solution_replay(
            solution.controller, self.world, result.task, solution, solution.extras, table
        )
        if page is None:
            return solution
        replay, analysis = page
        displayed_number = task_number if len(self.world.tasks) > 1 else None
        heading = {"world": self.world.title, "learner": self.learner_name, "task": displayed_number}
        return replace(solution, replay=heading | replay, analysis=analysis)


def _build_learned_world(world: World, spaces: Spaces, extras: Extras, is_required: bool) -> World | None:
    """Return the learner's model as a world, with the observation names of `spaces`."""
    build_problem = extras.get("model")
    problem = build_problem(is_required) if callable(build_problem) else None
    if problem is None:
        return None
    names = problem.spaces.observations
    if names[-1] != _UNKNOWN_OBSERVATION:  # The model of a log has its own names, which may be bins.
        names = [*spaces.observations[: len(names) - 1], _UNKNOWN_OBSERVATION]
    named_spaces = replace(problem.spaces, observations=names, features=None)
    task = Task(replace(problem, model=replace(problem.model, spaces=named_spaces)), WorldOptions())
    return World(f"model of {world.title}", named_spaces, (task,), action_labels=world.action_labels)
