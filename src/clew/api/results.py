"""The conversion of results to JSON and HTML, and the base class of results that cover several tasks."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from clew.display.page import render_card

_OMITTED_IF_NONE: Final = (
    "intervals",
    "property_value",
    "worst",
    "worlds",
    "logged_value",
    "recommended",
    "caveats",
)
_MAX_DISPLAYED_TASKS: Final = 10


class PerTask[T]:
    """Holds a result for each task, and exposes the attributes of the last one as its own."""

    tasks: Sequence[T]

    def __getattr__(self, name: str) -> Any:
        if name == "tasks" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.tasks[-1], name)

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        tasks = [self._serialize_task(task) for task in self.tasks]
        return tasks[-1] | ({"tasks": tasks} if len(tasks) > 1 else {})

    def _repr_html_(self) -> str:
        return "".join(render_card(serialize_fields(task)) for task in self.tasks[-_MAX_DISPLAYED_TASKS:])

    def _serialize_task(self, task: T) -> dict[str, Any]:
        return serialize_fields(task)


def serialize_fields(result: Any) -> dict[str, Any]:
    """Return a dataclass's fields as JSON values, except the large ones, which have `repr=False`."""
    values = {field.name: getattr(result, field.name) for field in dataclasses.fields(result) if field.repr}
    return {
        name: to_json_value(value)
        for name, value in values.items()
        if value is not None or name not in _OMITTED_IF_NONE
    }


def to_json_value(value: Any) -> Any:
    """Convert `value` recursively to types that JSON can hold. Infinities and NaN become None."""
    if dataclasses.is_dataclass(value):
        return serialize_fields(value)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
