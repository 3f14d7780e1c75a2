"""`clew explain`: a controller's rules by use, the meaning of its nodes, and the cost of other actions."""

import html
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

lazy from rich.console import RenderableType

from clew.api.controller_world import load_controller_world
from clew.api.results import PerTask
from clew.core.controller import Controller, ControllerLike, resolve_controller
from clew.envs.world import Task, World
from clew.errors import InputError
from clew.explanation.action_costs import compute_deviations
from clew.explanation.analysis import Analysis, describe_controller
from clew.explanation.exact_behavior import ExactLimits
from clew.explanation.missing_rules import describe_missing_rules
from clew.explanation.rule_costs import add_costs
from clew.explanation.rule_usage import iter_rules
from clew.explanation.sampled_behavior import SamplingConfig
from clew.explanation.study import ControllerStudy, Effort
from clew.io.load import WorldLike, get_stored_source, list_sources, load_world
from clew.reporting.explanation_text import describe_objective
from clew.reporting.names import RuleNames
from clew.reporting.result_facts import list_result_facts
from clew.training.backends.base import ignore_progress
from clew.training.backends.factory import create_backend
from clew.training.diagnostics import Assessment, aggregate_family_assessments, assess_score
lazy from clew.reporting.explanation_printing import ExplanationPrinter
lazy from clew.reporting.terminal import render_plain_text

logger = logging.getLogger(__name__)

_EFFORT: Final = Effort(
    ExactLimits(max_flow_count=10_000_000, max_edge_updates=2_000_000_000),
    SamplingConfig(episode_count=500, min_episode_count=20, step_count=50_000, search_factor=2),
)


@dataclass(frozen=True, kw_only=True)
class TaskExplanation(Analysis):
    """The explanation for one task. Its JSON keys are the fields that its repr shows."""

    rule_count: int
    world: str | None = None  # For a family, the worst member, which is the one that is explained.
    objective: str | None = None
    value: float | None = None
    property_value: float | None = None
    notes: list[str] = field(default_factory=list)  # What could not be computed, and why.
    facts: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Explanation(PerTask[TaskExplanation]):
    controller: Controller = field(repr=False)
    tasks: Sequence[TaskExplanation]
    action_labels: dict[str, str] = field(default_factory=dict, repr=False)
    sensed_sides: str = field(default="", repr=False)  # A letter for each bit of a wall sensor.

    def __str__(self) -> str:
        return render_plain_text(self.iter_blocks(show_all=False))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def iter_blocks(self, show_all: bool) -> Iterator[RenderableType]:
        """Yield the paragraphs and tables that `clew explain` prints."""
        names = RuleNames(self.action_labels, self.controller.node_names)
        printer = ExplanationPrinter(self.controller, names, self.sensed_sides, show_all)
        for number, task in enumerate(self.tasks, 1):
            heading = {"task": f"{number} of {len(self.tasks)}"} if len(self.tasks) > 1 else {}
            yield from printer.iter_blocks(task, heading | task.facts, task.notes)


def explain(controller: ControllerLike, world: WorldLike | None = None, **options: Any) -> Explanation:
    """Explain a controller, or its file. Shares are exact with a model, and sampled with a simulator.

    Args:
        world: Default: the file or the bundled world that the controller names, if it can still be read.
        options: World options. They default to those with which the controller was made.
    """
    loaded_controller = resolve_controller(controller)
    if world is not None:
        worlds = [load_controller_world(loaded_controller, source, options) for source in list_sources(world)]
        loaded_world = load_world(worlds)
    else:
        try:
            loaded_world = _load_own_world(loaded_controller, options)
        except InputError as error:
            if options:
                raise
            return Explanation(loaded_controller, [_explain_rules(loaded_controller, str(error))])
    loaded_controller = loaded_controller.update_names(loaded_world.spaces)
    tasks = [_explain_task(loaded_controller, loaded_world, task) for task in loaded_world.tasks]
    if world is None and loaded_controller.world_sha256 not in (None, loaded_world.source.sha256):
        tasks[-1].notes.append(f"{loaded_world.name} has changed since the controller was made for it.")
    sensed_sides = loaded_world.sensed_sides if loaded_world.grid_states else ""
    return Explanation(loaded_controller, tasks, dict(loaded_world.action_labels), sensed_sides)


def _load_own_world(controller: Controller, options: dict[str, Any]) -> World:
    source = get_stored_source(controller)
    if source is None:
        example = f", such as {controller.world}" if controller.world else ""
        raise InputError(f"For shares, beliefs and costs, pass a world{example}.")
    try:
        return load_controller_world(controller, source, options)
    except InputError as error:
        raise InputError(
            f"For shares, beliefs and costs, pass a world. Its own cannot be used: {error}"
        ) from error


def _explain_rules(controller: Controller, note: str) -> TaskExplanation:
    return TaskExplanation(
        **vars(describe_controller(controller)), rule_count=controller.rule_count, notes=[note]
    )


def _explain_task(controller: Controller, world: World, task: Task) -> TaskExplanation:
    if not create_backend(task).is_steppable:
        return _explain_rules(controller, "A controller cannot be run in a log, so only its rules are shown.")
    logger.info("Explaining the controller on %s", world.title)
    assessment = _assess(controller, task)
    study = ControllerStudy(controller, world, task, assessment, _EFFORT)
    analysis = study.analysis
    rules = analysis.rules
    notes = []
    if study.exact and (deviations := compute_deviations(study.exact, _EFFORT.limits)):
        rules = add_costs(rules, controller, study.exact, deviations)
    elif not task.has_model:
        notes.append("The costs of other actions need the world's model.")
    elif math.isinf(study.assessment.value):
        notes.append("Other actions have no defined cost, since the controller's value is infinite.")
    else:
        notes.append("The induced chain is too large to compute the costs of other actions.")
    if study.task.has_model and study.assessment.endings["no_rule"]:
        notes.extend(filter(None, [describe_missing_rules(controller, study.task.problem)]))
    reached_keys = {rule.key for rule in rules}
    is_reached = False if study.exact else None
    unused_rules = [
        replace(rule, share=0.0, is_reached=is_reached)
        for rule in iter_rules(controller)
        if rule.key not in reached_keys
    ]
    return TaskExplanation(
        **vars(replace(analysis, rules=rules + unused_rules)),
        rule_count=assessment.rule_count,
        world=study.world.name,
        objective=describe_objective(study.task),
        value=study.assessment.value,
        property_value=study.assessment.property_value,
        notes=notes,
        facts=list_result_facts(task, assessment, extras={}),
    )


def _assess(controller: Controller, task: Task) -> Assessment:
    if task.members:
        assessments = [_assess(controller, member.tasks[0]) for member in task.members]
        return aggregate_family_assessments([member.name for member in task.members], assessments, advice="")
    with task.open() as opened_task:
        backend = create_backend(opened_task)
        return assess_score(backend.evaluate_controller(controller, ignore_progress), backend, advice="")
