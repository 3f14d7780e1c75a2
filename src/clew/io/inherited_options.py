"""Decide which of the world options stored in a controller apply to the world that it is loaded with."""

import os
from pathlib import Path

from clew.core.controller import Controller
from clew.envs.grid.layout import Grid
from clew.envs.options import MAPPING_OPTIONS, WorldOptions
from clew.envs.world import Source


def select_inherited_options(controller: Controller | None, user_options: WorldOptions) -> WorldOptions:
    """Return the options stored in `controller` that `user_options` neither overrides nor contradicts."""
    stored_options = WorldOptions.from_values(controller.options if controller else {})
    # A mapping option is merged key by key, so the user's value does not replace the stored one.
    dropped_names = user_options.to_dict().keys() - set(MAPPING_OPTIONS)
    if user_options.moves in (4, 8):
        dropped_names.add("heading")
    if user_options.sensor in ("position", "neighbours"):
        dropped_names.add("misread")
    if user_options.property:
        dropped_names.update(["max_steps", "discount"])
    elif user_options.max_steps or user_options.discount:
        dropped_names.add("property")
    return stored_options.drop_options(dropped_names)


def drop_location_options(options: WorldOptions) -> WorldOptions:
    """Return `options` without those that refer to the cells or doors of one particular map."""
    names = ["goal", "block", "door", "keep_out", "one_way", "speed"]
    if options.start != "any":
        names.append("start")
    return options.drop_options(names)


def is_same_map(controller: Controller, source: Source, grid: Grid) -> bool:
    """Return whether the location options in `controller` were given for `grid`, read from `source`.

    A map that was edited or moved counts as the same map only if it marks no start or goal of its own.
    """
    is_unmarked = not (grid.starts or grid.goals)
    if controller.world_sha256:
        return controller.world_sha256 == source.sha256 or (controller.world == source.path and is_unmarked)
    if controller.world in (None, source.path):
        return True
    stored_path = str(controller.world)
    was_moved = not os.path.lexists(stored_path) and Path(stored_path).name == Path(str(source.path)).name
    return was_moved and is_unmarked
