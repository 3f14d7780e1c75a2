"""Recognize a log without importing Arrow, which only a log should pay for."""

import os
import re
from pathlib import Path
from typing import Any, Final, Protocol, runtime_checkable

from clew.envs.options import WorldOptions
from clew.files import read_text

LAYOUT_OPTIONS: Final = ("columns", "features", "decimal", "episode_end")  # They apply only to a log.
LOG_OPTIONS: Final = ("max_steps", "discount", "success", *LAYOUT_OPTIONS)

_KNOWN_COLUMN: Final = r"(?im)(^|[,;\t])\W*(episode|(next.)?observation|reward)\W*([,;\t]|$)"
# Three or more names, and then a row with a number. A maze's cells are single characters, and few are digits.
_NAME: Final = r'[ "#]*[^\W\d][^,;\t\n]*'
_HEADER_AND_ROW: Final = rf'\s*(?=.*\w\w|(?-i:[a-z](.[a-z])+\n))(""|{_NAME})?([,;\t]{_NAME}){{2,}}\n.*\d'
_DETECTION_LENGTH: Final = 10_000  # The number of leading characters that are searched.


@runtime_checkable
class DataFrame(Protocol):
    """A table with Arrow's stream interface, as pandas, Polars and PyArrow have."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def list_parquet_files(directory: Path) -> list[Path]:
    """Return the files of the Parquet dataset in `directory`, with `part-2` before `part-10`."""
    paths = [
        path
        for path in directory.rglob("*.parquet")
        if path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(directory).parts)
    ]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def is_parquet_dataset(source: object) -> bool:
    """Test whether `source` is a directory whose visible files are all Parquet, at any depth."""
    # Unlike `Path.is_dir`, this accepts a name of any length.
    if not (isinstance(source, str | os.PathLike) and os.path.isdir(source)):  # noqa: PTH112
        return False
    has_other_files = any(
        path.is_file() and path.suffix != ".parquet" for path in Path(source).glob("[!._]*")
    )
    return not has_other_files and bool(list_parquet_files(Path(source)))


def is_log_source(source: object, options: WorldOptions) -> bool:
    """Test whether `source` is a log. A CSV or TSV file that has no header of column names is a maze."""
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, DataFrame)
    path = Path(source)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv"):
        return suffix == ".parquet" or is_parquet_dataset(path)
    if options.columns or options.features:
        return True
    text = read_text(path)[:_DETECTION_LENGTH]
    return bool(re.search(_KNOWN_COLUMN, text) or re.match(_HEADER_AND_ROW, text))
