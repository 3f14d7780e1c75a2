"""The result type that the readers of mazes and maps share."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from clew.envs.grid.layout import Cell, Grid
from clew.envs.options import WorldOptions

# The default options of ROS and MovingAI maps.
MAP_DEFAULTS: Final = WorldOptions(sensor="position", corners=False, diagonal_cost=math.sqrt(2))


class GridFile(NamedTuple):
    """The contents of a maze or map file."""

    grid: Grid
    defaults: WorldOptions  # The options that the format implies.
    files: Mapping[str, Path]  # Every file that was read, by role. The role "world" defines the grid.
    start_goal_pairs: Sequence[tuple[Cell, Cell]] = ()  # One for each task, if the file defines tasks.
