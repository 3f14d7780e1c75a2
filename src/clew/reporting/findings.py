"""Describe, in user coordinates, the edges that pilot found to differ from its map."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from clew.envs.grid.layout import HEADINGS, SIDES, Cell, Grid
lazy from clew.agents.findings import EdgeFinding


class FindingKind(Enum):
    BLOCKED = auto()
    UNRELIABLE = auto()  # Traversable, but some attempts failed.
    UNMAPPED = auto()  # Traversable, although the map does not have it.


class FormattedFinding(NamedTuple):
    text: str
    kind: FindingKind
    position: tuple[float, float] | None  # In cells, and fractional between two. None if there is no grid.


def describe_findings(
    findings: Sequence[EdgeFinding], actions: Sequence[str], grid: Grid | None
) -> list[FormattedFinding]:
    """Describe each finding, and merge those whose descriptions are equal.

    Args:
        actions: The action names, by index.
        grid: The learner's map, or None if its states are not cells.
    """
    findings_by_text = {}
    for finding in findings:
        action = actions[finding.action]
        formatted = (
            _describe_on_grid(finding, action, grid) if grid else _describe_transition(finding, action)
        )
        findings_by_text[formatted.text] = formatted
    return list(findings_by_text.values())


def _describe_transition(finding: EdgeFinding, action: str) -> FormattedFinding:
    text = f"{action} in {finding.state} led to {finding.next_state} {_format_attempts(finding)}"
    return FormattedFinding(text, _classify_finding(finding), None)


def _describe_on_grid(finding: EdgeFinding, action: str, grid: Grid) -> FormattedFinding:
    source, source_attributes = _parse_state_name(finding.state)
    target, target_attributes = _parse_state_name(finding.next_state)
    opened_doors = [
        attribute.removeprefix("door")
        for attribute in target_attributes
        if attribute.startswith("door") and attribute not in source_attributes
    ]
    if source == target and opened_doors:
        return _describe_door(finding, opened_doors, source, grid)
    if finding.is_blocked and not finding.is_target_visited and grid.walls is None:
        return FormattedFinding(f"{_format_location(grid, target)} is blocked", FindingKind.BLOCKED, target)

    direction = action
    if action == "forward":
        direction = next((attribute for attribute in source_attributes if attribute in HEADINGS), action)
    kind = _classify_finding(finding)
    status = {
        FindingKind.BLOCKED: "is blocked",
        FindingKind.UNMAPPED: "is open, though the map says not",
        FindingKind.UNRELIABLE: f"worked {_format_attempts(finding)}",
    }[kind]
    midpoint = ((source[0] + target[0]) / 2, (source[1] + target[1]) / 2)
    return FormattedFinding(
        f"the way {direction} from {_format_location(grid, source)} {status}", kind, midpoint
    )


def _describe_door(finding: EdgeFinding, door_numbers: list[str], cell: Cell, grid: Grid) -> FormattedFinding:
    text = f"door {' and '.join(door_numbers)}"
    # `grid.doors` lists each door from both sides, so more than two entries mean that its number is shared.
    if sum(str(number) == door_numbers[0] for number in grid.doors.values()) > 2:
        text += f" at {_format_location(grid, cell)}"
    text += f" opened {_format_attempts(finding)}"
    if finding.is_blocked and finding.success_count > 0:
        text += ", and is now shut"
    door_directions = (
        SIDES[side]
        for (x, y, side), number in grid.doors.items()
        if (x, y) == cell and str(number) in door_numbers
    )
    dx, dy = next(door_directions, (0, 0))
    return FormattedFinding(text, _classify_finding(finding), (cell[0] + dx / 2, cell[1] + dy / 2))


def _classify_finding(finding: EdgeFinding) -> FindingKind:
    if finding.is_blocked:
        return FindingKind.BLOCKED
    return FindingKind.UNMAPPED if finding.is_unmapped else FindingKind.UNRELIABLE


def _parse_state_name(name: str) -> tuple[Cell, list[str]]:
    """Split a name such as `3,4,east,door1` into its cell and its other attributes."""
    x, y, *attributes = name.split(",")
    return (int(x), int(y)), attributes


def _format_location(grid: Grid, cell: Cell) -> str:
    coordinates = grid.format_cell(*cell)
    return f"{coordinates} m" if grid.frame else coordinates


def _format_attempts(finding: EdgeFinding) -> str:
    return f"in {finding.success_count:,} of {finding.attempt_count:,} tries"
