"""The differences between the map and what the robot has established, as findings and a corrected map."""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
lazy from scipy import ndimage

from clew.array_types import BoolArray, IntArray
from clew.envs.grid.layout import Cell, Grid, inflate_obstacles
from clew.envs.grid.transform import FREE, OCCUPIED, MapTransform, lookup_cells
from clew.navigation.edge_model import describe_edge
from clew.navigation.extrapolation import get_obstacle_scale
from clew.navigation.navigator import Navigator
from clew.navigation.occupancy import CONTACT_MOVES
from clew.navigation.sensing.scan import locate_points
from clew.reporting.findings import describe_findings

_MIN_MERGE_RADIUS: Final = 0.1  # In meters. It joins the hits of adjacent beams if the robot has no radius.
_CELL_DESCRIPTIONS: Final = {
    "blocked": "is blocked",
    "busy": "is blocked at times",
    "open": "is open, though the map says not",
}


class MapFinding(TypedDict):
    """An item of `Pilot.findings(data=True)`."""

    text: str
    kind: str  # A key of _CELL_DESCRIPTIONS, or for an edge "shut" (blocked) or "stiff" (unreliable).
    places: list[Any]  # Coordinates or state names.
    share: float  # The fraction of trips or attempts that were blocked.
    wait: float | None  # The mean duration of the blockages that cleared, in ticks.


class _MapDiff(NamedTuple):
    """Each array has one entry for each cell."""

    masks: dict[str, BoolArray]  # For each key of _CELL_DESCRIPTIONS.
    # The cell whose statistics apply: itself, or after a collision, the one that the robot failed to enter.
    record_indexes: IntArray


def list_findings(navigator: Navigator) -> list[MapFinding]:
    return [*_generate_cell_findings(navigator), *_list_edge_findings(navigator)]


def build_corrected_map(navigator: Navigator) -> tuple[NDArray[np.uint8], MapTransform]:
    """Return the map's pixels at the original resolution, and their transform.

    Permanent obstacles are added, and cleared ones removed. Inflation, zones and transient obstacles are
    omitted.
    """
    assert navigator.obstacle_layer
    grid = navigator.obstacle_layer.grid
    masks = _compute_diff(navigator).masks
    is_added = masks["blocked"].reshape(grid.free.shape)
    is_removed = masks["open"].reshape(grid.free.shape)
    if grid.frame is None:
        is_occupied = (navigator.obstacle_layer.is_mapped.reshape(grid.free.shape) | is_added) & ~is_removed
        transform = MapTransform((0.0, 0.0, 0.0), 1.0, grid.height)
        return np.where(is_occupied, OCCUPIED, FREE).astype(np.uint8), transform
    pixels = grid.frame.pixels.copy()
    transform = grid.frame.pixel_transform
    rows, columns = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
    cells = grid.frame.to_cells(*transform.to_points(columns, rows))
    pixels[lookup_cells(is_added, *cells, False)] = OCCUPIED
    pixels[lookup_cells(is_removed, *cells, False)] = FREE
    return pixels, transform


def _compute_diff(navigator: Navigator) -> _MapDiff:
    """A collision counts as an obstacle across half the robot's front, and not in the cell of its center."""
    graph = navigator.graph
    layer = navigator.obstacle_layer
    table = navigator.occupancy.table[:-1]
    is_permanent = navigator.occupancy.find_permanent_obstacles()[:-1]
    record_indexes = np.arange(len(table))
    if layer is None:
        return _MapDiff(
            {"blocked": is_permanent, "busy": table["has_reopened"] & ~is_permanent}, record_indexes
        )
    is_blocked = is_permanent & layer.evidence.is_confirmed & layer.is_occupied
    is_busy = table["has_reopened"] & layer.evidence.is_confirmed
    radius = int(layer.grid.radius)
    front = radius + 1j * np.arange(-(radius // 2), radius // 2 + 1)  # As seen along the real axis.
    for cell_index in np.flatnonzero(table["contact_move"]).tolist():
        move = complex(*CONTACT_MOVES[table["contact_move"][cell_index]])
        points = complex(*graph.to_cell(cell_index)) + front * np.sign(move)
        touched, is_inside = locate_points(points, layer.grid.free.shape)
        touched = touched[is_inside]
        record_indexes[touched] = cell_index
        is_blocked[touched] |= is_permanent[cell_index] & table["is_contact"][cell_index]
        is_busy[touched] |= table["has_reopened"][cell_index]
    is_blocked &= ~(layer.is_mapped & layer.is_occupied)
    is_open = layer.is_mapped & ~layer.is_occupied & ~is_blocked
    masks = {"blocked": is_blocked, "busy": is_busy & ~is_blocked & ~layer.is_mapped, "open": is_open}
    return _MapDiff(masks, record_indexes)


def _generate_cell_findings(navigator: Navigator) -> Iterator[MapFinding]:
    graph = navigator.graph
    grid = graph.grid
    occupancy = navigator.occupancy
    masks, record_indexes = _compute_diff(navigator)
    is_contact = occupancy.table["contact_move"][record_indexes] > 0
    if grid:
        # Noise makes the outline of a permanent obstacle flicker.
        masks["busy"] &= ~_dilate(grid, masks["blocked"], is_contact).ravel()
        masks["open"] &= ~occupancy.is_keep_out[:-1]
    for kind, mask in masks.items():
        labels = np.arange(1, len(mask) + 1)
        if grid:
            labels = ndimage.label(_dilate(grid, mask, is_contact), np.ones((3, 3)))[0].ravel()
        for (cell_indexes,) in ndimage.value_indices(labels * mask, ignore_value=0).values():
            label = graph.get_state_name(cell_indexes[0]) if grid is None else ""
            locations: list[Any] = [label]
            if grid:
                cells = list(map(graph.to_cell, cell_indexes))
                locations = [grid.frame.to_meters(*cell) if grid.frame else cell for cell in cells]
                label = _format_region(grid, cells)
            records = occupancy.table[record_indexes[cell_indexes]]
            blocked_count = np.maximum(records["blockage_count"], records["blocked_trip_count"]).sum()
            trip_count = (records["blocked_trip_count"] + records["free_trip_count"]).sum()
            trip_count += (records["last_seen_trip"] == occupancy.trip).sum()
            cleared_count = records["cleared_count"].sum()
            yield MapFinding(
                text=f"{label} {_CELL_DESCRIPTIONS[kind]}",
                kind=kind,
                places=locations,
                share=min(float(blocked_count / max(trip_count, 1)), 1.0),
                wait=float(records["cleared_duration"].sum() / cleared_count) if cleared_count else None,
            )


def _dilate(grid: Grid, mask: BoolArray, is_contact: BoolArray) -> BoolArray:
    """Join the parts of one obstacle: those that the robot cannot pass between, and nearby collisions."""
    radius = max(grid.radius, _MIN_MERGE_RADIUS / grid.frame.cell_size) if grid.frame else 0
    contacts = inflate_obstacles((mask & is_contact).reshape(grid.free.shape), get_obstacle_scale(grid))
    return contacts | inflate_obstacles(mask.reshape(grid.free.shape), radius)


def _format_region(grid: Grid, cells: list[Cell]) -> str:
    unit = " m" if grid.frame else ""
    first_corner = grid.format_cell(*np.min(cells, axis=0))
    if len(cells) == 1:
        return first_corner + unit
    return f"the patch from {first_corner} to {grid.format_cell(*np.max(cells, axis=0))}{unit}"


def _list_edge_findings(navigator: Navigator) -> list[MapFinding]:
    graph = navigator.graph
    findings: dict[str, MapFinding] = {}  # The edges through one door have the same text.
    for edge in sorted(navigator.attempted_edges):
        failure_rate = 0.0 if graph.success_probability is None else graph.failure_prior[edge]
        finding, is_faulty = describe_edge(navigator.edge_model, edge, failure_rate, graph.get_state_name)
        if graph.is_plain_grid:  # If the target cell is blocked, its own finding explains the failures.
            is_target_blocked = navigator.occupancy.table["is_blocked"][graph.get_target_cell_index(edge)]
            is_faulty = navigator.edge_model.edges[edge].blocked_episode_count > 1 and not is_target_blocked
        if is_faulty:
            text = describe_findings([finding], graph.actions, graph.grid)[0].text
            kind = "shut" if finding.is_blocked else "stiff"
            fraction = 1 - finding.success_count / max(finding.attempt_count, 1)
            names = [finding.state, finding.next_state]
            item = MapFinding(text=text, kind=kind, places=names, share=fraction, wait=None)
            findings.setdefault(text, item)
    return list(findings.values())
