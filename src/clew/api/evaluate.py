"""`clew evaluate`: score a controller."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

from clew.api.controller_world import load_controller_world
from clew.api.results import PerTask, to_json_value
from clew.api.unmatched_rules import UnmatchedRule, describe_unmatched_rules, find_unmatched_rules
from clew.core.controller import Controller, ControllerLike, resolve_controller
from clew.envs.family import validate_same_spaces
from clew.envs.options import WorldOptions
from clew.envs.world import World
from clew.errors import InputError, format_list
from clew.files import IMAGE_SUFFIXES, PathLike, validate_no_overwrite, write_output
from clew.io.load import WorldLike, list_sources
from clew.training.backends.base import ScoringCallback, ignore_progress
from clew.training.backends.factory import create_backend
from clew.training.diagnostics import Assessment, aggregate_family_assessments, assess_score
lazy from clew.explanation.missing_rules import describe_missing_rules
lazy from clew.reporting.sweep_plot import plot_sweep

logger = logging.getLogger(__name__)

_SWEEPABLE_OPTIONS: Final = (
    "slip",
    "misread",
    "max_steps",
    "discount",
    "diagonal_cost",
    "radius",
    "cell",
    "heading",
)
_ADVICE: Final = "Make one for this world and these options, with `clew solve`."


@dataclass(frozen=True)
class Evaluation(PerTask[Assessment]):
    tasks: Sequence[Assessment]
    told: list[str] | None  # The side information of the controller's learner, if its file records it.
    inherited: dict[str, Any]  # The world options that were taken from the controller.
    not_inherited: list[str]  # The controller's options that name locations in another world.
    unmatched_rules: list[UnmatchedRule]  # The rules for observations that the world lacks.

    def to_dict(self) -> dict[str, Any]:
        provenance = {"told": self.told, "inherited": self.inherited, "not_inherited": self.not_inherited}
        return super().to_dict() | provenance | {"unmatched_rules": to_json_value(self.unmatched_rules)}


@dataclass(frozen=True)
class Sweep:
    """A controller's evaluation for each value of one world option."""

    option: str
    values: list[Any]
    evaluations: list[Evaluation]
    picture: Path | None = None

    @property
    def sweep(self) -> list[dict[str, Any]]:
        return [
            {self.option: value} | evaluation.to_dict()
            for value, evaluation in zip(self.values, self.evaluations, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        return {"option": self.option, "sweep": self.sweep, "picture": self.picture and str(self.picture)}

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]


def evaluate(
    controller: ControllerLike,
    world: WorldLike,
    *,
    picture: PathLike | None = None,
    force: bool = False,
    watch: ScoringCallback = ignore_progress,
    **options: Any,
) -> Any:
    """Score a controller, or its file, on one world or several, and return an `Evaluation`.

    If an option has several values, such as `misread=[0, 0.01]`, it returns a `Sweep` instead.

    Args:
        picture: A file in which to plot a sweep: PNG, SVG or PDF.
        force: Whether to replace `picture` if it exists.
        watch: Called with the fraction done, if scoring is slow.
        options: World options. They default to those with which the controller was made.
    """
    loaded_controller = resolve_controller(controller)
    sources = list_sources(world)
    swept_option = _find_swept_option(options)
    if swept_option is None:
        if picture is not None:
            raise InputError(
                "--picture plots a sweep. Give one option several values, as in --slip 0,0.1,0.2."
            )
        return _evaluate_once(loaded_controller, sources, options, watch)

    option, values = swept_option
    picture_path = None if picture is None else Path(picture)
    if picture_path:
        validate_no_overwrite([picture_path], force)
        if picture_path.suffix.lower() not in IMAGE_SUFFIXES:
            raise InputError(f"{picture}: the name of a picture must end in {format_list(IMAGE_SUFFIXES)}.")
    evaluations = []
    for value in values:
        logger.info("Setting %s to %s", option, value)
        evaluations.append(_evaluate_once(loaded_controller, sources, options | {option: value}, watch))
    if picture_path:
        assessments = [evaluation.tasks[-1] for evaluation in evaluations]
        image_format = picture_path.suffix.removeprefix(".").lower()
        write_output(picture_path, plot_sweep(option, values, assessments, image_format), force)
    return Sweep(option, values, evaluations, picture_path)


def _find_swept_option(options: dict[str, Any]) -> tuple[str, list[Any]] | None:
    """Return the name and the parsed values of the option that has a list of values, if any."""
    value_lists = {
        name: items for name in _SWEEPABLE_OPTIONS if (items := _split_values(options.get(name))) is not None
    }
    if not value_lists:
        return None
    if len(value_lists) > 1:
        raise InputError(f"One option can have several values, but {' and '.join(value_lists)} do.")
    name, items = value_lists.popitem()
    if not items:
        raise InputError(f"The list of values for {name} is empty.")
    return name, [getattr(WorldOptions.from_values({name: item}), name) for item in items]


def _split_values(value: Any) -> list[Any] | None:
    """Return the items of an iterable or of comma-separated text, or None for a single value."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")] if "," in value else None
    return list(value) if isinstance(value, Iterable) else None


def _evaluate_once(
    controller: Controller, sources: list[Any], options: dict[str, Any], progress_callback: ScoringCallback
) -> Evaluation:
    worlds = [load_controller_world(controller, source, options) for source in sources]
    if len(worlds) > 1:
        validate_same_spaces(worlds)
    family_members = worlds if len(worlds) > 1 else worlds[0].tasks[0].members
    assessments = []
    for world in family_members or worlds:
        for task_number, task in enumerate(world.tasks, 1):
            logger.info("Scoring the controller on %s, task %d", world.title, task_number)
            with task.open() as opened_task:
                backend = create_backend(opened_task)
                score = backend.evaluate_controller(controller, progress_callback)
                assessment = assess_score(score, backend, _ADVICE)
            if task.has_model and score.endings["no_rule"]:
                assessment = _extend_warning(assessment, describe_missing_rules(controller, task.problem))
            assessments.append(assessment)
    if family_members:
        names = [member.name for member in family_members]
        assessments = [aggregate_family_assessments(names, assessments, _ADVICE)]

    unmatched_rules = find_unmatched_rules(controller, family_members or worlds)
    if description := describe_unmatched_rules(unmatched_rules):
        assessments[-1] = _extend_warning(assessments[-1], description)

    inherited = {}
    not_inherited = []
    if not isinstance(sources[0], World):  # A world that is already loaded inherits nothing.
        inherited = worlds[0].source.inherited.to_dict()
        not_inherited = sorted(controller.options.keys() - inherited.keys() - options.keys())
    told = None if controller.told is None else list(controller.told)
    return Evaluation(assessments, told, inherited, not_inherited, unmatched_rules)


def _extend_warning(assessment: Assessment, text: str | None) -> Assessment:
    return replace(assessment, warning=" ".join(filter(None, [assessment.warning, text])) or None)
