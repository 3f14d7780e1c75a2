"""`clew generate`: create a seeded maze or office, or a family of them."""

from pathlib import Path
from typing import Annotated, Any, Final, overload

from msgspec import Meta, structs

from clew.errors import InputError
from clew.files import PathLike, replace_files, validate_no_overwrite, write_output
from clew.io.maze.generator import GeneratorConfig, generate_maze_text
from clew.settings import convert_value

_FileCount: Final = Annotated[int, Meta(ge=1, le=100_000)]


@overload
def generate(
    kind: str = ..., *, count: int, out: PathLike, force: bool = ..., **options: Any
) -> list[Path]: ...
@overload
def generate(kind: str = ..., *, out: PathLike | None = ..., force: bool = ..., **options: Any) -> str: ...
def generate(
    kind: str = "maze",
    *,
    count: int | None = None,
    out: PathLike | None = None,
    force: bool = False,
    **options: Any,
) -> str | list[Path]:
    """Return the text of a maze or, with `count`, the paths of the files that were written.

    Args:
        kind: "maze" or "office".
        count: The number of files to write, with consecutive seeds.
        out: A file to write the text to or, with `count`, the output directory.
        force: Whether to replace existing files.
        options: `width`, `height`, `seed`, `loops`, `room` and `doors`.
    """
    config = GeneratorConfig.parse({"kind": kind, **options}, "option")
    if count is None:
        text = generate_maze_text(config)
        if out is not None:
            write_output(Path(out), text, force)
        return text
    seeds = range(config.seed, config.seed + convert_value("count", count, _FileCount))
    if out is None:
        raise InputError("--count writes a directory of files. Pass --out DIR.")
    paths = [Path(out, f"{config.kind}-{seed:04}.txt") for seed in seeds]
    validate_no_overwrite(paths, force)
    texts = (generate_maze_text(structs.replace(config, seed=seed)) for seed in seeds)
    replace_files(dict(zip(paths, texts, strict=True)))
    return paths
