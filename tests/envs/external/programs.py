"""The commands of the programs that the tests drive."""

import functools
import os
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
def compiled(source, folder, onnx=False):
    compiler = shutil.which("c++") or pytest.skip("needs a C++ compiler")
    binary = folder / (source.stem + "_onnx" * onnx)
    flags = ["-std=c++11", "-Wall", "-Wextra", "-Werror", f"-I{EXAMPLES}"]
    if onnx:
        root = os.environ.get("ORT") or pytest.skip("needs ONNX Runtime's C++ library in the folder $ORT")
        flags += ["-std=c++17", "-DWITH_ONNX", f"-I{root}/include", f"-I{root}/include/onnxruntime/core/session"]
        flags += [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lonnxruntime"]
    subprocess.run([compiler, source, "-o", binary, *flags], check=True)
    return str(binary)
