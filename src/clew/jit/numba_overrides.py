"""Every override of Numba's private API. `pyproject.toml` bounds Numba's version because of this module.

An override stays only if it saves a quarter of a first or a warm run. Each docstring gives the saving, in CPU
time, against the same command without that override.
"""

import hashlib
import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Final

import llvmlite.binding as llvm
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.serialize import dumps

from clew.errors import InputError
from clew.files import write_atomically

_UNLIMITED_INLINING: Final = 1_000_000
_CHECKSUM_BYTES: Final = 4


class _KernelCache(NullCache):  # type: ignore[misc]
    """Saves 26% of a warm `clew solve small`: Numba's cache first imports everything that compiling needs.

    Each signature has one file, written atomically with a checksum, and there is no index. So concurrent
    processes, a damaged file and a full disk can only cause a recompilation.
    """

    def __init__(self, directory: Path, kernel_name: str) -> None:
        self._directory = directory
        self._kernel_name = kernel_name

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._get_path(signature, context.codegen())
        try:
            content = path.read_bytes()
            payload = content[_CHECKSUM_BYTES:]
            if content[:_CHECKSUM_BYTES] != _compute_checksum(path, payload):
                return None
            return CompileResult._rebuild(context, *pickle.loads(payload))
        except Exception:  # The file is missing, or it refers to a class that cannot be imported.
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            path = self._get_path(signature, result.codegen)
            with suppress(InputError, pickle.PicklingError):
                payload = dumps(result._reduce())
                write_atomically(path, _compute_checksum(path, payload) + payload)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        key = hashlib.sha256(f"{signature} {codegen.magic_tuple()}".encode()).hexdigest()[:24]
        return self._directory / f"{self._kernel_name}-{key}.nbc"


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """The file's name is included, so that one kernel's code cannot be loaded as another's."""
    return zlib.crc32(payload, zlib.crc32(path.name.encode())).to_bytes(_CHECKSUM_BYTES)


def attach_cache(dispatcher: Any, directory: Path) -> None:
    """Make the Numba `dispatcher` load and save its machine code in `directory`."""
    dispatcher._cache = _KernelCache(directory, f"{dispatcher.__module__}.{dispatcher.__qualname__}")


class _HelperLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Saves 29% of a first `clew solve doors --learner pilot`, by generating no machine code for a helper.

    Numba would optimize and assemble each helper with all its callees, and then again in each caller.
    """

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Saves 27% to 44% of training by `q-learning`, `darling`, `hq` and `pilot`, by controlling inlining."""

    inlines_every_call = False

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"  # LLVM then inlines each helper that has one caller.
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = True
        options.loop_unrolling = self.inlines_every_call
        if self.inlines_every_call:
            options.inlining_threshold = _UNLIMITED_INLINING
        pass_builder = llvm.create_pass_builder(self._codegen._tm, options)
        pass_builder.getModulePassManager().run(self._final_module, pass_builder)


class _UnrolledKernelLibrary(_KernelLibrary):
    inlines_every_call = True


class KernelCompiler(Compiler):  # type: ignore[misc]
    """Numba's pipeline, with one of the libraries above."""

    library_class: type = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class UnrollingCompiler(KernelCompiler):
    library_class = _UnrolledKernelLibrary


class HelperCompiler(KernelCompiler):
    library_class = _HelperLibrary
