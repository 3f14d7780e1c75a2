"""Read input files, and write output files atomically."""

import hashlib
import itertools
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import webencodings

from clew.errors import InputError

type PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 512 * 2**20
IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
RESULTS_DIRECTORY = Path("clew-results")
# Names the subdirectories for results that must not replace an earlier one, because they are incomplete.
PARTIAL_PREFIX = "partial"


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path!s:.300}: cannot read it: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """Decode UTF-8, or the encoding that a byte order mark names, and normalize line endings to LF."""
    try:
        text: str = webencodings.decode(read_bytes(path), "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: this is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path}: this is a binary file, not UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def validate_no_overwrite(paths: Iterable[Path], force: bool) -> None:
    """Raise InputError if any of `paths` exists, unless `force` is true."""
    for path in paths:
        if path.exists() and not force:
            raise InputError(f"{path} already exists. Choose another path, or pass --force to replace it.")


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path`, so that a crash leaves the old content or the new. Keep symbolic links and the mode."""
    with ExitStack() as cleanup:
        if draft_path := _write_draft(path, content, cleanup):
            with _convert_write_error(path):
                draft_path.replace(os.path.realpath(path))


def replace_files(contents: Mapping[Path, str | bytes], stale_paths: Iterable[Path] = ()) -> None:
    """Write all of `contents` and delete `stale_paths` or, after any exception, change none of them.

    Every file is written in full before the first is replaced. Symbolic links and modes are kept.
    """
    with ExitStack() as cleanup:
        draft_paths = {
            Path(os.path.realpath(path)): draft_path
            for path, content in contents.items()
            if (draft_path := _write_draft(path, content, cleanup))
        }
        _commit_drafts(draft_paths, [path for path in stale_paths if path not in contents])


def _write_draft(path: Path, content: str | bytes, cleanup: ExitStack) -> Path | None:
    """Write `content` to a temporary file beside `path`, which `cleanup` deletes, and return its path.

    A device or a pipe must not be replaced, so it is written directly, and the result is None.
    """
    data = content.encode() if isinstance(content, str) else content
    target = Path(os.path.realpath(path))
    draft_path = target.with_name(f".{uuid.uuid4().hex}.draft")
    make_directory(path.parent)
    cleanup.callback(_delete_if_possible, draft_path)
    with _convert_write_error(path):
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return None
        with draft_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft_path)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    return draft_path


def _commit_drafts(draft_paths: Mapping[Path, Path], stale_paths: Iterable[Path]) -> None:
    """Rename each of `draft_paths` to its key. The old files move first, so that SIGKILL cannot mix them."""
    backup_paths = {
        path: path.with_name(f".{path.name:.40}.{uuid.uuid4().hex}.backup")
        for path in (*stale_paths, *draft_paths)
        if os.path.lexists(path)
    }
    renames = [*backup_paths.items(), *((draft_path, path) for path, draft_path in draft_paths.items())]
    with ExitStack() as rollback:
        for source, destination in renames:
            rollback.callback(_undo_rename, source, destination)
            with _convert_write_error(source if source in backup_paths else destination):
                source.replace(destination)
        rollback.pop_all()
    for backup_path in backup_paths.values():
        _delete_if_possible(backup_path)


def _undo_rename(source: Path, destination: Path) -> None:
    if not os.path.lexists(source):
        destination.replace(source)


@contextmanager
def _convert_write_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}.") from error


def _delete_if_possible(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def should_truncate(path: Path) -> bool:
    """Return whether `path` is a symbolic link or a private file, which deleting it would not preserve."""
    return path.is_symlink() or not path.stat().st_mode & stat.S_IROTH


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def write_output(path: Path, content: str | bytes, force: bool) -> None:
    """Write `content` atomically. An existing file is replaced only if `force` is true."""
    validate_no_overwrite([path], force)
    write_atomically(path, content)


def make_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot create this directory: {error.strerror}.") from error


def validate_writable(directory: Path) -> None:
    """Raise InputError if files could not be written in `directory`. Nothing is created."""
    existing = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"{directory}: cannot write there: {existing} is not a writable directory.")


def create_result_directory(out: PathLike | None, label: str) -> Path:
    """Create and return `out`, or by default a new numbered directory named after `label`."""
    if out is not None:
        make_directory(Path(out))
        return Path(out)
    return create_numbered_directory(RESULTS_DIRECTORY, make_slug(label))


def create_numbered_directory(parent: Path, prefix: str) -> Path:
    """Create and return the first of `prefix-1`, `prefix-2` and so on that does not exist in `parent`."""
    make_directory(parent)
    numbers = itertools.count(1)
    while True:
        directory = parent / f"{prefix}-{next(numbers)}"
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"{directory}: cannot create this directory: {error.strerror}.") from error
        return directory


def make_slug(label: str) -> str:
    """Reduce `label` to characters that are safe in a file name."""
    return re.sub(r"[\W_]+", "-", label).strip("-")[:60]


def hash_files(paths: Mapping[str, Path]) -> dict[str, str]:
    """Return the SHA-256 of each file, under the same keys as `paths`."""
    return {role: hashlib.sha256(read_bytes(path)).hexdigest() for role, path in paths.items()}


def escape_spreadsheet_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
    return f"'{value}" if is_formula and not re.fullmatch(r"-\d+", str(value)) else value
