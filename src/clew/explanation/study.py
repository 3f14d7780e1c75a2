"""Run a controller in one task: exactly if its induced chain is small enough, and otherwise by sampling."""

from functools import cached_property
from typing import Final, NamedTuple

from clew.core.controller import Controller
from clew.core.rule_table import RuleTable
from clew.envs.world import Task, World
from clew.explanation.analysis import Analysis, analyze_behavior
from clew.explanation.endings import ENDING_NAMES
from clew.explanation.exact_behavior import ExactBehavior, ExactLimits
from clew.explanation.sampled_behavior import SampledBehavior, SamplingConfig, sample_behavior
from clew.training.diagnostics import Assessment

_MIN_EXPECTED_PROBABILITY: Final = 0.005  # Sampling goes on for longer to find an ending that is this likely.


class Effort(NamedTuple):
    limits: ExactLimits
    sampling: SamplingConfig


class ControllerStudy:
    """The behavior of a controller in a task. A family is studied in its worst world."""

    def __init__(
        self,
        controller: Controller,
        world: World,
        task: Task,
        assessment: Assessment,
        effort: Effort,
        table: RuleTable | None = None,
    ) -> None:
        """`assessment` is the score of `controller` in `task`. `table`, if given, is its `to_table`."""
        if assessment.worst and assessment.worlds:
            world = task.members[assessment.worlds.index(assessment.worst)]
            task = world.tasks[0]
            assessment = assessment.worst
        self.controller = controller
        self.world = world
        self.task = task
        self.assessment = assessment
        self.effort = effort
        self.exact = None
        if task.has_model:
            table = table or controller.to_table(task.spaces)
            self.exact = ExactBehavior.compute(table, task.problem, effort.limits)

    @cached_property
    def sampled(self) -> SampledBehavior:
        probabilities = self.assessment.endings
        expected_endings = [
            ending
            for ending, name in ENDING_NAMES.items()
            if probabilities[name] >= _MIN_EXPECTED_PROBABILITY
        ]
        with self.task.open() as opened_task:
            return sample_behavior(
                self.controller, opened_task, self.effort.sampling, [] if self.exact else expected_endings
            )

    @cached_property
    def analysis(self) -> Analysis:
        """If it is sampled, the endings have the probabilities of `assessment`, which are more precise."""
        if self.exact:
            return analyze_behavior(self.controller, self.world, self.task, self.exact)
        return analyze_behavior(self.controller, self.world, self.task, self.sampled, self.assessment.endings)
