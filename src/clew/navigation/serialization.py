"""Save what a Pilot has learned, and restore it onto a map that may have changed."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import msgspec
import numpy as np

from clew.array_types import IntArray
from clew.asp.plans import NO_INDEX
from clew.envs.options import OriginYaw
from clew.errors import InputError
from clew.files import write_atomically
from clew.navigation import save_format
from clew.navigation.graph import Edge, NavGraph
from clew.navigation.map_alignment import MapAlignment, MapSnapshot
from clew.navigation.navigator import Navigator
from clew.navigation.obstacle_layer import ObstacleLayer
from clew.navigation.occupancy import CONTACT_MOVES
from clew.navigation.save_format import SavedEdge, SavedPilot, SavedPilotV1
from clew.navigation.saved_zones import encode_zones
from clew.navigation.state_estimator import StateEstimator

_KEYS: Final = save_format.OCCUPANCY_KEYS | {name: name for name in save_format.VERSION_3_FIELDS}
_DISTANT_PAST_TICK: Final = -(2**40)
_V1_BLOCKED_TRIP_COUNT: Final = 2  # A blocked edge in a version 1 file counts as blocked on this many trips.


@contextmanager
def translate_errors(path: Path, advice: str = "") -> Iterator[None]:
    """Convert the errors that a damaged or incompatible save causes to an InputError that names `path`."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, IndexError, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error!r}.{advice}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}.{advice}") from error


def validate_overwrite(graph: NavGraph, path: Path, is_own_save: bool) -> None:
    """Raise InputError unless `path` is a save of the same building. `is_own_save` if it was loaded."""
    saved = save_format.read_saved_pilot(path)
    with translate_errors(path, " Pass force=True to replace it."):
        if isinstance(saved, SavedPilotV1):
            is_certain = all(edge.state in graph.state_by_name for edge in saved.edges)
        elif alignment := _align_maps(graph, saved):
            is_certain = bool(alignment.is_certain)
        else:
            is_certain = all(name in graph.state_by_name for name in saved.cells)
        if not (is_certain or is_own_save):
            raise ValueError("it seems to have been saved in another building")


def save_state(estimator: StateEstimator, path: Path, origin_yaw: OriginYaw | None) -> None:
    """Write the learned state of `estimator` and of its navigator."""
    estimator.flush_scans()
    navigator = estimator.navigator
    graph = navigator.graph
    occupancy = navigator.occupancy
    table = occupancy.table[:-1]
    cell_indexes = np.flatnonzero(
        table["last_seen_trip"] + table["extrapolated_odds"] + table["contact_odds"]
    )
    records = table[cell_indexes]

    def encode_edge(state: int, action: int) -> tuple[str, str, SavedEdge]:
        values = navigator.edge_model.edges[list(SavedEdge.__struct_fields__)][state, action].item()
        return graph.get_state_name(state), graph.actions[action], SavedEdge(*values)

    saved = SavedPilot(
        format=save_format.FORMAT,
        version=save_format.VERSION,
        actions=list(graph.actions),
        snapshot=MapSnapshot.from_grid(graph.grid) if graph.grid else None,
        trip=occupancy.trip,
        unexpected_blockage_count=occupancy.unexpected_blockage_count,
        explored_count=occupancy.explored_count,
        has_sensor=occupancy.has_sensor,
        noise_counts={event.value: count for event, count in estimator.pose_filter.noise_counts.items()},
        cells=[index if graph.grid else graph.get_state_name(index) for index in cell_indexes.tolist()],
        occupancy={key: records[field].astype(float).round(4).tolist() for field, key in _KEYS.items()},
        changed_cells=[],
        edges=[encode_edge(*edge) for edge in sorted(navigator.attempted_edges)],
        hard_constraints=[(name, graph.actions[action]) for name, action in sorted(graph.hard_constraints)],
        origin_yaw=origin_yaw,
    )
    if layer := navigator.obstacle_layer:
        saved.changed_cells = np.flatnonzero(layer.is_occupied != layer.is_mapped).tolist()
        saved.confirmed_cells = np.flatnonzero(layer.evidence.is_confirmed & ~layer.is_mapped).tolist()
        saved.transparent_cells = np.flatnonzero(layer.evidence.is_transparent).tolist()
        saved.zones = encode_zones(layer.grid)
    write_atomically(path, msgspec.json.encode(saved))


def restore_state(
    estimator: StateEstimator, saved: SavedPilot | SavedPilotV1, with_constraints: bool
) -> None:
    """Load `saved` into a new `estimator` and its navigator, and plan. Call it in `translate_errors`."""
    navigator = estimator.navigator
    graph = navigator.graph
    if set(saved.actions) != set(graph.actions):
        raise ValueError("it was saved for a world with other actions")
    if isinstance(saved, SavedPilotV1):
        _restore_version_1(navigator, saved)
    else:
        alignment = _align_maps(graph, saved)
        _restore_cells(navigator, saved, alignment)
        convert_name = alignment.convert_name if alignment else str
        for name, action_name, saved_edge in saved.edges:
            _restore_edge(navigator, convert_name(name), action_name, saved_edge)
        for name, action_name in saved.hard_constraints if with_constraints else ():
            if alignment and not alignment.has_same_cell_size:
                raise ValueError("its hard constraints are for another cell size; see saved_constraints")
            graph.add_hard_constraint(convert_name(name), graph.actions.index(action_name))
        pose_filter = estimator.pose_filter
        pose_filter.set_noise_counts({event: saved.noise_counts[event] for event in pose_filter.noise_counts})
    navigator.begin_trip()


def _align_maps(graph: NavGraph, saved: SavedPilot) -> MapAlignment | None:
    if saved.snapshot and graph.grid:
        return MapAlignment(saved.snapshot, MapSnapshot.from_grid(graph.grid))
    if saved.snapshot or graph.grid:
        raise ValueError("it was saved in another kind of world")
    return None


def _restore_edge(navigator: Navigator, name: str, action_name: str, saved_edge: SavedEdge) -> Edge | None:
    """Return the edge, or None if the graph lacks it."""
    graph = navigator.graph
    edge = graph.find_state_by_name(name), graph.actions.index(action_name)
    if edge[0] == NO_INDEX or graph.cost[edge] == np.inf:
        return None
    record = navigator.edge_model.edges[edge]
    for field, value in msgspec.structs.asdict(saved_edge).items():
        record[field] = value
    record.cost_count = record.success_count
    navigator.attempted_edges.add(edge)
    return edge


def _restore_cells(navigator: Navigator, saved: SavedPilot, alignment: MapAlignment | None) -> None:
    graph = navigator.graph
    occupancy = navigator.occupancy
    obstacle_layer = navigator.obstacle_layer
    records = np.zeros(len(saved.cells), occupancy.table.dtype)
    for field, key in (save_format.OCCUPANCY_KEYS if saved.version == 2 else _KEYS).items():
        records[field] = saved.occupancy[key]
    records["last_blocked_tick"] = _DISTANT_PAST_TICK
    if not np.isin(records["contact_move"], range(len(CONTACT_MOVES))).all():
        raise IndexError("contact_move")

    if alignment and obstacle_layer:
        _restore_obstacles(obstacle_layer, alignment, saved)
        input_indexes, cell_indexes, is_unchanged = alignment.match_cells(saved.cells)
        records = records[input_indexes]
        can_be_free = graph.is_mapped_free[cell_indexes] | (obstacle_layer.obstacle_counts[cell_indexes] == 0)
        keep_mask = is_unchanged & (can_be_free | records["is_blocked"])
    else:
        cell_indexes = np.array([graph.find_state_by_name(str(name)) for name in saved.cells], int)
        keep_mask = cell_indexes != NO_INDEX
        if len(cell_indexes) and not keep_mask.any():
            raise ValueError("it was saved in another building")
    # Blocked records are written last, so that a larger cell is blocked if any part of it was.
    order = np.argsort(records["is_blocked"][keep_mask], kind="stable")
    occupancy.table[cell_indexes[keep_mask][order]] = records[keep_mask][order]
    if saved.version == 2:
        _infer_contacts(navigator)
    occupancy.trip = max(saved.trip, 1)
    occupancy.has_sensor = saved.has_sensor
    occupancy.unexpected_blockage_count = saved.unexpected_blockage_count
    occupancy.explored_count = saved.explored_count


def _infer_contacts(navigator: Navigator) -> None:
    """Versions 1 and 2 do not say how a blockage was found. With no scanned obstacle, it was a collision."""
    table = navigator.occupancy.table[:-1]
    table["is_confirmed"] = table["is_blocked"]
    if layer := navigator.obstacle_layer:
        is_unexplained = navigator.graph.is_mapped_free[:-1] & (layer.unmapped_obstacle_counts == 0)
        table["is_contact"] = is_unexplained & table["is_blocked"]
        has_collided = is_unexplained & (table["is_blocked"] | table["has_reopened"])
        table["contact_move"][has_collided] = len(CONTACT_MOVES) - 1


def _restore_obstacles(obstacle_layer: ObstacleLayer, alignment: MapAlignment, saved: SavedPilot) -> None:
    def align_cells(old_cells: list[int]) -> IntArray:
        matches = alignment.match_cells(old_cells)
        return np.unique(matches.new_cell_indexes[matches.is_unchanged])

    evidence = obstacle_layer.evidence
    changed = align_cells(saved.changed_cells)
    confirmed = changed if saved.confirmed_cells is None else align_cells(saved.confirmed_cells)
    evidence.is_confirmed[confirmed] = True
    evidence.is_transparent[align_cells(saved.transparent_cells)] = True
    added = changed[~evidence.is_mapped[changed]]
    evidence.score[added] = np.where(evidence.is_confirmed[added], evidence.config.confirmation_count, 1)
    # A gap that was observed in a wall is valid only for the same map at the same cell size.
    if not alignment.is_edited and alignment.has_same_cell_size:
        evidence.score[changed[evidence.is_mapped[changed]]] = 0
    obstacle_layer.update_counts(changed)


def _restore_version_1(navigator: Navigator, saved: SavedPilotV1) -> None:
    """Version 1 has no map snapshot, so its state names are looked up on the current map."""
    graph = navigator.graph
    last_trip = saved.episode + 1
    navigator.occupancy.trip = last_trip + 1
    # Blocked edges come first, so that a cell is free if any edge into it has succeeded and is not blocked.
    for old in sorted(saved.edges, key=lambda old: not old.counts["status"]):
        is_blocked = old.counts["status"] != 0
        blocked_trip_count = _V1_BLOCKED_TRIP_COUNT if is_blocked else 0
        saved_edge = SavedEdge(
            attempt_count=old.counts["tries"],
            success_count=old.counts["successes"],
            failure_count=old.counts["failures"],
            blocked_episode_count=blocked_trip_count,
            last_blocked_episode=last_trip,
            mean_cost=old.mean_cost,
        )
        edge = _restore_edge(navigator, old.state, old.action, saved_edge)
        has_evidence = graph.is_plain_grid and (is_blocked or saved_edge.success_count)
        if edge and has_evidence and graph.is_mapped_free[graph.successor[edge]]:
            record = navigator.occupancy.table[graph.successor[edge]]
            record["last_seen_trip"] = last_trip
            record["is_blocked"] = is_blocked
            record["blocked_streak"] = record["blocked_trip_count"] = blocked_trip_count
            record["free_trip_count"] = 0 if is_blocked else 1
    _infer_contacts(navigator)
