"""Well-known file formats that clew does not read as worlds, with advice for each."""

from pathlib import Path
from typing import Final

from clew.errors import InputError

# Space-separated extensions → (a description of the format, what to do instead).
_UNSUPPORTED_FORMATS: Final = {
    "pgm png ppm bmp jpg jpeg tif tiff gif": (
        "a binary image",
        "For a ROS map, pass the YAML file that names it",
    ),
    "dpomdp": ("a Dec-POMDP", "clew makes a controller for one agent"),
    "rddl pddl ppddl spudd": ("a planning domain", "Use clew.from_arrays, or a Gymnasium environment"),
    "jani umb tra": ("a model checker's model", "Export it with `storm --exportbuild model.drn`"),
    "xlsx xls ods numbers": ("a workbook", "Save the sheet as CSV"),
    "npy npz mat h5 hdf5 pkl pickle": ("saved arrays", "Load them in Python, and use clew.from_arrays"),
    "bag mcap db3 pbstream posegraph bt pcd": (
        "a robot's recording",
        "Save its map with Nav2's map_saver_cli",
    ),
    "world sdf urdf": ("a simulator's scene", "Pass its ROS map"),
    "mz2": ("an MZ2 maze", "Save it as .maz"),
    "json jsonl": ("JSON", "A controller goes before its world, and a log is .csv or .parquet"),
    "alpha pg policy": ("another solver's policy", "Pass the model"),
    "props pctl": ("a property", "Pass it with --property"),
    "lp": ("a file of rules", "Pass it with --rules"),
    "toml": ("an experiment file", "Pass it to `clew compare`"),
    "zip gz bz2 xz 7z tar": ("an archive", "Unpack it first"),
    "pdf doc docx rtf xml html": ("a document", "Save the maze as plain text"),
}
_FORMAT_BY_SUFFIX: Final = {
    f".{extension}": entry
    for extensions, entry in _UNSUPPORTED_FORMATS.items()
    for extension in extensions.split()
}


def is_unsupported_format(path: Path) -> bool:
    """Return whether the suffix of `path` belongs to a known format that clew does not read."""
    return path.suffix.lower() in _FORMAT_BY_SUFFIX


def validate_supported_format(path: Path) -> None:
    """Raise an `InputError` with advice if `path` has the suffix of an unsupported format."""
    if is_unsupported_format(path):
        description, advice = _FORMAT_BY_SUFFIX[path.suffix.lower()]
        raise InputError(f"{path} is {description}, a format that clew does not read as a world. {advice}.")
