"""Read a code model: an object, a class, or `models.py:Name`. This runs the user's code."""

import contextlib
import inspect
import os
import re
import sys
import types
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any, Final

from clew.envs.code.interface import is_code_model
from clew.envs.options import WorldOptions
from clew.envs.world import Source, World
from clew.errors import InputError, make_unknown_name_error
from clew.files import hash_files, read_bytes
from clew.io.literals import parse_literal
lazy from clew.envs.code.enumeration import describe_exception
lazy from clew.envs.code.world import build_code_world

_REFERENCE_PATTERN: Final = re.compile(r"(?P<path>.+\.py)(:(?P<name>[^:/\\]*))?", re.DOTALL | re.IGNORECASE)
_APPLICABLE_OPTIONS: Final = "max_steps discount const property risk rules rules_seconds"


def is_code_source(source: object) -> bool:
    """Return whether `source` is a code model or a reference to one. No code is imported."""
    if isinstance(source, str | os.PathLike):
        return _REFERENCE_PATTERN.fullmatch(str(source)) is not None
    return is_code_model(source)


def read_code_model(source: Any, options: WorldOptions, inherited: WorldOptions) -> World:
    """Build the world for a `source` that the user named. Never pass one that a data file names.

    Args:
        source: A value for which `is_code_source` is true.
        options: The user's options. `const` has the arguments of the model's class.
        inherited: The options from a controller's file, which are the defaults for `options`.
    """
    options.fill_defaults(inherited).validate_applicable(_APPLICABLE_OPTIONS, "a code model")
    if not isinstance(source, str | os.PathLike):
        name = source.__name__ if isinstance(source, type) else type(source).__name__
        return _build_world(name, source, options, inherited)
    reference = _REFERENCE_PATTERN.fullmatch(str(source))
    assert reference
    path = Path(reference["path"])
    name = reference["name"]
    if not name:
        raise InputError(f"{path}: name the model's class too, as in {path}:Class.")
    world_source = Source(f"{path.resolve()}:{name}", hash_files({"code": path}))
    with _import_file(path) as module:
        if not hasattr(module, name):
            model_names = [key for key, value in vars(module).items() if is_code_model(value)]
            raise InputError(f"{path}: {make_unknown_name_error('model', name, model_names)}")
        return replace(_build_world(name, getattr(module, name), options, inherited), source=world_source)


def _build_world(name: str, definition: Any, options: WorldOptions, inherited: WorldOptions) -> World:
    """`definition` is a model, or a class or a function that creates one."""
    is_factory = isinstance(definition, type) or (callable(definition) and not is_code_model(definition))
    if is_factory:
        options = options.fill_defaults(inherited)
        return build_code_world(name, _create_model(name, definition, options.const), options)
    if options.const:
        raise InputError(f"--const does not apply to {name}, which is already constructed. Pass its class.")
    return build_code_world(name, definition, options.fill_defaults(inherited.drop_options(["const"])))


def _create_model(name: str, factory: Any, constants: Mapping[str, Any]) -> Any:
    parameters = inspect.signature(factory).parameters.values()
    named_parameters = {
        parameter.name: parameter
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        for key in constants.keys() - named_parameters.keys():
            raise make_unknown_name_error("constant", key, named_parameters)
    for key, parameter in named_parameters.items():
        if parameter.default is parameter.empty and key not in constants:
            raise InputError(f"{name} needs the argument {key}. Pass --const {key}=VALUE.")
    try:
        return factory(**{key: parse_literal(value) for key, value in constants.items()})
    except (Exception, SystemExit) as error:
        raise InputError(f"{name}: its constructor raises {describe_exception(error)}") from error


@contextlib.contextmanager
def _import_file(path: Path) -> Iterator[types.ModuleType]:
    """Run the file as a module. Within the context it can import its neighbors, as a script can."""
    source = read_bytes(path)
    # The name cannot shadow another module. Dataclasses look up their module in `sys.modules`.
    module_name = f"clew_model_{path.stem}"
    loader = SourceFileLoader(module_name, str(path.resolve()))
    module = module_from_spec(ModuleSpec(module_name, loader))
    module.__file__ = loader.path
    directory = str(path.resolve().parent)
    sys.modules[module_name] = module
    sys.path.insert(0, directory)
    try:
        try:
            # The loader's bytecode cache would miss an edit within the same second.
            exec(compile(source, loader.path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(f"{path}: importing it raises {describe_exception(error)}") from error
        yield module
    finally:
        sys.path.remove(directory)
