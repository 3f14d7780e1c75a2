"""Run a controller's exported Python and C."""

import shutil
import subprocess
from pathlib import Path

import pytest

import clew

STRICT_FLAGS = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
requires_c_compiler = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("c++")), reason="it needs C and C++ compilers"
)
# The loop that the header's opening comment shows, over the names on the command line.
NAME_LOOP = """
for (int i = 1; i < argc; i++) {
    int action = clew_act(&controller, clew_observation(argv[i]));
    printf("%s%c", clew_action_name(action), 0);
}"""


def load_exported_python(controller):
    namespace = {}
    exec(clew.export(controller, "python"), namespace)
    return namespace["Controller"]()


def run_exported_c(controller, arguments=(), statements=NAME_LOOP, compiler=("cc", "-std=c99")):
    """Compile `statements` with the exported header, and return the NUL-terminated strings printed."""
    clew.export(controller, "c", out="controller.h", force=True)
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "controller.h"\n'
        "int main(int argc, char **argv) {\n"
        "(void)argc; (void)argv; clew_controller controller; clew_reset(&controller);\n"
        f"{statements}\nreturn 0; }}\n"
    )
    subprocess.run([*compiler, *STRICT_FLAGS, "main.c"], check=True)
    return subprocess.check_output(["./a.out", *arguments]).decode().split("\0")[:-1]
