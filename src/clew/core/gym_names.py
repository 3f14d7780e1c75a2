"""The names and features that stand for Gymnasium's observations and actions in a controller."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Final

import numpy as np

from clew.array_types import FloatArray
from clew.core.features import Feature, FeatureKind, FeatureTable, FeatureValue, parse_record
from clew.errors import InputError

ROOT_FEATURE_NAME: Final = "observation"  # The name of an observation that is a tuple or an array.


def encode_observation(value: Any) -> str:
    """Return the name of a Gymnasium observation: compact JSON, which depends only on its content."""
    return json.dumps(value, separators=(",", ":"), sort_keys=True, default=lambda array: array.tolist())


def flatten_observation(observation: Any) -> dict[str, FeatureValue]:
    """Return the features of a Gymnasium observation. A boolean becomes 0 or 1.

    A key gives `key` or, if it is nested, `outer.key`. An index gives `name[0]`, or `name[0][1]` in two
    dimensions. If the observation itself is a tuple or an array, its name is `observation`.
    """
    pairs = list(_iter_features("" if isinstance(observation, Mapping) else ROOT_FEATURE_NAME, observation))
    record = dict(pairs)
    if len(record) < len(pairs):
        name, _ = Counter(name for name, _ in pairs).most_common(1)[0]
        raise InputError(f"Two features of the observation are named {name!r}. Rename a key.")
    return record


def _iter_features(name: str, value: Any) -> Iterator[tuple[str, FeatureValue]]:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, int):
        yield name, int(value)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _iter_features(f"{name}[{index}]", item)
    elif isinstance(value, Mapping):
        for key in sorted(value):
            yield from _iter_features(f"{name}.{key}" if name else str(key), value[key])
    else:
        yield name, value


def parse_observation_name(name: str) -> dict[str, FeatureValue]:
    """Return the features in a name that `encode_observation` or `format_record` wrote."""
    if not name.startswith(("[", "{")):
        return parse_record(name)
    try:
        return flatten_observation(json.loads(name))
    except json.JSONDecodeError as error:
        raise InputError(f"Expected an observation as JSON, not {name!r:.60}.") from error


class DiscoveredFeatureTable(FeatureTable):
    """The features of the observations `names`, which `schema` declares.

    An observation can have thousands of features, so the names are parsed only on first use.
    """

    _schema: Sequence[Feature]
    _names: Sequence[str]

    def __init__(self, schema: Sequence[Feature], names: Sequence[str]) -> None:
        vars(self).update(_schema=schema, _names=names)

    def __len__(self) -> int:
        return len(self._names)

    @cached_property
    def _table(self) -> FeatureTable:
        if not self._names:
            return FeatureTable(tuple(self._schema), np.empty((0, len(self._schema))))
        table = FeatureTable.from_records(list(map(parse_observation_name, self._names)))
        booleans = {feature.name: feature for feature in self._schema if feature.kind == FeatureKind.BOOLEAN}
        return replace(table, features=tuple(booleans.get(item.name, item) for item in table.features))

    @property
    def features(self) -> tuple[Feature, ...]:
        return self._table.features

    @property
    def values(self) -> FloatArray:
        return self._table.values


def is_numeric_action(name: str) -> bool:
    """Return whether `name` encodes a Gymnasium action: an integer, or an array of integers."""
    return bool(re.fullmatch(r"-?[0-9]+|\[[][0-9,-]+\]", name))


def decode_action(name: str, dtype: Any) -> Any:
    """Return the Gymnasium action that `name` encodes. An array gets `dtype`, which is its space's."""
    value = json.loads(name)
    return np.array(value, dtype) if isinstance(value, list) else value
