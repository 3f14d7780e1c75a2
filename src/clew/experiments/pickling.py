"""Pickle a run's configuration for a worker, even if its learner is defined in a script or a notebook."""

import functools
import io
from typing import Any

import cloudpickle
import msgspec

from clew.algorithm_config import AlgorithmConfig
from clew.experiments.run_config import RunConfig


def pickle_run_config(run_config: RunConfig) -> bytes:
    buffer = io.BytesIO()
    _LearnerPickler(buffer).dump(run_config)
    return buffer.getvalue()


class _LearnerPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Pickle a learner class by value, which cloudpickle cannot do for a subclass of `msgspec.Struct`."""
        is_learner_class = isinstance(value, type) and issubclass(value, AlgorithmConfig)
        if not is_learner_class or _is_importable(value):
            return super().reducer_override(value)
        fields = [(field.name, field.type, field.default) for field in value.describe()]
        members = {
            name: member
            for name, member in vars(value).items()
            if not name.startswith("__") and name not in value.__struct_fields__
        }
        # The members are restored as state, after the class exists, because they may refer to it.
        arguments = value.__name__, fields, value.__bases__, value.__module__
        return _create_class, arguments, members, None, None, _set_class_members


def _is_importable(cls: type) -> bool:
    return cls.__module__ != "__main__" and "<locals>" not in cls.__qualname__


def _create_class(class_name: str, fields: list[Any], bases: tuple[type, ...], module: str) -> type:
    definitions: list[Any] = [
        (name, annotation) if default is msgspec.NODEFAULT else (name, annotation, default)
        for name, annotation, default in fields
    ]
    return msgspec.defstruct(class_name, definitions, bases=bases, module=module, frozen=True)


def _set_class_members(cls: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(cls, name, member)


@functools.lru_cache(maxsize=8)
def unpickle_run_config(pickled_config: bytes) -> RunConfig:
    """The result is cached, so that the batches on one worker share the world's plans and tables."""
    return cloudpickle.loads(pickled_config)  # type: ignore[no-any-return]
