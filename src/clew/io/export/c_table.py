"""The variables of the C template for a table."""

import re
from collections.abc import Sequence
from typing import Final

from clew.core.controller import Controller
from clew.core.name_forms import infer_name_forms
from clew.core.table_nodes import WILDCARD
from clew.envs.grid.layout import HEADINGS
from clew.io.export.literals import format_comment_name
from clew.io.export.schema import TemplateContext, build_c_action_context, list_actions

_NO_RULE: Final = (-1, 0)  # The action and next node where the controller has no rule.
_TURNING_SENSOR_SIDES: Final = ("left", "front", "right")
# An integer observation is its own index if the table then has at most this many columns for each name,
_MAX_COLUMNS_PER_NAME: Final = 4
_MAX_SPARSE_COLUMN_COUNT: Final = 1024  # or at most this many in all.


def build_context(controller: Controller) -> TemplateContext:
    # The header finds an observation by a binary search that compares bytes.
    observations = sorted(controller.observations, key=_encode_name)
    forms = infer_name_forms(observations, controller.options.get("sensor"))
    action_indexes = {name: index for index, name in enumerate(list_actions(controller))}
    name_lengths = {len(name) for name in observations}
    is_turning_robot = name_lengths == {len(_TURNING_SENSOR_SIDES)} or "forward" in action_indexes
    sensor_sides = _TURNING_SENSOR_SIDES if is_turning_robot else HEADINGS
    wall_indexes = _index_wall_readings(observations, len(sensor_sides))
    integer_names = [] if wall_indexes else _list_integer_names(observations)

    observations = integer_names or observations
    rule_table = []
    for rules in controller.tables:
        row = (rules.get(name) or rules.get(WILDCARD) for name in (*observations, WILDCARD))
        rule_table.append([(action_indexes[rule.action], rule.node) if rule else _NO_RULE for rule in row])
    return build_c_action_context(controller) | {
        "node_comments": list(map(format_comment_name, controller.node_names or ())),
        "observations": observations,
        "max_name_length": max(map(len, map(_encode_name, observations)), default=0),
        "is_indexed_by_value": bool(integer_names),
        "forms": forms,
        "placeholders": {field[0] for form in forms for field in form.split("%")[1:]},
        "rule_table": rule_table,
        "sensor_sides": sensor_sides,
        "wall_observation_indexes": wall_indexes,
    }


def _encode_name(name: str) -> bytes:
    return name.encode(errors="replace")


def _list_integer_names(observations: Sequence[str]) -> list[str]:
    """Return the names of 0 to the greatest of `observations`, or none unless those are dense integers."""
    if not all(re.fullmatch("0|[1-9][0-9]{0,8}", name) for name in observations):
        return []
    column_count = max(map(int, observations), default=-1) + 1
    is_dense = column_count <= max(_MAX_COLUMNS_PER_NAME * len(observations), _MAX_SPARSE_COLUMN_COUNT)
    return list(map(str, range(column_count))) if is_dense else []


def _index_wall_readings(observations: Sequence[str], bit_count: int) -> list[int] | None:
    """Return the observation index of each wall reading, or None unless all `observations` are readings.

    A reading that is not among `observations` gets the wildcard's index, which is `len(observations)`.
    """
    readings = [f"{value:0{bit_count}b}" for value in range(2**bit_count)]
    if not set(observations) <= set(readings):
        return None
    indexes = {name: index for index, name in enumerate(observations)}
    return [indexes.get(reading, len(observations)) for reading in readings]
