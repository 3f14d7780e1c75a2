"""Display names for actions, observations and features."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np

from clew.core.features import FeatureKind, FeatureTable, decode_value, parse_record
from clew.core.table_nodes import WILDCARD
from clew.core.text_format import format_node_name
from clew.core.text_tokens import format_literal, format_name_range
from clew.errors import InputError, format_list

MAX_LISTED_NAMES: Final = 24
_MAX_NAME_LENGTH: Final = 40
_MAX_LISTED_FIELDS: Final = 10
_MAX_LISTED_CATEGORIES: Final = 6
# A JSON field whose value is a scalar of at most 12 characters.
_SHORT_FIELD_PATTERN: Final = r'"(\w+)":([^\[\]{},]{1,12})(?=[,}])'


class RuleNames(NamedTuple):
    action_labels: Mapping[str, str]  # Display names for numbered actions.
    node_names: Sequence[str] | None = None

    def format_action(self, action: str) -> str:
        return self.action_labels.get(action, action)

    def format_node(self, node: int) -> str:
        return format_node_name(node, self.node_names)

    def format_rule(self, node: int, action: str, next_node: int | None) -> str:
        """Return "east" if the rule stays in `node`, or else as in "east → 2"."""
        text = self.format_action(action)
        return text if next_node is None or next_node == node else f"{text} → {self.format_node(next_node)}"


class ShortNames(NamedTuple):
    by_name: dict[str, str]  # It includes the wildcard.
    legend: list[str]  # Sentences that explain what was left out.


def shorten_observations(names: Iterable[str]) -> ShortNames:
    """Shorten each long name to its fields that vary among the long names.

    If those do not identify it, or are too many, it gets a number, as in `#7 direction=2`.
    """
    names = [name for name in dict.fromkeys(names) if name != WILDCARD]
    short_names = {name: name for name in [*names, WILDCARD]}
    long_names = [name for name in names if len(name) > _MAX_NAME_LENGTH]
    if not long_names:
        return ShortNames(short_names, [])
    records = {name: _parse_features(name) for name in long_names}
    fields = {name: records[name] or dict(re.findall(_SHORT_FIELD_PATTERN, name)) for name in long_names}
    keys = dict.fromkeys(key for record in fields.values() for key in record)
    values_by_key = {key: {record.get(key) for record in fields.values()} for key in keys}
    varying_keys = [key for key, values in values_by_key.items() if len(values) > 1]
    flags = [key for key in varying_keys if values_by_key[key] == {"true", "false"}]
    legend = (
        [f"Of {format_list(flags, _MAX_LISTED_FIELDS)}, only those that are true are named."] if flags else []
    )

    def format_fields(name: str, selected_keys: Iterable[str]) -> list[str]:
        pairs = [(key, fields[name][key]) for key in selected_keys if key in fields[name]]
        return [
            key if key in flags else f"{key}={value}"
            for key, value in pairs
            if key not in flags or value == "true"
        ]

    if all(records.values()) and 0 < len(varying_keys) <= _MAX_LISTED_FIELDS:
        short_names |= {name: " ".join(format_fields(name, varying_keys)) or "(none)" for name in long_names}
        constants = format_fields(long_names[0], [key for key in keys if key not in varying_keys])
        if constants:
            legend.append(f"In every row, {format_list(constants, _MAX_LISTED_FIELDS)}.")
        return ShortNames(short_names, legend)
    scalar_keys = [key for key in varying_keys if "[" not in key][:_MAX_LISTED_FIELDS]
    for number, name in enumerate(long_names, 1):
        short_names[name] = " ".join([f"#{number}", *format_fields(name, scalar_keys)])
    numbering = (
        "#N numbers an observation that is too long to print. Beside it are its short fields that vary."
    )
    return ShortNames(short_names, [numbering, *(legend if set(flags) & set(scalar_keys) else [])])


def _parse_features(name: str) -> dict[str, str]:
    """Return the formatted value of each feature, or nothing if `name` is not a record."""
    try:
        return {key: format_literal(value) for key, value in parse_record(name).items()}
    except InputError:
        return {}


def describe_features(table: FeatureTable) -> dict[str, str]:
    """Return the values of each feature, such as "0 to 4". Like elements of one array share an entry."""
    descriptions = {}
    for _, group in itertools.groupby(
        table.features, lambda f: (f.name.partition("[")[0], f.kind, f.categories)
    ):
        features = list(group)
        names = [feature.name for feature in features]
        name_range = format_name_range(names)
        for title, columns in [(name_range, names)] if name_range else [(name, [name]) for name in names]:
            feature = features[0]
            codes = np.concatenate([table.get_column(name) for name in columns])
            present = codes[~np.isnan(codes)]
            if feature.kind == FeatureKind.BOOLEAN:
                text = "boolean"
            elif feature.kind == FeatureKind.CATEGORICAL and feature.categories:
                text = format_list(map(format_literal, feature.categories), _MAX_LISTED_CATEGORIES)
            elif len(present):
                bounds = dict.fromkeys(decode_value(feature, code) for code in (present.min(), present.max()))
                text = " to ".join(
                    f"{bound:g}" if isinstance(bound, float) else str(bound) for bound in bounds
                )
            else:
                text = str(feature.kind)
            descriptions[title] = text + (", or absent" if len(present) < len(codes) else "")
    return descriptions


def format_descriptions(descriptions: Mapping[str, str]) -> str:
    """Format the result of `describe_features` on one line."""
    return format_list((f"{name} ({values})" for name, values in descriptions.items()), MAX_LISTED_NAMES)
