"""Parse an experiment's TOML file, and load the worlds that it names."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

from clew.envs.options import is_mask_path
from clew.envs.property_file import is_property_selector
from clew.envs.world import World
from clew.errors import InputError
from clew.io.load import BUNDLED_MAZES, load_world

_PATH_KEYS: Final = ("world", "believe", "rules", "speed")


class ExperimentFile(NamedTuple):
    settings: dict[str, Any]  # The other top-level keys, not yet validated.
    worlds: list[tuple[str, World]]  # With their names.
    learner_entries: list[dict[str, Any]]


def parse_experiment_file(text: str, path: Path, world_options: Mapping[str, Any]) -> ExperimentFile:
    """Parse `text`, the content of the file at `path`. `world_options` override those of every world."""
    try:
        settings = {"name": path.stem} | tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(str(error)) from error
    world_entries = _normalize_entries(settings.pop("worlds", []), "world")
    learner_entries = _normalize_entries(settings.pop("learners", []), "learner")
    worlds = [_load_world_entry(entry, path.parent, world_options) for entry in world_entries]
    return ExperimentFile(settings, worlds, learner_entries)


def _normalize_entries(entries: object, key: str) -> list[dict[str, Any]]:
    """Expand each bare name to a table with that name under `key`, which is "world" or "learner"."""
    name_types = (str, list) if key == "world" else (str,)  # A list of worlds is a family.
    if isinstance(entries, list):
        tables = [{key: entry} if isinstance(entry, name_types) else entry for entry in entries]
        if all(isinstance(table, dict) and isinstance(table.get(key), name_types) for table in tables):
            return tables
    raise InputError(f'{key}s must be a list of names, or [[{key}s]] tables that each have {key} = "...".')


def _load_world_entry(
    entry: dict[str, Any], directory: Path, overrides: Mapping[str, Any]
) -> tuple[str, World]:
    """Paths in `entry` are relative to `directory`. Those in `overrides` are used as they are."""
    options = {key: _resolve_option(key, value, directory) for key, value in entry.items()} | dict(overrides)
    name = options.pop("name", None)
    source = options.pop("world")
    world = load_world(source, **options)
    return str(name or world.title), world


def _resolve_option(key: str, value: Any, directory: Path) -> Any:
    is_property_file = key == "property" and "[" not in str(value)  # A formula always has a bracket.
    if is_property_file and is_property_selector(value):
        is_property_file = (directory / str(value)).is_file()
    if key in _PATH_KEYS or is_property_file:
        return _resolve_path(value, directory)
    if key == "keep_out":
        zones = value if isinstance(value, list) else [value]
        return [directory / zone if is_mask_path(zone) else zone for zone in zones]
    return value


def _resolve_path(name: Any, directory: Path) -> Any:
    if isinstance(name, list):
        return [_resolve_path(item, directory) for item in name]
    if str(name) in BUNDLED_MAZES or str(name).startswith("gym:"):
        return name
    return directory / str(name)
