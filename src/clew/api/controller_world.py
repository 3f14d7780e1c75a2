"""Load the world in which an existing controller is to run."""

from typing import Any

from clew.core.controller import Controller
from clew.envs.options import WorldOptions
from clew.envs.world import World
from clew.errors import InputError, format_list
from clew.io.load import load_single_world


def load_controller_world(controller: Controller, source: Any, options: dict[str, Any]) -> World:
    """Load `source` with `options`, which default to those stored in `controller`.

    Raise InputError if the stored options do not fit the world, or if a task cannot be scored.
    """
    explicit_options = WorldOptions.from_values(options)
    try:
        world = load_single_world(source, explicit_options, controller)
    except InputError as error:
        load_single_world(source, explicit_options)  # If the world itself is invalid, this raises that error.
        raise InputError(
            f"The controller is for another world: it was made for {controller.world or 'one'}, "
            f"and its options ({format_list(controller.options, 20)}) do not fit this one. {error}"
        ) from error
    for task in world.tasks:
        if not task.is_scorable:
            raise InputError(f"{world.name}: {task.error}")
    return world
