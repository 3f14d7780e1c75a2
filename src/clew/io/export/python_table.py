"""The variables of the Python template for a table."""

import json

from clew.core.controller import Controller
from clew.core.features import FeatureTable
from clew.core.gym_names import encode_observation
from clew.core.name_forms import (
    NULL_NAMES,
    infer_literal_forms,
    infer_name_forms,
    infer_sensor_forms,
    parse_literal_name,
    parse_record_names,
)
from clew.io.export.literals import format_comment_name
from clew.io.export.schema import TemplateContext, build_python_action_context, build_python_feature_context


def build_context(controller: Controller) -> TemplateContext:
    """Find out whether the names stand for records, for other values or for nothing but themselves."""
    names = controller.observations
    context = build_python_action_context(controller) | {
        "node_comments": list(map(format_comment_name, controller.node_names or ())),
        "example_name": next((name for name in names if name not in NULL_NAMES), None),
    }
    if records := parse_record_names(names):
        features = FeatureTable.from_records(records).features
        return context | build_python_feature_context(features) | {"has_features": True}

    sensor = controller.options.get("sensor")
    name_forms = infer_name_forms(names, sensor)
    name_by_json, json_forms = _index_names_by_json([] if infer_sensor_forms(names, sensor) else names)
    if not names and context["has_numeric_actions"]:
        json_forms = ("%s",)
    return context | {
        "has_features": False,
        "null_name": next((name for name in (*NULL_NAMES, "None", "null") if name in names), None),
        "has_text_observations": any(text.startswith('"') for text in name_by_json),
        "name_forms": name_forms,
        "json_forms": json_forms,
        "json_placeholders": _list_placeholders(json_forms),
        "name_by_json": {text: name for text, name in name_by_json.items() if text != name},
        "placeholders": _list_placeholders(name_forms + json_forms),
    }


def _list_placeholders(forms: tuple[str, ...]) -> set[str]:
    return {field[0] for form in forms for field in form.split("%")[1:]}


def _index_names_by_json(names: list[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the names that are literals, by their value as compact JSON, and the forms of that JSON.

    If two names have one value, as `(1, 0)` and `[1,0]` do, a value cannot identify a rule, so return none.
    """
    values = ((parse_literal_name(name), name) for name in names)
    pairs = [(encode_observation(value), name) for value, name in values if value is not None]
    # Where a number may be real, the generated code writes 2.0 as 2.
    name_by_json = {
        encode_observation(json.loads(text, parse_float=_parse_number)): name for text, name in pairs
    }
    if len(name_by_json) < len(pairs):
        return {}, ()
    return name_by_json, infer_literal_forms(text for text, _ in pairs)


def _parse_number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number
