"""`clew export`: write a controller in a format that another program can use."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

from clew.core.controller import Controller, ControllerLike, resolve_controller
from clew.errors import InputError, PoorControllerWarning, make_unknown_name_error
from clew.files import PathLike, write_output
from clew.io.export.codegen import LANGUAGES, generate_source
lazy from clew.api.controller_world import load_controller_world
lazy from clew.api.waypoints import format_poses, format_waypoints
lazy from clew.envs.world import World
lazy from clew.io.drn.writer import format_induced_chain
lazy from clew.io.export.policy_graph import format_policy_graph
lazy from clew.io.load import get_stored_source

# The formats that need a world. Each lambda defers its slow import until the format is used.
_WORLD_FORMATTERS: Final[dict[str, Callable[[Controller, World], str]]] = {
    "pg": lambda controller, world: format_policy_graph(controller, world),
    "drn": lambda controller, world: format_induced_chain(controller, world),
    "waypoints": lambda controller, world: format_waypoints(controller, world),
    "poses": lambda controller, world: format_poses(controller, world),
}


def export(
    controller: ControllerLike,
    to: str,
    *,
    out: PathLike | None = None,
    force: bool = False,
    prefix: str = "clew",
    world: Any = None,
    **options: Any,
) -> str:
    """Return a controller as text. If it has a warning, that is raised as a `PoorControllerWarning`.

    Args:
        to: "text" (which `Controller.load` reads), "python", "c", "dot", "pg" (a policy graph),
            "drn" (the induced chain), "waypoints" or "poses".
        out: A file to write the text to.
        force: Whether to replace `out` if it exists.
        prefix: The prefix of the identifiers in a C header.
        world: The world, for the last four formats. Default: the one that the controller names.
        options: World options. They default to those with which the controller was made.
    """
    loaded_controller = resolve_controller(controller)
    if to in _WORLD_FORMATTERS:
        text = _WORLD_FORMATTERS[to](loaded_controller, _load_world(loaded_controller, world, options))
    elif to not in ("text", *LANGUAGES):
        raise make_unknown_name_error("export format", to, ("text", *LANGUAGES, *_WORLD_FORMATTERS))
    elif world is not None or options:
        raise InputError(f"A world and its options apply only to --to {', '.join(_WORLD_FORMATTERS)}.")
    elif not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", str(prefix)):
        raise InputError(f"The prefix {prefix!r} must be a letter, then letters, digits or underscores.")
    elif to == "text":
        text = loaded_controller.to_text()
    else:
        text = generate_source(loaded_controller, to, prefix)
    if out is not None:
        write_output(Path(out), text, force)
    if loaded_controller.warning:
        warnings.warn(loaded_controller.warning, PoorControllerWarning, stacklevel=2)
    return text


def _load_world(controller: Controller, source: Any, options: dict[str, Any]) -> World:
    if source is None:
        source = get_stored_source(controller)
    if source is None:
        raise InputError("The controller does not name a world that can be read. Pass --world.")
    return load_controller_world(controller, source, options)
