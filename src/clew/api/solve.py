"""`clew solve`: learn and score a controller, and write it with its pictures and a replay page."""

import logging
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from clew.algorithm_config import AlgorithmConfig
from clew.api.learn import learn
from clew.api.solution import Solution
from clew.display.page import render_template
from clew.envs.world import World
from clew.errors import InputError, format_list
from clew.files import (
    IMAGE_SUFFIXES,
    PARTIAL_PREFIX,
    RESULTS_DIRECTORY,
    PathLike,
    create_numbered_directory,
    create_result_directory,
    replace_files,
    validate_no_overwrite,
    validate_writable,
    write_atomically,
)
from clew.interrupts import attach_partial_result
from clew.io.load import WorldLike
lazy from clew.io.pomdp.writer import format_pomdp
lazy from clew.reporting.model_graph import draw_model_graph

logger = logging.getLogger(__name__)

_CHECKPOINT_PREFIX: Final = "checkpoint"
_PAGE_NAME: Final = "replay.html"
_RESULT_FILE_PATTERNS: Final = [
    name.format(task_suffix)
    for name in ("controller{}.json", "route{}.png", "run{}.png", "model{}.png")
    for task_suffix in ("", "-task[0-9]*")
] + [_PAGE_NAME]


def solve(
    world: WorldLike,
    learner: str | AlgorithmConfig = "auto",
    *,
    out: PathLike | None = None,
    model_out: PathLike | None = None,
    force: bool = False,
    **arguments: Any,
) -> Solution:
    """Call `learn`, and write the controller, its pictures and a replay page.

    If the run ends early, it writes the best controller so far, and then raises as `learn` does. Only a
    complete run replaces an earlier result; any other is written to a subdirectory of `out`.

    Args:
        out: The output directory. Default: a new one in `clew-results`.
        model_out: A file for the model that scout learned: `.POMDP`, or an image.
        force: Whether to replace an earlier result.
        arguments: The arguments of `learn`, and world options.
    """
    writer = _SolutionWriter(out, model_out, force)
    require_model = model_out is not None
    return learn(world, learner, draw_pictures=True, require_model=require_model, writer=writer, **arguments)


class _SolutionWriter:
    """Validates the output paths before a run, and writes its files after it."""

    def __init__(self, out: PathLike | None, model_out: PathLike | None, force: bool) -> None:
        self._directory = None if out is None else Path(out)
        self._model_path = None if model_out is None else Path(model_out)
        self._checkpoint_path: Path | None = None
        self._old_files = [] if out is None else _list_result_files(Path(out))
        validate_no_overwrite(self._old_files, force)
        validate_writable(self._directory or RESULTS_DIRECTORY)
        if self._model_path:
            _validate_model_path(self._model_path, force)
            self._old_files += filter(Path.exists, [self._model_path])

    def save_checkpoint(self, solution: Solution) -> None:
        """A failure to write is only logged, so that training continues."""
        try:
            if self._checkpoint_path is None:
                directory = create_numbered_directory(self._create_directory(solution), _CHECKPOINT_PREFIX)
                self._checkpoint_path = directory / "controller.json"
                logger.info("Writing checkpoints to %s", self._checkpoint_path)
            write_atomically(self._checkpoint_path, solution.controller.to_json())
        except InputError as error:
            logger.warning("The checkpoint was not saved: %s", error)

    def save(self, solution: Solution) -> Solution:
        """Write `solution`, and return it with its paths. If that fails, write its controllers, and raise."""
        try:
            solution = self._write_all_files(solution)
        except Exception as error:
            attach_partial_result(error, self._write_controllers(solution))
            raise
        if self._checkpoint_path:
            with suppress(OSError):
                self._checkpoint_path.unlink(missing_ok=True)
                self._checkpoint_path.parent.rmdir()
        return solution

    def _create_directory(self, solution: Solution) -> Path:
        self._directory = create_result_directory(
            self._directory, f"{solution.world.title}-{solution.learner}"
        )
        return self._directory

    def _write_all_files(self, solution: Solution) -> Solution:
        directory = self._create_directory(solution)
        model_path = self._model_path
        replaced_files = self._old_files
        if solution.stopped and replaced_files:
            directory = create_numbered_directory(directory, PARTIAL_PREFIX)
            model_path = model_path and directory / model_path.name
            replaced_files = []
        solution, contents = _build_files(solution, directory, draws_model=not solution.stopped)
        if model_path and (model := solution.tasks[-1].model):
            contents[model_path] = _serialize_model(model, model_path.suffix.lower())
        # Another process may have written to the directory during training.
        validate_no_overwrite(contents.keys() - replaced_files, force=False)
        replace_files(contents, replaced_files)
        logger.info("Wrote %d files in %s", len(contents), directory)
        return solution

    def _write_controllers(self, solution: Solution) -> Solution:
        """Write only the controllers, beside the output if possible, or else in a temporary directory."""
        tasks = [replace(task, pictures={}, replay=None) for task in solution.tasks]
        for create_directory in (self._create_recovery_directory, _create_temporary_directory):
            with suppress(InputError, OSError):
                directory = create_directory()
                saved, contents = _build_files(replace(solution, tasks=tasks), directory, draws_model=False)
                try:
                    replace_files(contents)
                except InputError:
                    directory.rmdir()
                else:
                    return saved
        return solution

    def _create_recovery_directory(self) -> Path:
        return create_numbered_directory(self._directory or RESULTS_DIRECTORY, PARTIAL_PREFIX)


def _create_temporary_directory() -> Path:
    return Path(tempfile.mkdtemp(prefix="clew-"))


def _list_result_files(directory: Path) -> list[Path]:
    return [path for pattern in _RESULT_FILE_PATTERNS for path in directory.glob(pattern)]


def _validate_model_path(path: Path, force: bool) -> None:
    if path.suffix.lower() not in (".pomdp", *IMAGE_SUFFIXES):
        raise InputError(
            f"{path}: the name of a model's file must end in .POMDP, {format_list(IMAGE_SUFFIXES)}."
        )
    validate_no_overwrite([path], force)
    validate_writable(path.parent)


def _serialize_model(model: World, suffix: str) -> bytes:
    if suffix in IMAGE_SUFFIXES:
        return draw_model_graph(model, suffix.removeprefix("."))
    return format_pomdp(model).encode()


def _build_files(
    solution: Solution, directory: Path, draws_model: bool
) -> tuple[Solution, dict[Path, str | bytes]]:
    """Return `solution` with the paths of its files in `directory`, and the content of each."""
    page_path = directory / _PAGE_NAME
    contents: dict[Path, str | bytes] = {}
    tasks = []
    for task_number, task in enumerate(solution.tasks, 1):
        is_last = task_number == len(solution.tasks)
        suffix = "" if is_last else f"-task{task_number}"
        pictures = dict(task.pictures)
        if is_last and draws_model and (model := task.build_learned_world(False)):
            pictures["model"] = _serialize_model(model, ".png")
        controller_path = directory / f"controller{suffix}.json"
        picture_paths = {kind: directory / f"{kind}{suffix}.png" for kind in pictures}
        contents[controller_path] = task.controller.to_json()
        contents |= {picture_paths[kind]: png for kind, png in pictures.items()}
        tasks.append(
            replace(
                task,
                pictures=pictures,
                path=controller_path,
                page=page_path if task.replay else None,
                picture=picture_paths.get("route"),
                run_picture=picture_paths.get("run"),
                model_picture=picture_paths.get("model"),
            )
        )
    replayed_tasks = [task for task in tasks if task.replay]
    if replayed_tasks:
        contents[page_path] = render_template(
            "solution",
            name=f"A controller for {solution.world.title}",
            tasks=replayed_tasks,
            replays=[task.replay for task in replayed_tasks],
        )
    return replace(solution, tasks=tasks), contents
