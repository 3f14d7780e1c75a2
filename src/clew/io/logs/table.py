"""A log's columns as dictionary-encoded text, so that each distinct value is parsed only once."""

import json
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Final, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clew.array_types import BoolArray, FloatArray, IntArray
from clew.envs.options import WorldOptions
from clew.errors import InputError
from clew.io.logs.escaping import FORMAT_VERSION, MISSING_MARKERS, unescape_name
from clew.io.logs.roles import VERSION, assign_roles
from clew.io.logs.sources import RawTable

_BOOLEANS: Final = {"true": True, "yes": True, "t": True, "false": False, "no": False, "f": False}
# A number whose decimal separator is a point, and whose digits may be grouped by commas, spaces or primes.
_NUMBER: Final = re.compile(
    r"[-+]?([1-9]\d{0,2}([,'\u2019 \xa0\u202f]\d{3})+(\.\d*)?|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)"
)
_SWAP_SEPARATORS: Final = str.maketrans(",.", ".,")
_FLOAT_NOTATION: Final = re.compile(r"-?\d+\.0+|-?\d(\.\d+)?[eE][-+]\d+")


class Column(NamedTuple):
    name: str  # As the log spells it.
    texts: list[str]  # The distinct cells. A null is the empty string, and a list or a struct is JSON.
    codes: IntArray  # For each step, an index into `texts`.
    is_text_type: bool  # Whether Parquet or a DataFrame declares that it holds strings.
    is_float_type: bool

    def get_text(self, step: int) -> str:
        return self.texts[int(self.codes[step])].strip()


class LogTable:
    """The columns of a log that have a role or are features, without its blank rows.

    Attributes:
        row_numbers: The row of each step in the source.
    """

    def __init__(self, raw_table: RawTable, options: WorldOptions) -> None:
        self.name = raw_table.name
        self._raw_table = raw_table
        self._decimal = options.decimal
        header_location = f"{self.name}, row {raw_table.first_row_number - 1}" if self.is_csv else self.name
        roles = assign_roles(raw_table.cells.column_names, options, header_location)
        indexes = {*roles.by_role.values(), *roles.by_feature.values()}
        columns = {index: _encode_column(raw_table, index) for index in indexes}
        is_nonblank = np.zeros(raw_table.cells.num_rows, bool)
        for column in columns.values():
            is_nonblank |= np.array([bool(text.strip()) for text in column.texts], bool)[column.codes]
        if not is_nonblank.any():
            raise InputError(f"{self.name}: the log has no steps.")
        for index, column in columns.items():
            used_codes, codes = np.unique(column.codes[is_nonblank], return_inverse=True)
            columns[index] = column._replace(texts=[column.texts[code] for code in used_codes], codes=codes)
        self.columns = {role: columns[index] for role, index in roles.by_role.items()}
        self.features = {name: columns[index] for name, index in roles.by_feature.items()}
        self.row_numbers = np.flatnonzero(is_nonblank) + raw_table.first_row_number
        self._version = 1
        if VERSION in self.columns:
            versions = self.parse_numbers(self.columns[VERSION])
            self.validate_cells(
                self.columns[VERSION], versions != FORMAT_VERSION, "a version that this clew reads"
            )
            self._version = FORMAT_VERSION

    @property
    def is_csv(self) -> bool:
        return self._raw_table.delimiter is not None

    def list_names(self, column: Column) -> list[str | None]:
        """Return the name that each of `column.texts` stands for, or None if it is missing.

        If the column has only whole numbers in floating-point notation, as pandas and NumPy write integers,
        each name is the integer.
        """
        if not self.is_csv:
            markers = {"", "nan"} if column.is_float_type else {""}
            names = [text.removeprefix("'") if self._version > 1 else text for text in column.texts]
            return [None if text in markers else name for text, name in zip(column.texts, names, strict=True)]
        # Version 1 of `clew record` writes a name such as NA as it is.
        markers = {""} if self._raw_table.has_recorded_header and self._version == 1 else set(MISSING_MARKERS)
        texts = [text.strip() for text in column.texts]
        numerals = [text for text in texts if text not in MISSING_MARKERS]
        if numerals and all(
            _FLOAT_NOTATION.fullmatch(text) and float(text).is_integer() for text in numerals
        ):
            return [None if text in MISSING_MARKERS else str(int(float(text))) for text in texts]
        return [
            None if text.strip() in markers else unescape_name(text, self._version) for text in column.texts
        ]

    def try_parse_numbers(self, column: Column) -> FloatArray | None:
        """Return each step's number, with NaN for a missing one, or None if some cell is no number."""
        values = self._read_numbers(column)
        is_missing = np.array([text.strip() in MISSING_MARKERS for text in column.texts])
        return None if np.isnan(values[~is_missing]).any() else values[column.codes]

    def parse_numbers(self, column: Column, allow_missing: bool = False) -> FloatArray:
        values: FloatArray = self._read_numbers(column)[column.codes]
        is_allowed = np.array([allow_missing and text.strip() in MISSING_MARKERS for text in column.texts])
        self.validate_cells(column, np.isnan(values) & ~is_allowed[column.codes], "a finite number")
        return values

    def _read_numbers(self, column: Column) -> FloatArray:
        """Parse `column.texts` with the decimal separator that fits more of them. NaN marks the others."""
        texts = [unescape_name(text, self._version).replace("−", "-") for text in column.texts]
        with_point = np.array([_parse_number(text) for text in texts])
        # Where commas or tabs delimit the cells, a point is decimal unless some cell has a comma.
        can_be_comma = self._raw_table.delimiter == ";" or any("," in text for text in texts)
        if self._decimal == "point" or not (can_be_comma or (self._decimal and self.is_csv)):
            return with_point
        with_comma = np.array([_parse_number(text.translate(_SWAP_SEPARATORS)) for text in texts])
        point_error_count = np.isnan(with_point).sum()
        comma_error_count = np.isnan(with_comma).sum()
        if self._decimal == "comma" or comma_error_count < point_error_count:
            return with_comma
        is_missing = np.array([text in MISSING_MARKERS for text in texts])
        if point_error_count == comma_error_count == is_missing.sum():
            self.validate_steps(
                ((with_point != with_comma) & ~is_missing)[column.codes],
                lambda step: (
                    f"{column.name} is {column.get_text(step)!r}, which is ambiguous: it is "
                    f"{with_point[column.codes[step]]:.12g} with --decimal point, "
                    f"and {with_comma[column.codes[step]]:.12g} with --decimal comma."
                ),
            )
        return with_point

    def parse_booleans(self, role: str, missing_value: bool | None = None) -> BoolArray:
        """Parse a column of flags. A missing cell has `missing_value`, or is an error if that is None."""
        if role not in self.columns:
            return np.zeros(len(self.row_numbers), bool)

        def parse_boolean(text: str) -> bool | None:
            if text in MISSING_MARKERS:
                return missing_value
            number = _parse_number(text.replace(",", "."))
            return bool(number) if number in (0, 1) else _BOOLEANS.get(text.lower())

        return self._parse_cells(self.columns[role], parse_boolean, "true or false").astype(bool)

    def parse_times(self, column: Column) -> NDArray[Any]:
        """Return a sort key for each step, from numbers or from ISO 8601 dates and times."""
        if all(re.fullmatch(r"\s*-?\d{1,18}\d?\s*", text) for text in column.texts):
            return self._parse_cells(column, int, "an integer")  # Nanoseconds are not exact as floats.
        if not np.isnan(self._read_numbers(column)).all():
            return self.parse_numbers(column)
        return self._parse_cells(column, _parse_timestamp, "a number, or a time such as 2026-01-31 14:00")

    def _parse_cells(self, column: Column, parse: Callable[[str], Any], expected: str) -> NDArray[Any]:
        """Return each step's value. `parse` returns None for a text that is not what `expected` describes."""
        values = [parse(text.strip()) for text in column.texts]
        self.validate_cells(column, np.array([value is None for value in values])[column.codes], expected)
        return np.array(values)[column.codes]

    def validate_cells(self, column: Column, is_invalid: BoolArray, expected: str) -> None:
        def describe_error(step: int) -> str:
            text = column.get_text(step)
            problem = "a missing value, not" if text in MISSING_MARKERS else "not"
            return f"{column.name} is {text!r:.60}, which is {problem} {expected}."

        self.validate_steps(is_invalid, describe_error)

    def validate_steps(self, is_invalid: BoolArray, describe_error: Callable[[int], str]) -> None:
        """Raise an `InputError` with `describe_error(step)` for the first step that `is_invalid` marks."""
        if is_invalid.any():
            step = int(is_invalid.argmax())
            raise InputError(f"{self.name}, row {self.row_numbers[step]}: {describe_error(step)}")


def _parse_number(text: str) -> float:
    """Return NaN unless `text` is a finite number."""
    value = float(re.sub(r"[^-+.\deE]", "", text)) if _NUMBER.fullmatch(text) else math.nan
    return value if math.isfinite(value) else math.nan


def _parse_timestamp(text: str) -> float | None:
    try:
        time = datetime.fromisoformat(text.replace("/", "-"))
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _encode_column(raw_table: RawTable, index: int) -> Column:
    name = raw_table.cells.column_names[index].strip()
    cells = raw_table.cells[index].combine_chunks()
    try:
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        cell_type = cells.type
        if isinstance(cell_type, pa.FixedShapeTensorType):
            tensors = cells.storage.to_pylist()
            values = [tensor and np.reshape(tensor, cell_type.shape).tolist() for tensor in tensors]
            cells = pa.array(map(_format_object, values), pa.string())
        elif (
            isinstance(cell_type, pa.BaseExtensionType)
            or pa.types.is_nested(cell_type)
            or "binary" in str(cell_type)
        ):
            cells = pa.array(map(_format_object, cells.to_pylist()), pa.string())
        encoded = cells.cast(pa.string()).fill_null("").dictionary_encode()
    except pa.ArrowException as error:
        raise InputError(f"{raw_table.name}: cannot read the column {name!r}: {error}") from error
    return Column(
        name=name,
        texts=encoded.dictionary.to_pylist(),
        codes=np.asarray(encoded.indices, np.int64),
        is_text_type=raw_table.delimiter is None
        and "string" in str(cell_type)
        and not pa.types.is_nested(cell_type),
        is_float_type=pa.types.is_floating(cell_type),
    )


def _format_object(value: object) -> str | None:
    """Format a list or a struct as the name of a Gymnasium observation, and a UUID or bytes as text."""
    if isinstance(value, list | dict):
        return json.dumps(value, separators=(",", ":"), sort_keys=True, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)
