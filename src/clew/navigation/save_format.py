"""The JSON format of a saved Pilot. Each `name` is the field's key in the file."""

import json
from pathlib import Path
from typing import Annotated, Final

import msgspec
from msgspec import Meta, field

from clew.envs.options import OriginYaw
from clew.errors import InputError
from clew.files import read_text
from clew.navigation.map_alignment import MapSnapshot, Raster

FORMAT: Final = "clew-pilot"
VERSION: Final = 3
# The key in `SavedPilot.occupancy` for each saved field of `OccupancyModel.table`.
OCCUPANCY_KEYS: Final = {
    "last_seen_trip": "trip",
    "is_blocked": "shut",
    "has_reopened": "reopened",
    "blocked_streak": "streak",
    "blocked_trip_count": "shut_trips",
    "free_trip_count": "open_trips",
    "blocked_history": "shut_in",
    "free_history": "open_in",
    "blockage_count": "blockings",
    "cleared_count": "clearings",
    "cleared_duration": "waited",
    "extrapolated_odds": "hunch",
}
# Version 3 adds these fields, whose keys are their names.
VERSION_3_FIELDS: Final = ("is_confirmed", "last_visit_trip", "is_contact", "contact_move", "contact_odds")

type Count = Annotated[int, Meta(ge=0, le=2**31 - 2)]
type Cost = Annotated[float, Meta(ge=0, le=1e300)]
type _OccupancyValue = Annotated[float, Meta(ge=0, le=2**31 - 2)]
type _NoiseCount = Annotated[float, Meta(gt=0, le=1e18)]


class SavedEdge(msgspec.Struct, omit_defaults=True):
    """The saved fields of an `EdgeRecord`."""

    attempt_count: Count = field(default=0, name="tries")
    success_count: Count = field(default=0, name="successes")
    failure_count: Count = field(default=0, name="failures")
    failure_streak: Count = field(default=0, name="streak")
    blocked_episode_count: Count = field(default=0, name="shut_trips")
    last_blocked_episode: Count = field(default=0, name="shut_in")
    blockage_count: Count = field(default=0, name="shuttings")
    mean_cost: Cost = field(default=0.0, name="cost")


class SavedZones(msgspec.Struct):
    """The zones of a `Grid`. Each raster has its cells, so that a save does not depend on a mask's file."""

    keep_out: Raster | None  # Inflated by `radius`.
    one_way_mask: Raster | None
    cost_level: Raster | None  # An index of `cost_multipliers`.
    cost_multipliers: list[Annotated[float, Meta(ge=1, le=1e300)]]  # In ascending order.
    radius: Cost  # The robot's, in cells.


class SavedPilot(msgspec.Struct):
    """Versions 2 and 3. The fields with defaults are those that version 2 lacks."""

    format: str
    version: int
    actions: list[str]
    snapshot: MapSnapshot | None = field(name="anchor")  # None if the world is not a grid.
    trip: Count
    unexpected_blockage_count: Count = field(name="surprises")
    explored_count: Count = field(name="explored")
    has_sensor: bool = field(name="sighted")
    noise_counts: dict[str, _NoiseCount] = field(name="noise")
    cells: list[Count | str] = field(name="sites")  # Cell indexes, or state names if there is no grid.
    occupancy: dict[str, list[_OccupancyValue]]  # One column for each field, in the order of `cells`.
    changed_cells: list[Count] = field(name="changed")  # Where the obstacle layer differs from the map.
    edges: list[tuple[str, str, SavedEdge]] = field(name="ways")  # With state and action names.
    confirmed_cells: list[Count] | None = None  # Where repeated scans have shown an unmapped obstacle.
    transparent_cells: list[Count] = []  # Mapped obstacles that the robot hit, although scans cleared them.
    zones: SavedZones | None = None
    hard_constraints: list[tuple[str, str]] = []  # State and action names.
    origin_yaw: OriginYaw | None = "apply"  # Earlier versions applied the yaw of every map and mask.


class SavedEdgeV1(msgspec.Struct):
    state: str
    action: str
    mean_cost: Cost = field(name="cost")
    counts: dict[str, Count]  # The edge is blocked if "status" is not 0.


class SavedPilotV1(msgspec.Struct):
    episode: Count
    action_statistics: dict[str, tuple[float, float, float, float]] = field(name="by_action")
    edges: list[SavedEdgeV1] = field(name="ways")
    origin_yaw: OriginYaw = "apply"

    @property
    def actions(self) -> list[str]:
        return list(self.action_statistics)


def read_saved_pilot(path: Path) -> SavedPilot | SavedPilotV1:
    """Raise InputError unless the file is a saved Pilot of a supported version."""
    text = read_text(path)
    try:
        content = json.loads(text)
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError(f"this is not a {FORMAT} file")
        version = content.get("version")
        if version == 1:
            return msgspec.convert(content, SavedPilotV1)
        if version in (2, VERSION):
            return msgspec.convert(content, SavedPilot)
        raise ValueError(f"this clew reads {FORMAT} files up to version {VERSION}; got {version!r}")
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from error
