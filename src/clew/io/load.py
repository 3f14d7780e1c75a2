"""Load a world from a bundled name, a path or a Gymnasium environment, by selecting its reader."""

import glob
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, Protocol

from clew.core.controller import Controller
from clew.envs.code.interface import CodeModel, is_code_model
from clew.envs.options import WorldOptions
from clew.envs.world import PriorKnowledge, Source, World
from clew.errors import InputError
from clew.files import PathLike, hash_files, read_text
from clew.io.code_model import is_code_source, read_code_model
from clew.io.grid_file import GridFile
from clew.io.inherited_options import drop_location_options, is_same_map, select_inherited_options
from clew.io.log_detection import LAYOUT_OPTIONS, LOG_OPTIONS, DataFrame, is_log_source, is_parquet_dataset
from clew.io.unsupported import is_unsupported_format
lazy from clew.envs.family import build_family
lazy from clew.envs.gridworld import build_grid_world
lazy from clew.envs.properties import apply_property_options

# These readers import large libraries, which only their own formats should pay for.
lazy from clew.io.drn.reader import read_drn
lazy from clew.io.grid_reader import inherit_origin_yaw, list_grid_options, read_grid_file
lazy from clew.io.gym.reader import read_gym
lazy from clew.io.logs import read_log
lazy from clew.io.pomdp.reader import read_pomdp
lazy from clew.io.pomdpx.reader import read_pomdpx
lazy from clew.io.prism import read_prism
lazy from clew.io.prism_source import is_prism_file
lazy from clew.io.zones import apply_zones

logger = logging.getLogger(__name__)


class GymEnvironment(Protocol):
    """Stands for `gymnasium.Env` in annotations, so that Gymnasium need not be imported."""

    action_space: Any


type _WorldSource = World | PathLike | DataFrame | GymEnvironment | CodeModel | type[CodeModel]
type WorldLike = _WorldSource | Sequence[_WorldSource]

# The name of each maze in the `mazes` directory, and its default options.
BUNDLED_MAZES: Final = {
    "small": WorldOptions(max_steps=100),
    "key-door": WorldOptions(max_steps=250),
    "reuse": WorldOptions(max_steps=250),
    "doors": WorldOptions(
        max_steps=50, slip=0.05, door={0: 0.8, 1: 1.0, 2: 0.95, 3: 0.6, 4: 0.95}, goal=((7, 4), (7, 0))
    ),
}
_BUNDLED_MAZE_DIRECTORY: Final = Path(__file__).with_name("mazes")
_PRISM_SUFFIXES: Final = (".prism", ".nm", ".pm", ".templ")


def load_world(source: WorldLike, /, **options: Any) -> World:
    """Load a world, or a family of worlds.

    Args:
        source: A path, a bundled name, `gym:ID`, a Gymnasium environment, a code model, `models.py:Class`
            or a `World`. A sequence of these, a directory or a glob pattern gives a family.
        **options: The fields of `WorldOptions`.
    """
    world_options = WorldOptions.from_values(options)
    sources = list_sources(source)
    if len(sources) == 1:
        return load_single_world(sources[0], world_options)
    if world_options.rules or world_options.believe:
        raise InputError("--rules and --believe describe one world, and so do not apply to a family.")
    logger.info("Loading a family of %d worlds", len(sources))
    return build_family([load_single_world(member, world_options) for member in sources], world_options)


def list_sources(source: WorldLike) -> list[Any]:
    """Expand the sequences, directories and glob patterns in `source` into one source for each world."""
    if isinstance(source, DataFrame) or is_parquet_dataset(source):
        return [source]
    if isinstance(source, Iterable) and not (isinstance(source, str) or is_code_model(source)):
        sources = [member for item in source for member in list_sources(item)]
    elif not isinstance(source, str | os.PathLike) or source in BUNDLED_MAZES:
        return [source]
    elif os.path.isdir(source):  # noqa: PTH112 (it accepts a name of any length)
        visible_paths = Path(source).glob("[!.]*")
        sources = sorted(path for path in visible_paths if path.is_file() and not is_unsupported_format(path))
    elif "*" in str(source) and not os.path.lexists(source):  # Not every shell expands patterns.
        sources = sorted(glob.glob(str(source)))  # noqa: PTH207 (the pattern may be absolute)
    else:
        return [source]
    if not sources:
        raise InputError(f"There is no world in {source!s:.200}.")
    return sources


def load_single_world(
    source: _WorldSource, options: WorldOptions, controller: Controller | None = None
) -> World:
    """Load a single world.

    Args:
        source: A path, a bundled name, `gym:ID`, a Gymnasium environment, a code model or a `World`.
        options: The user's options.
        controller: If given, the options stored in it are the defaults for `options`, unless `source`
            is already a `World`.
    """
    if isinstance(source, World):
        return _apply_options_to_world(source, options)
    inherited = select_inherited_options(controller, options)
    is_log = is_log_source(source, options)
    if not is_log:
        inherited = inherited.drop_options(LAYOUT_OPTIONS)
    if is_log:
        world = _load_log_world(source, options, inherited)
    elif hasattr(source, "action_space") or str(source).startswith("gym:"):
        if not isinstance(source, str):
            inherited = inherited.drop_options(["env"])  # The environment is already constructed.
        world = _load_gym_world(source, options.fill_defaults(inherited))
    elif is_code_source(source):
        world = read_code_model(source, options, inherited)
        if not world.options.const:  # The model is already constructed.
            inherited = inherited.drop_options(["const"])
    elif not isinstance(source, str | os.PathLike):
        raise InputError(
            "A world is a path, a name, a World, a code model or a Gymnasium environment, "
            f"not {type(source).__name__}."
        )
    else:
        world, inherited = _load_file_world(source, options, inherited, controller)
    world = replace(world, source=world.source._replace(inherited=inherited))
    return _attach_prior_knowledge(world, options.fill_defaults(inherited))


def get_stored_source(controller: Controller) -> str | None:
    """Return the world that `controller` names, or None if loading it runs code, which no file may cause."""
    source = controller.world
    return None if source is None or source.startswith("gym:") or is_code_source(source) else source


def _apply_options_to_world(world: World, options: WorldOptions) -> World:
    options.validate_applicable(
        "believe rules rules_seconds property risk", "a world that is already built; pass it to `load_world`"
    )
    if options.property and world.options.property:
        raise InputError(f"{world.name} is already built for a property. Pass the new one to `load_world`.")
    if options.property and world.tasks[0].labeling:  # A code model's states depend on its step limit.
        raise InputError(f"{world.name} is already built. Pass the property to `load_world`.")
    return _attach_prior_knowledge(apply_property_options(world, options), options)


def _load_gym_world(source: Any, options: WorldOptions) -> World:
    world = read_gym(source, options.drop_options(["property", "risk"]))
    return apply_property_options(world, options)


def _load_file_world(
    source: PathLike, options: WorldOptions, inherited: WorldOptions, controller: Controller | None
) -> tuple[World, WorldOptions]:
    """Return the world in a file or bundled maze, and the options in `inherited` that it retains."""
    logger.debug("Reading %s", source)
    path = Path(source)
    suffix = path.suffix.lower()
    if suffix == ".drn":
        world = read_drn(path, options.fill_defaults(inherited.drop_options(["const"])))
    elif suffix == ".pomdpx":
        world = read_pomdpx(path, options.fill_defaults(inherited))
    elif suffix in _PRISM_SUFFIXES or (suffix in (".pomdp", ".mdp") and is_prism_file(path)):
        world = read_prism(path, options.fill_defaults(inherited))
    elif suffix in (".pomdp", ".mdp"):
        merged_options = options.fill_defaults(inherited)
        world = apply_property_options(read_pomdp(path, merged_options), merged_options)
    else:
        return _load_grid_world(source, options, inherited, controller)
    return world, inherited


def _load_log_world(source: Any, options: WorldOptions, inherited: WorldOptions) -> World:
    applicable = inherited.drop_options(inherited.to_dict().keys() - set(LOG_OPTIONS))
    log = source if isinstance(source, DataFrame) else Path(source)
    return read_log(log, options.fill_defaults(applicable))


def _load_grid_world(
    source: PathLike, options: WorldOptions, inherited: WorldOptions, controller: Controller | None
) -> tuple[World, WorldOptions]:
    """Return the world for a maze or a map, and the options in `inherited` that it retains."""
    name = str(source)
    suffix = Path(source).suffix.lower()
    applicable_options = list_grid_options(suffix)
    options.validate_applicable(applicable_options, name)
    if controller and not options.origin_yaw:
        inherited = inherit_origin_yaw(inherited, controller, Path(source))
    grid_file = _read_grid_source(source, options.fill_defaults(inherited))
    reload_path = name if source in BUNDLED_MAZES else str(grid_file.files["world"].resolve())
    world_source = Source(reload_path, hash_files(grid_file.files), grid_file.defaults)

    if suffix == ".scen":
        inherited = inherited.drop_options(["start", "goal"])  # A scenario defines its own.
    if controller and not is_same_map(controller, world_source, grid_file.grid):
        inherited = drop_location_options(inherited)
    inherited.validate_applicable(applicable_options, name)
    merged_options = options.fill_defaults(inherited)

    grid_file = apply_zones(grid_file, merged_options)
    has_mask_files = len(grid_file.files) > len(world_source.inputs)
    if has_mask_files:
        world_source = world_source._replace(inputs=hash_files(grid_file.files))
    world = build_grid_world(
        name, grid_file.grid, merged_options.fill_defaults(grid_file.defaults), grid_file.start_goal_pairs
    )
    return apply_property_options(replace(world, source=world_source), merged_options), inherited


def _read_grid_source(source: PathLike, options: WorldOptions) -> GridFile:
    """Read the bundled maze that `source` names, or else the maze or map at that path."""
    name = str(source)
    if source in BUNDLED_MAZES:
        grid_file = read_grid_file(_BUNDLED_MAZE_DIRECTORY / f"{name}.txt", name, options)
        return grid_file._replace(defaults=BUNDLED_MAZES[name])
    path = Path(source)
    if not os.path.lexists(path):
        raise InputError(f"{path}: there is no such file. The bundled worlds are {', '.join(BUNDLED_MAZES)}.")
    return read_grid_file(path, name, options)


def _attach_prior_knowledge(world: World, options: WorldOptions) -> World:
    """Return `world` with `options`, and with the rules or believed map that they name."""
    if not options.to_dict():
        return world
    if options.rules and options.believe:
        raise InputError("Pass --rules or --believe, not both.")
    if world.options.property:  # The reader has resolved a name or a number to its text.
        options = options.drop_options(["property"])
    prior_knowledge = world.prior_knowledge
    files = {}
    if options.rules:
        files = {"rules": Path(options.rules)}
        prior_knowledge = prior_knowledge._replace(rules=read_text(files["rules"]))
    if options.believe:
        believed_map = _read_believed_map(options.believe, world)
        files = {f"believed {role}": path for role, path in believed_map.files.items()}
        prior_knowledge = PriorKnowledge(apply_zones(believed_map, world.options).grid)
    return replace(
        world,
        options=options.fill_defaults(world.options),
        source=world.source._replace(inputs={**world.source.inputs, **hash_files(files)}),
        prior_knowledge=prior_knowledge,
    )


def _read_believed_map(source: str, world: World) -> GridFile:
    """Read the map at `source`, and validate that it is compatible with the true `world`."""
    believed_map = _read_grid_source(source, world.options)
    if world.grid_states is None or not believed_map.grid.is_aligned_with(world.grid_states.grid):
        raise InputError(f"{source}: a believed map must have the size and origin of {world.name}.")
    if believed_map.grid.doors and not world.grid_states.grid.doors:
        raise InputError(f"{source} has doors, but the true world has none, and so no `open` action.")
    return believed_map
