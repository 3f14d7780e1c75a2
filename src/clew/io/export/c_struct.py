"""Lay out a controller's features as a C struct, with arrays, enums for categories and flags for absence."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from clew.core.conditions import Condition, Count, Threshold
from clew.core.features import Feature, FeatureValue, format_value
from clew.io.export.literals import C_RESERVED_WORDS, IdentifierScope, format_comment_name
from clew.io.export.schema import ValueType, get_value_type

_ARRAY_ELEMENT: Final = re.compile(r"(.*?)((?:\[(?:0|[1-9][0-9]*)\])*)", re.DOTALL)
_MAX_LONG: Final = 2**31 - 1  # The least that C guarantees.


class CategoryEnum(NamedTuple):
    type_name: str
    reader_name: str  # The function that reads a category from an observation's name.
    other_constant: str  # It stands for every category that is not in `constants`.
    constants: dict[bool | int | float | str, str]
    is_string: bool


class Field(NamedTuple):
    """A member of the struct, for one feature or for an array of them."""

    name: str
    presence_name: str | None  # The member that says whether it is present, if it is optional.
    dimensions: str  # As in "[7][7]", or "".
    c_type: str
    value_type: ValueType
    enum: CategoryEnum | None
    comment: str | None  # The feature's own name, if it differs.


class Member(NamedTuple):
    """Where one feature is in the struct."""

    field: Field
    subscripts: str
    key: str  # How the feature begins in an observation's name, as in "fuel=".

    @property
    def value_path(self) -> str:
        return self.field.name + self.subscripts

    @property
    def presence_path(self) -> str | None:
        return self.field.presence_name and self.field.presence_name + self.subscripts


class FeatureStruct:
    """The fields for `features`. `scope` holds the header's global identifiers, which begin with `prefix`."""

    def __init__(
        self,
        features: Sequence[Feature],
        conditions: Sequence[Condition],
        prefix: str,
        scope: IdentifierScope,
    ) -> None:
        self._prefix = prefix
        self._scope = scope
        self._field_scope = IdentifierScope([*C_RESERVED_WORDS, "is_invalid"])
        self._tested_values: dict[str, list[FeatureValue]] = defaultdict(list)
        for condition in conditions:
            for term in condition.terms if isinstance(condition, Count) else [condition]:
                self._tested_values[term.feature] += (
                    [term.limit] if isinstance(term, Threshold) else term.values
                )
        values = itertools.chain(*self._tested_values.values())
        has_large_value = any(isinstance(value, int | float) and abs(value) > _MAX_LONG for value in values)
        self.integer_type = "long long" if has_large_value else "long"
        self.fields: list[Field] = []
        self.members: dict[str, Member] = {}
        for name, dimensions, elements in _group_arrays(features):
            field = self._create_field(name, dimensions, elements)
            self.fields.append(field)
            for feature in elements:
                subscripts = feature.name.removeprefix(name)
                self.members[feature.name] = Member(field, subscripts, f"{format_value(feature.name)}=")

    def _create_field(self, name: str, dimensions: str, elements: Sequence[Feature]) -> Field:
        identifier = self._field_scope.add_variable(name)
        is_optional = any(feature.is_optional for feature in elements)
        value_type = get_value_type(elements[0])
        c_type = {"boolean": "bool", "integer": self.integer_type, "real": "double"}.get(value_type)
        enum = None
        if c_type is None:
            values = (value for f in elements for value in (*f.categories, *self._tested_values[f.name]))
            enum = self._create_enum(identifier, values, value_type == "string")
            c_type = enum.type_name
        return Field(
            name=identifier,
            presence_name=self._field_scope.add_variable(f"has {identifier}") if is_optional else None,
            dimensions=dimensions,
            c_type=c_type,
            value_type=value_type,
            enum=enum,
            comment=None if identifier == name else format_comment_name(name),
        )

    def _create_enum(self, field_name: str, values: Iterable[FeatureValue], is_string: bool) -> CategoryEnum:
        def add_name(text: str) -> str:
            return f"{self._prefix}_{self._scope.add_variable(text)}"

        def add_constant(text: str) -> str:
            return f"{self._prefix.upper()}_{self._scope.add_constant(f'{field_name} {text}')}"

        constants = {value: add_constant(str(value)) for value in dict.fromkeys(values) if value is not None}
        return CategoryEnum(
            type_name=add_name(f"{field_name} category"),
            reader_name=add_name(f"read {field_name} category"),
            other_constant=add_constant("other"),
            constants=constants,
            is_string=is_string,
        )


def _group_arrays(features: Sequence[Feature]) -> Iterator[tuple[str, str, list[Feature]]]:
    """Yield (name, dimensions, features) for each complete array of one type, and for each other feature."""
    groups: dict[str, list[tuple[Feature, list[int]]]] = defaultdict(list)
    for feature in features:
        match = _ARRAY_ELEMENT.fullmatch(feature.name)
        assert match is not None, "The pattern matches any text."
        groups[match[1]].append((feature, list(map(int, re.findall("[0-9]+", match[2])))))
    for name, group in groups.items():
        elements = [feature for feature, _ in group]
        is_uniform = len({(get_value_type(feature), len(indexes)) for feature, indexes in group}) == 1
        shape = [max(column) + 1 for column in zip(*(indexes for _, indexes in group), strict=False)]
        if is_uniform and math.prod(shape) == len(elements):
            yield name, "".join(f"[{length}]" for length in shape), elements
        else:
            yield from ((feature.name, "", [feature]) for feature in elements)
