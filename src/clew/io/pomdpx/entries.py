"""Parse the `<Parameter>` of a POMDPX function into table entries."""

import math
from collections.abc import Sequence
from typing import Final
from xml.etree import ElementTree as ET

import numpy as np

from clew.array_types import FloatArray
from clew.errors import InputError, make_unknown_name_error
from clew.io.pomdpx.elements import get_tokens, validate_children
from clew.io.pomdpx.model import ANY_VALUE, EACH_VALUE, Entry, Keyword, Variable

WILDCARDS: Final = {"*": ANY_VALUE, "-": EACH_VALUE}
_MAX_ABSOLUTE_REWARD: Final = 1e100
_UNSUPPORTED_TYPES: Final = {"DD": "a decision diagram", "CONT": "a continuous function"}


def parse_entries(parameter: ET.Element, axes: Sequence[Variable], is_reward: bool) -> tuple[Entry, ...]:
    """Parse a table that has one axis for each variable in `axes`."""
    parameter_type = parameter.get("type", "TBL").strip()
    if parameter_type != "TBL":
        description = _UNSUPPORTED_TYPES.get(parameter_type, "an unknown type")
        raise InputError(
            f'<Parameter type="{parameter_type}"> is {description}, which is not supported. Use type="TBL".'
        )
    validate_children(parameter, ["Entry"])
    table_tag = "ValueTable" if is_reward else "ProbTable"
    token_indexes = [
        {name: index for index, name in enumerate(axis.value_names)} | WILDCARDS for axis in axes
    ]
    entries = []
    for number, element in enumerate(parameter, 1):
        instance: list[str] = []
        try:
            instance = get_tokens(element, "Instance")
            validate_children(element, ["Instance", table_tag])
            pattern = _parse_pattern(instance, axes, token_indexes)
            shape = [axis.size for axis, item in zip(axes, pattern, strict=True) if item == EACH_VALUE]
            tokens = get_tokens(element, table_tag)
            numbers = (
                _parse_rewards(tokens, shape) if is_reward else _parse_probabilities(tokens, shape, pattern)
            )
        except InputError as error:
            raise InputError(f"<Entry> {number} ({' '.join(instance):.100}): {error}") from None
        entries.append(Entry(pattern, numbers))
    return tuple(entries)


def _parse_pattern(
    tokens: Sequence[str], axes: Sequence[Variable], token_indexes: Sequence[dict[str, int]]
) -> tuple[int, ...]:
    if len(tokens) != len(axes):
        names = " ".join(axis.name for axis in axes)
        raise InputError(f"<Instance> must have {len(axes)} values, for `{names}`; got {len(tokens)}.")
    return tuple(
        indexes[token] if token in indexes else _parse_integer_value(token, axis)
        for token, axis, indexes in zip(tokens, axes, token_indexes, strict=True)
    )


def _parse_integer_value(token: str, variable: Variable) -> int:
    """Parse a value of a `<NumValues>` variable, such as `s3` or `3`."""
    if variable.value_names:
        raise make_unknown_name_error(f"{variable.name} value", token, variable.value_names)
    digits = token.removeprefix(variable.prefix)
    if not (digits.isdecimal() and float(digits) < variable.size):
        first, last = map(variable.get_value_name, (0, variable.size - 1))
        raise InputError(f"{variable.name} has the values {first} to {last}; got {token!r:.60}.")
    return int(float(digits))


def _parse_probabilities(
    tokens: Sequence[str], shape: Sequence[int], pattern: Sequence[int]
) -> FloatArray | Keyword:
    keyword = tokens[0].lower() if len(tokens) == 1 else None
    if keyword == Keyword.UNIFORM:
        return Keyword.UNIFORM
    if keyword == Keyword.IDENTITY:
        if pattern[-1] != EACH_VALUE or len(shape) != 2 or shape[0] != shape[1]:
            raise InputError("`identity` needs `-` for the variable, and for one parent of the same size.")
        return Keyword.IDENTITY
    numbers = _parse_numbers("ProbTable", tokens, shape)
    if not (numbers >= 0).all():
        raise InputError("<ProbTable> has a probability that is negative or not a number.")
    return numbers


def _parse_rewards(tokens: Sequence[str], shape: Sequence[int]) -> FloatArray:
    numbers = _parse_numbers("ValueTable", tokens, shape)
    if not (abs(numbers) <= _MAX_ABSOLUTE_REWARD).all():
        raise InputError("<ValueTable> has a reward that is infinite, too large or not a number.")
    return numbers


def _parse_numbers(tag: str, tokens: Sequence[str], shape: Sequence[int]) -> FloatArray:
    try:
        numbers = np.array(tokens, float)
    except ValueError as error:
        raise InputError(f"<{tag}> must have numbers: {error!s:.100}.") from None
    if len(numbers) != math.prod(shape):
        raise InputError(
            f"<{tag}> must have one number for each combination of the `-` values, "
            f"{math.prod(shape):,} in all; got {len(numbers):,}."
        )
    return numbers
