"""Named, documented and range-checked settings: world options and learners' parameters."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, Self, TypeAliasType, get_args, get_origin

import msgspec
from msgspec import Meta

from clew.errors import InputError, make_unknown_name_error

type Fraction = Annotated[float, Meta(ge=0, le=1)]
type Real = Annotated[float, Meta(ge=-1e12, le=1e12)]
type PositiveFloat = Annotated[float, Meta(gt=0, le=1e12)]
type PositiveInt = Annotated[int, Meta(ge=1, le=10**15)]
type NonNegativeInt = Annotated[int, Meta(ge=0, le=10**15)]
type StepLimit = Annotated[int, Meta(ge=1, le=10_000_000)]


class FieldInfo(NamedTuple):
    name: str
    type: Any
    default: Any
    description: str


class Settings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Fields are written `name: Annotated[type, "description"] = default`."""

    @classmethod
    def describe(cls) -> Iterator[FieldInfo]:
        for field in msgspec.structs.fields(cls):
            annotation = resolve_alias(field.type)
            metadata = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
            description = next((item for item in metadata if isinstance(item, str)), "")
            default = field.default_factory() if callable(field.default_factory) else field.default
            yield FieldInfo(field.name, field.type, default, description)

    @classmethod
    def parse(cls, values: Mapping[str, Any], kind: str) -> Self:
        """Validate `values`, which may be text. `kind` describes a key in errors, such as "world option"."""
        field_types = _get_field_types(cls)
        converted = {}
        for key, value in values.items():
            name = key.replace("-", "_")
            if name not in field_types:
                raise make_unknown_name_error(kind, key, field_types)
            converted[name] = convert_value(f"{kind} {key}", value, field_types[name])
        return cls(**converted)

    def validate(self, owner: str) -> Self:
        """Apply the checks of `parse` to settings that were constructed directly. `owner` names them."""
        return self.parse(msgspec.structs.asdict(self), f"{owner} parameter")


def resolve_alias(annotation: Any) -> Any:
    """Return the value of a `type` alias, or any other annotation unchanged."""
    return resolve_alias(annotation.__value__) if isinstance(annotation, TypeAliasType) else annotation


@lru_cache
def _get_field_types(settings: type[Settings]) -> Mapping[str, Any]:
    """Cached, since evaluating the annotations takes longer than parsing a small maze."""
    return {setting.name: setting.type for setting in settings.describe()}


def convert_value(name: str, value: Any, expected: Any) -> Any:
    """Convert `value` to the type `expected`, or raise an InputError that mentions `name`."""
    try:
        plain = msgspec.to_builtins(value, enc_hook=lambda array: array.tolist())
        try:
            return msgspec.convert(plain, expected, strict=False, str_keys=True)
        except msgspec.ValidationError:
            return msgspec.convert(_parse_numbers(plain), expected, strict=False, str_keys=True)
    except (msgspec.ValidationError, AttributeError, TypeError, OverflowError) as error:
        cause = str(error).replace("`", "").partition(" - at ")[0]
        raise InputError(f"Bad {name}: {value!r}. {cause}.") from error


def _parse_numbers(value: Any) -> Any:
    """Parse numeric text such as .25, +1 and 1_000, which msgspec rejects because it is not JSON."""
    if isinstance(value, dict):
        return {key: _parse_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_parse_numbers, value))
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value
