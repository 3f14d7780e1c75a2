"""A damaged kernel cache, a full disk or a concurrent process causes only a recompilation."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# Prints each kernel's result, and the number of kernels that were compiled.
SCRIPT = """
from clew.jit.compiler import jit_kernel

@jit_kernel
def add_constant(value):
    return value + 0x1122334455667700

@jit_kernel
def negate(value):
    return -value

print(add_constant(1), negate(1), len(add_constant.stats.cache_misses) + len(negate.stats.cache_misses))
"""
CONSTANT = 0x1122334455667700
FILE_SIZE_LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))\n"


def start_process(prefix=""):
    environment = os.environ | {"NUMBA_CACHE_DIR": "cache"}
    return subprocess.Popen([sys.executable, "-Bc", prefix + SCRIPT], env=environment, stdout=subprocess.PIPE)


def count_compilations(process):
    *results, compilation_count = map(int, process.communicate()[0].split())
    assert (process.returncode, results) == (0, [CONSTANT + 1, -1])
    return compilation_count


@pytest.fixture
def cache_paths():
    """The files of `add_constant` and `negate`, which two processes have compiled at once."""
    for process in [start_process(), start_process()]:
        count_compilations(process)
    return sorted(Path("cache").glob("*/*"))


def test_truncated_kernel_is_recompiled_after_failed_write(cache_paths):
    cache_paths[0].write_bytes(cache_paths[0].read_bytes()[:100])
    assert count_compilations(start_process(FILE_SIZE_LIMIT)) == 1
    assert sorted(Path("cache").glob("*/*")) == cache_paths
    assert count_compilations(start_process()) == 1
    assert count_compilations(start_process()) == 0


def test_altered_or_misplaced_machine_code_is_recompiled(cache_paths):
    add_path, negate_path = cache_paths
    content = add_path.read_bytes()
    constant_bytes = CONSTANT.to_bytes(8, sys.byteorder)
    add_path.write_bytes(content.replace(constant_bytes, bytes(8)) + b"\0")
    negate_path.write_bytes(content)
    assert count_compilations(start_process()) == 2
