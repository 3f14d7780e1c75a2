"""Select the reader for a maze or a map, by the file's suffix and then by its content."""

from pathlib import Path
from typing import Final

import msgspec

from clew.core.controller import Controller
from clew.envs.options import WorldOptions
from clew.envs.world import Source
from clew.files import hash_files, read_bytes, read_text
from clew.io.grid_file import GridFile
from clew.io.maze.micromouse import add_contest_marks, is_binary_maze, parse_binary_maze
from clew.io.maze.text import parse_text_maze
from clew.io.movingai import is_movingai_map, parse_movingai_map, read_movingai_scenario
from clew.io.unsupported import validate_supported_format
lazy from clew.io.ros import read_map_metadata, read_ros_map

_COMMON_OPTIONS: Final = (
    "sensor moves heading misread crash slip door block keep_out one_way speed corners diagonal_cost "
    "max_steps discount property risk believe rules rules_seconds"
)
_ROS_SUFFIXES: Final = (".yaml", ".yml")
_MICROMOUSE_SUFFIXES: Final = (".map", ".maz", ".num")


def list_grid_options(suffix: str) -> str:
    """Return the space-separated names of the options that apply to a file with this lowercase `suffix`."""
    if suffix in _ROS_SUFFIXES:
        return f"{_COMMON_OPTIONS} start goal cell radius origin_yaw"
    if suffix == ".scen":
        return f"{_COMMON_OPTIONS} rows"
    return f"{_COMMON_OPTIONS} start goal"


def inherit_origin_yaw(inherited: WorldOptions, controller: Controller, path: Path) -> WorldOptions:
    """Return `inherited`, the options taken from `controller`, with its `origin_yaw` for the map at `path`.

    A controller that was made for a map or masks with a yaw, but that stores no `origin_yaw`, is from
    clew 0.2, which applies every yaw.
    """
    if path.suffix.lower() not in _ROS_SUFFIXES:
        return inherited.drop_options(["origin_yaw"])
    if "origin_yaw" in controller.options:
        return inherited
    metadata = read_map_metadata(path)
    if controller.world_sha256:
        source = Source(inputs=hash_files({"world": path, "image": metadata.image_path}))
        is_own_map = controller.world_sha256 == source.sha256
    else:
        is_own_map = controller.world == str(path.resolve())
    mask_paths = [Path(zone) for zone in (*inherited.keep_out, inherited.speed) if isinstance(zone, str)]
    if is_own_map and (metadata.has_yaw or any(read_map_metadata(mask).has_yaw for mask in mask_paths)):
        return msgspec.structs.replace(inherited, origin_yaw="apply")
    return inherited


def read_grid_file(path: Path, source_name: str, options: WorldOptions) -> GridFile:
    """Read a maze, a ROS map, or a MovingAI map or scenario.

    Args:
        path: The file to read.
        source_name: The name of a text maze in error messages.
        options: Supplies `cell`, `radius` and `origin_yaw` for a ROS map, and `rows` for a scenario.
    """
    validate_supported_format(path)
    suffix = path.suffix.lower()
    if suffix in _ROS_SUFFIXES:
        return read_ros_map(path, options.cell, options.radius, options.origin_yaw)
    if suffix == ".scen":
        return read_movingai_scenario(path, options.rows)
    if suffix == ".maz" and is_binary_maze(data := read_bytes(path)):
        grid = parse_binary_maze(data, str(path))
    else:
        text = read_text(path)
        if is_movingai_map(text):
            return parse_movingai_map(text, path)
        grid = parse_text_maze(text, source_name, prefer_wall_list=suffix in (".num", ".maz"))
    if suffix in _MICROMOUSE_SUFFIXES:
        grid = add_contest_marks(grid)
    return GridFile(grid, WorldOptions(), {"world": path})
