"""A results directory that stays consistent if the process is killed at any point.

Each finished batch is written atomically as one file in `pending/`. `consolidate` merges those files into the
flat tables, writes `runs.parquet` last, and only then deletes them. A read gives the same results at every
stage.
"""

import json
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, Final

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from clew.errors import InputError, format_list
from clew.experiments.schema import (
    KEY_COLUMNS,
    Row,
    Tables,
    add_missing_columns,
    build_nested_table,
    flatten_nested_table,
)
from clew.files import has_content, read_text, replace_files, should_truncate, write_atomically
from clew.jit.cache import hash_source

FORMAT: Final = "clew-results"
VERSION: Final = 2
_MANIFEST_NAME: Final = "experiment.json"
_FIGURE_PATTERN: Final = re.compile(r"(\d+-(.*-)?(curves|lengths-\d+)|figure-\d+)\.(png|pdf)")
_DERIVED_FILE_NAMES: Final = (
    "replays.json",
    "failures.json",
    "missing.json",
    "claims.json",
    "report.html",
    "summary.csv",
    "runs.csv",
    "claims.csv",
    "tables.tex",
)
_RECORDED_PACKAGES: Final = ("clew", "numba", "numpy", "scipy", "clingo", "pyarrow")


class ResultStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._manifest_path = directory / _MANIFEST_NAME
        self._runs_path = directory / "runs.parquet"
        self._table_paths = [directory / f"{name}.parquet" for name in Tables._fields]
        self._pending_directory = directory / "pending"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the directory's lock, or raise InputError at once if another process holds it."""
        try:
            lock = filelock.FileLock(self.directory / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"{self.directory}: another clew process is using this directory.") from None
        with lock:
            # The temporary files of a process that was killed. A partial result has its own lock.
            for directory in (self.directory, self._pending_directory, self.directory / "figures"):
                for path in directory.glob(".*.draft"):
                    path.unlink()
            yield

    def read_manifest(self) -> dict[str, Any]:
        manifest = self.read_json(_MANIFEST_NAME)
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise InputError(
                f"{self.directory} holds no results of `clew compare`: it has no valid {_MANIFEST_NAME}."
            )
        version = manifest.get("version")
        if version not in range(1, VERSION + 1):
            raise InputError(
                f"{self.directory}: this clew reads results up to version {VERSION}; got {version}."
            )
        return manifest

    def initialize(self, name: str, run_descriptions: list[dict[str, Any]], force: bool = False) -> None:
        """Write the manifest of a new experiment, or check that the stored runs are from the same one.

        Args:
            name: The experiment's name.
            run_descriptions: The result of `RunConfig.describe` for each configuration.
            force: Whether to delete any stored runs, and start again.
        """
        versions = {package: metadata.version(package) for package in _RECORDED_PACKAGES}
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "name": name,
            "trials": run_descriptions,
            "software": versions | {"kernels": hash_source()},
        }
        existing_paths = self._list_result_files()
        if existing_paths and not force:
            if not self._manifest_path.exists():
                raise InputError(
                    f"{existing_paths[0]} already exists. Choose another directory, or pass --force."
                )
            self._validate_same_experiment(manifest)
            return
        self._replace_all_files({self._manifest_path: json.dumps(manifest, indent=1) + "\n"})

    def has_runs(self) -> bool:
        return any(map(has_content, [self._runs_path, *self._list_pending_files()]))

    def replace_with(self, source: ResultStore) -> None:
        """Replace all the results by those of the consolidated `source`, and delete its directory."""
        paths = source._list_result_files()
        self._replace_all_files({self.directory / path.name: path.read_bytes() for path in paths})
        shutil.rmtree(source.directory, ignore_errors=True)

    def list_figures(self) -> list[Path]:
        """List the files in `figures/` that a report wrote."""
        return [path for path in self.directory.glob("figures/*") if _FIGURE_PATTERN.fullmatch(path.name)]

    def add_rows(self, rows: Sequence[Row]) -> None:
        if rows:
            _write_parquet(self._pending_directory / f"{uuid.uuid4().hex}.parquet", build_nested_table(rows))

    def read_finished_keys(self) -> set[tuple[str, str, int]]:
        """Return the world, learner and seed of each stored run."""
        keys: set[tuple[str, str, int]] = set()
        for path in filter(has_content, [self._runs_path, *self._list_pending_files()]):
            columns = _read_parquet(path, ["world", "learner", "seed"]).to_pydict()
            keys.update(zip(*columns.values(), strict=True))
        return keys

    def read_tables(self) -> Tables:
        """Return every finished run, including the pending ones, sorted by the key columns."""
        batches = [build_nested_table([]), *map(_read_parquet, self._list_pending_files())]
        pending = pa.concat_tables(batches, promote_options="permissive")
        if not has_content(self._runs_path):
            return flatten_nested_table(_sort_rows(pending))
        stored = Tables(*map(_read_parquet, self._table_paths))
        stored = stored._replace(runs=add_missing_columns(stored.runs))
        if not pending.num_rows:
            return stored
        pending_keys = pending.select(list(KEY_COLUMNS))
        merged = []
        for stored_table, pending_table in zip(stored, flatten_nested_table(pending), strict=True):
            # A process that was killed in `consolidate` may have written the pending runs to some tables.
            other_rows = stored_table.join(pending_keys, list(KEY_COLUMNS), join_type="left anti")
            merged.append(_sort_rows(pa.concat_tables([other_rows, pending_table])))
        return Tables(*merged)

    def consolidate(self) -> Tables:
        """Merge the pending files into the flat tables, and return those."""
        pending_paths = self._list_pending_files()
        tables = self.read_tables()
        if pending_paths:
            schema_metadata = {"clew": read_text(self._manifest_path)}
            for path, table in zip(self._table_paths, tables, strict=True):
                _write_parquet(path, table.replace_schema_metadata(schema_metadata))
            for path in pending_paths:
                path.unlink()
            with suppress(OSError):  # A file manager may have left its own files there.
                self._pending_directory.rmdir()
        return tables

    def read_json(self, name: str) -> Any:
        """Return the content of the file called `name`, or None if it is missing or empty."""
        path = self.directory / name
        try:
            return json.loads(read_text(path)) if has_content(path) else None
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: this is not valid JSON: {error.msg}.") from error

    def write_json(self, name: str, content: Any) -> None:
        write_atomically(self.directory / name, json.dumps(content) + "\n")

    def _list_result_files(self) -> list[Path]:
        derived_paths = [self.directory / file_name for file_name in _DERIVED_FILE_NAMES]
        paths = [*self._table_paths, *self._list_pending_files(), *derived_paths, self._manifest_path]
        return list(filter(has_content, paths))

    def _replace_all_files(self, contents: dict[Path, str | bytes]) -> None:
        old_paths = self._list_result_files()
        empty_files: dict[Path, str | bytes] = {
            path: b"" for path in old_paths if path.parent == self.directory and should_truncate(path)
        }
        replace_files(empty_files | contents, [*old_paths, *self.list_figures()])

    def _list_pending_files(self) -> list[Path]:
        return sorted(self._pending_directory.glob("[!.]*.parquet"))

    def _validate_same_experiment(self, manifest: dict[str, Any]) -> None:
        normalized = json.loads(json.dumps(manifest))  # Converts tuples to lists, as in the stored manifest.
        changes = _list_manifest_changes(self.read_manifest(), normalized)
        if changes:
            raise InputError(
                f"{self.directory} holds runs of another configuration: {format_list(changes, 4)} changed. "
                "Choose another directory, or pass --force to replace them."
            )


def _sort_rows(table: pa.Table) -> pa.Table:
    sort_columns = [name for name in (*KEY_COLUMNS, "period", "length") if name in table.column_names]
    return table.sort_by([(name, "ascending") for name in sort_columns])


def _read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    try:
        return pq.ParquetFile(path).read(columns).replace_schema_metadata(None)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: cannot read it as Parquet: {error}") from error


def _write_parquet(path: Path, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd")
    write_atomically(path, buffer.getvalue().to_pybytes())


def _list_manifest_changes(stored: dict[str, Any], requested: dict[str, Any]) -> list[str]:
    stored_configs = {(config["world"], config["learner"]): config for config in stored["trials"]}
    requested_configs = {(config["world"], config["learner"]): config for config in requested["trials"]}
    if stored_configs.keys() != requested_configs.keys():
        return ["the set of worlds and learners"]
    if any(stored["software"][key] != requested["software"][key] for key in ("clew", "kernels")):
        return ["the version of clew"]
    return [
        f"{field} of {learner} in {world}"
        for (world, learner), config in requested_configs.items()
        for field, value in config.items()
        if stored_configs[world, learner].get(field) != value
    ]
