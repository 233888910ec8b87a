"""Compiles small programs that use the library's headers."""

import os
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def compile_program(output, *arguments):
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/lib_src", f"-I{ROOT}/tests"]
    subprocess.run([*compiler, *flags, *arguments, "-ldl", "-o", output], check=True)
    return output
