"""Expand an experiment into its runs: worlds × learners × parameter grids × seeds."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from clew.algorithm_config import AlgorithmConfig
from clew.envs.world import World
from clew.errors import InputError, make_unknown_name_error
from clew.experiments.experiment_file import parse_experiment_file
from clew.experiments.run_config import RunConfig
from clew.files import read_text
from clew.io.load import load_world
from clew.registry import LEARNERS, get_learner_name, load_learner_class
from clew.settings import NonNegativeInt, PositiveInt, Settings
from clew.simulation.metrics import DEFAULT_PERIOD_COUNT
from clew.training.auto import choose_learner
from clew.training.train import TrainingBudget

type _LearnerSpec = str | AlgorithmConfig | dict[str, Any]  # A dictionary is a [[learners]] table.


class ExperimentConfig(Settings, frozen=True):
    """The top-level keys of an experiment file."""

    version: Annotated[int, Meta(ge=1, le=1)] = 1
    name: str = "experiment"
    seeds: Annotated[int, Meta(ge=1, le=10_000_000)] = 10  # The number of seeds.
    seed: NonNegativeInt = 0  # The first seed.
    episodes: PositiveInt | None = None
    budget: PositiveInt | None = None
    periods: Annotated[int, Meta(ge=2, le=10_000)] = DEFAULT_PERIOD_COUNT


class _LearnerEntry(Settings, frozen=True):
    """The keys of a [[learners]] table."""

    learner: str = ""
    name: str = ""
    worlds: tuple[str, ...] = ()  # Empty for all worlds.
    episodes: PositiveInt | None = None
    budget: PositiveInt | None = None
    set: dict[str, Any] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Experiment:
    name: str
    run_configs: Sequence[RunConfig]
    seeds: range


def build_experiment(
    source: Any,
    learners: Sequence[str | AlgorithmConfig] | None,
    parameters: Mapping[str, Any],
    settings: dict[str, Any],
    options: dict[str, Any],
) -> Experiment:
    """Build an experiment. The other arguments override what an experiment file specifies.

    Args:
        source: A world, or the path of an experiment's TOML file.
        learners: Names or configured learners. Default: the file's, or "auto".
        parameters: Learner parameters, as `KEY` or `LEARNER.KEY`. A list of values is a grid.
        settings: Fields of `ExperimentConfig`. Those that are None are ignored.
        options: World options.
    """
    overrides = {key: value for key, value in settings.items() if value is not None}
    is_experiment_file = isinstance(source, str | Path) and str(source).lower().endswith(".toml")
    if not is_experiment_file:
        world = load_world(source, **options)
        worlds = [(world.title, world)]
        return _expand_experiment(worlds, learners or ["auto"], parameters, {"name": world.title}, overrides)
    path = Path(source)
    text = read_text(path)
    try:
        file_settings, worlds, learner_entries = parse_experiment_file(text, path, options)
        return _expand_experiment(worlds, learners or learner_entries, parameters, file_settings, overrides)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _expand_experiment(
    worlds: list[tuple[str, World]],
    learners: Sequence[_LearnerSpec],
    parameters: Mapping[str, Any],
    base_settings: dict[str, Any],
    overrides: dict[str, Any],
) -> Experiment:
    # An override of either limit replaces both limits, at the top level and for each learner.
    is_budget_overridden = "episodes" in overrides or "budget" in overrides
    if is_budget_overridden:
        base_settings = base_settings | {"episodes": None, "budget": None}
    config = ExperimentConfig.parse(base_settings | overrides, "setting")
    world_names = [name for name, _ in worlds]
    run_configs = []
    used_keys: set[str] = set()
    for spec, (world_name, world) in itertools.product(learners, worlds):
        entry, learner_class = _resolve_learner(spec, world)
        for name in entry.worlds:
            if name not in world_names:
                raise make_unknown_name_error("world", name, world_names)
        has_entry_budget = (entry.episodes or entry.budget) and not is_budget_overridden
        limits = entry if has_entry_budget else config
        training_budget = TrainingBudget(episodes=limits.episodes, budget=limits.budget)
        if entry.name == "auto" and not (limits.episodes or limits.budget):
            training_budget = TrainingBudget(budget=choose_learner(world).budget)
        selected_parameters, selected_keys = _select_parameters(entry, learner_class, parameters)
        used_keys |= selected_keys
        if entry.worlds and world_name not in entry.worlds:
            continue
        for learner_name, learner in _expand_grid(entry, learner_class, selected_parameters):
            run_config = RunConfig(
                world_name=world_name,
                learner_name=learner_name,
                world=world,
                learner=learner,
                training_budget=training_budget,
                period_count=config.periods,
            )
            run_configs.append(run_config)

    if not run_configs:
        raise InputError("An experiment needs at least one world and one learner.")
    for key in parameters:
        if key not in used_keys:
            raise InputError(f"--set {key} matches no parameter of these learners.")
    _validate_unique_keys(run_configs)
    for _, world in worlds:
        world.validate_solvable()
    return Experiment(config.name, run_configs, range(config.seed, config.seed + config.seeds))


def _validate_unique_keys(run_configs: Sequence[RunConfig]) -> None:
    key_counts = Counter(run_config.key for run_config in run_configs)
    for (world_name, learner_name), count in sorted(key_counts.items()):
        if count > 1:
            raise InputError(
                f"{learner_name!r} would run twice in {world_name!r}. "
                "Give each world and learner a unique name."
            )


def _resolve_learner(spec: _LearnerSpec, world: World) -> tuple[_LearnerEntry, type[AlgorithmConfig]]:
    """Return the entry that `spec` stands for in `world`, and its learner's class."""
    if isinstance(spec, AlgorithmConfig):
        return _to_entry(spec), type(spec)
    entry = _LearnerEntry.parse({"learner": spec} if isinstance(spec, str) else spec, "learner key")
    if entry.learner == "auto":
        choice = choose_learner(world)
        entry = msgspec.structs.replace(
            entry, learner=choice.learner, name=entry.name or "auto", set=choice.parameters | entry.set
        )
    return entry, load_learner_class(entry.learner)


def _to_entry(learner: AlgorithmConfig) -> _LearnerEntry:
    """The entry's name lists the parameters that differ from their defaults."""
    name = get_learner_name(learner)
    if name not in LEARNERS:
        name = type(learner).__name__
    changed = {
        field.name: getattr(learner, field.name)
        for field in learner.describe()
        if getattr(learner, field.name) != field.default
    }
    grid = {key: [value] for key, value in changed.items()}
    return _LearnerEntry(learner=name, name=_format_name(name, changed), set=grid)


def _select_parameters(
    entry: _LearnerEntry, learner_class: type[AlgorithmConfig], parameters: Mapping[str, Any]
) -> tuple[dict[str, Any], set[str]]:
    """`KEY` applies to every learner that has that parameter. `LEARNER.KEY` applies to one, and overrides it.

    Returns:
        The values that apply to `entry`, by parameter name, and the keys of `parameters` that they came from.
    """
    field_names = {field.name for field in learner_class.describe()}
    selected = {}
    selected_keys = set()
    for key in sorted(parameters, key=lambda key: "." in key):
        qualifier, _, name = key.rpartition(".")
        name = name.replace("-", "_")
        is_applicable = qualifier in (entry.learner, entry.name) if qualifier else name in field_names
        if is_applicable:
            value = parameters[key]
            selected[name] = value.split(",") if isinstance(value, str) else value
            selected_keys.add(key)
    return selected, selected_keys


def _expand_grid(
    entry: _LearnerEntry, learner_class: type[AlgorithmConfig], overrides: dict[str, Any]
) -> Iterator[tuple[str, AlgorithmConfig]]:
    """Yield a name and a learner for each combination of the parameters whose values are lists."""
    parameters = entry.set | overrides
    grid = {key: value if isinstance(value, list) else [value] for key, value in parameters.items()}
    for key, values in grid.items():
        if not values:
            raise InputError(f"The grid for {key} is empty.")
    for combination in itertools.product(*grid.values()):
        assignment = dict(zip(grid, combination, strict=True))
        varied = {key: value for key, value in assignment.items() if len(grid[key]) > 1}
        learner = learner_class.parse(assignment, f"{entry.learner} parameter")
        yield _format_name(entry.name or entry.learner, varied), learner


def _format_name(name: str, parameters: Mapping[str, Any]) -> str:
    return " ".join([name, *(f"{key}={value}" for key, value in parameters.items())])
