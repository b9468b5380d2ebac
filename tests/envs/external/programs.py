"""The commands of the programs that the tests drive."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples" / "cpp"


def program(mode, *arguments, file="program.py"):
    return [
        sys.executable,
        "-I",
        "-S",
        str(Path(__file__).with_name(file)),
        mode,
        *map(str, arguments),
    ]


@functools.cache
def compiled(source, folder):
    compiler = shutil.which("c++") or pytest.skip("needs a C++ compiler")
    binary = folder / source.stem
    flags = ["-std=c++11", "-Wall", "-Wextra", "-Werror", f"-I{EXAMPLES}"]
    subprocess.run([compiler, *flags, "-o", binary, source], check=True)
    return str(binary)
