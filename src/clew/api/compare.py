"""`clew compare`: run learners over many seeds, store every run, and summarize them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from clew.algorithm_config import AlgorithmConfig
from clew.display.page import render_card
from clew.errors import InputError, Interrupted
from clew.experiments.config import Experiment, build_experiment
from clew.experiments.differences import Difference, compute_differences
from clew.experiments.executors import WorkerPool, open_pool
from clew.experiments.results import RunGroup, group_runs
from clew.experiments.scheduler import RunFailure, Scheduler
from clew.experiments.schema import Tables, filter_seeds
from clew.experiments.store import ResultStore
from clew.files import (
    PARTIAL_PREFIX,
    PathLike,
    create_numbered_directory,
    create_result_directory,
    validate_writable,
)
from clew.interrupts import attach_partial_result, defer_interrupts, interrupt_on_termination, merge_errors
from clew.reporting.run_replays import build_run_replays
from clew.reporting.tables import SUMMARY_HEADER, build_summary_row, group_by_world
from clew.settings import convert_value
from clew.training.train import validate_training_inputs

logger = logging.getLogger(__name__)

type _JobCount = Annotated[int, Meta(ge=1, le=1024)] | None


@dataclass(frozen=True)
class Comparison:
    folder: Path  # The results directory.
    outcomes: Sequence[RunGroup] = field(repr=False)  # The runs of each learner in each world.
    tables: Tables = field(repr=False)  # `runs`, `curves` and `lengths`, as Arrow tables.
    failures: Sequence[RunFailure] = ()
    seeds: range = range(0)

    @property
    def differences(self) -> list[Difference]:
        """The paired differences between learners in the same world."""
        return [
            difference
            for groups in group_by_world(self.outcomes).values()
            for difference in compute_differences(groups)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints. With several worlds, a learner is named `world/learner`."""
        has_several_worlds = len({group.world for group in self.outcomes}) > 1
        learners = {}
        for group in self.outcomes:
            name = f"{group.world}/{group.learner}" if has_several_worlds else group.learner
            learners[name] = _serialize_run_group(group)
        return {
            "learners": learners,
            "differences": [difference.to_dict() for difference in self.differences],
            "failures": [failure._asdict() for failure in self.failures],
            "out": str(self.folder),
        }

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def _repr_html_(self) -> str:
        facts = {"results": self.folder, "failed runs": len(self.failures) or None}
        rows = [[group.world, *(cell.text for cell in build_summary_row(group))] for group in self.outcomes]
        return render_card(facts, [(["world", *SUMMARY_HEADER], rows)])


def compare(
    world: Any,
    learners: str | Sequence[str | AlgorithmConfig] | None = None,
    *,
    seeds: int | None = None,
    seed: int | None = None,
    episodes: int | None = None,
    budget: int | None = None,
    parameters: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    out: PathLike | None = None,
    force: bool = False,
    watch: Callable[[float, int], object] = lambda fraction, run_count: None,
    **options: Any,
) -> Comparison:
    """Execute the runs of an experiment that are not yet stored, and summarize all of them.

    After Ctrl-C, SIGTERM or SIGHUP, it raises `Interrupted`, whose `result` is the results directory. Any
    other exception that ends the runs has that directory as its `partial_result`.

    Args:
        world: A world, or the path of an experiment's TOML file.
        learners: Names, or instances of `Learner`. Default: the file's, or `auto`.
        seeds: The number of runs of each learner. Default: the file's, or 10.
        seed: The first seed.
        parameters: `KEY` for every learner that has it, or `LEARNER.KEY`. A list of values is a grid.
        jobs: The number of parallel runs. Default: one for each core.
        cluster: The address of a Dask scheduler to run on.
        out: The results directory. If it holds part of this experiment, that is resumed.
        force: Whether to start again. The new results replace those in `out` once every run has succeeded,
            and until then are in a subdirectory of it.
        watch: Called with the fraction done and the number of finished runs.
        options: World options.
    """
    jobs = convert_value("jobs", jobs, _JobCount)
    if isinstance(learners, str):
        learners = [name.strip() for name in learners.split(",")]
    settings = {"seeds": seeds, "seed": seed, "episodes": episodes, "budget": budget}
    experiment = build_experiment(world, learners, parameters or {}, settings, options)
    run_configs = experiment.run_configs
    if out is not None:
        validate_writable(Path(out))
    for run_config in run_configs:
        if run_config.is_builtin:
            validate_training_inputs(run_config.world, run_config.learner)

    with open_pool(run_configs, jobs, cluster) as pool, interrupt_on_termination():
        destination = ResultStore(create_result_directory(out, f"{experiment.name}-compare"))
        with destination.lock():
            if not (force and destination.has_runs()):
                return _run_experiment(experiment, destination, pool, watch, force)
            staging = ResultStore(create_numbered_directory(destination.directory, PARTIAL_PREFIX))
            with staging.lock():
                comparison = _run_experiment(experiment, staging, pool, watch, force=False)
            if comparison.failures:
                logger.warning(
                    "Some runs failed, so the results in %s were not replaced. The new ones are in %s",
                    destination.directory,
                    staging.directory,
                )
                return comparison
            try:
                destination.replace_with(staging)
            except InputError as error:
                error.add_note(f"The new results are in {staging.directory}")
                raise
            return replace(comparison, folder=destination.directory)


def _run_experiment(
    experiment: Experiment,
    store: ResultStore,
    pool: WorkerPool,
    watch: Callable[[float, int], object],
    force: bool,
) -> Comparison:
    """Execute the runs that `store` lacks. However that ends, consolidate those that have finished."""
    store.initialize(experiment.name, [run_config.describe() for run_config in experiment.run_configs], force)
    scheduler = Scheduler(experiment, store)
    store.write_json("missing.json", scheduler.run_count - scheduler.finished_count)
    error: BaseException
    try:
        scheduler.run(pool, watch)
        return _consolidate_results(experiment, store, scheduler)
    except KeyboardInterrupt:
        error = Interrupted(store.directory)
    except (Exception, SystemExit) as raised_error:
        error = raised_error
    try:
        with defer_interrupts():
            _consolidate_results(experiment, store, scheduler)
    except Exception as consolidation_error:
        error = merge_errors(error, consolidation_error)
    attach_partial_result(error, store.directory)
    error.add_note(
        f"Finished runs are kept. To go on, run it again with --out {store.directory} and without --force."
    )
    raise error


def _consolidate_results(experiment: Experiment, store: ResultStore, scheduler: Scheduler) -> Comparison:
    """Merge the stored runs, and write the files that a report needs besides them."""
    logger.info("Consolidating the results in %s", store.directory)
    tables = filter_seeds(store.consolidate(), experiment.seeds)
    failures = sorted(scheduler.failures)
    groups = group_runs(store.read_manifest(), tables)
    worlds = {run_config.world_name: run_config.world for run_config in experiment.run_configs}
    store.write_json("replays.json", list(build_run_replays(groups, worlds)))
    store.write_json("failures.json", failures)
    store.write_json("missing.json", max(scheduler.run_count - scheduler.finished_count, 0))
    return Comparison(store.directory, groups, tables, failures, experiment.seeds)


def _serialize_run_group(group: RunGroup) -> dict[str, Any]:
    fields = {"world": group.world, "told": group.config.get("told")} | group.summary.to_dict()
    task_count = group.config["tasks"]
    if task_count > 1:
        fields["tasks"] = [group.summarize_task(task_index).to_dict() for task_index in range(task_count)]
    return fields
