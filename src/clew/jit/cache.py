"""The directory that holds compiled kernels."""

import functools
import hashlib
import os
import sys
from pathlib import Path

import numba
import platformdirs

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def hash_source(directory: Path = _PACKAGE_DIRECTORY) -> str:
    """Hash every Python file under `directory`, since a kernel may compile in code from any of them."""
    sources = (path.read_bytes() for path in sorted(directory.rglob("*.py"), key=str))
    return hashlib.sha256(b"\0".join(sources)).hexdigest()[:16]


@functools.cache
def get_cache_directory() -> Path | None:
    """Return the directory for this source, Python and Numba, or None if it is not writable."""
    root = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("clew"))
    suffix = "-checked" if numba.config.BOUNDSCHECK else ""
    directory = root / f"kernels-{hash_source()}-{sys.implementation.cache_tag}-{numba.__version__}{suffix}"
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return directory if os.access(directory, os.W_OK) else None
