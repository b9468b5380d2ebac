"""At exit, torch's C++ takes a quarter of a second to unregister its operators one by one. This leaves that out.

C cannot skip one library's exit handlers alone, and others do real work in theirs: Fortran writes its open files
there. So a process that has loaded any native code beyond that of an ordinary run ends in the usual way.
"""

import atexit
import contextlib
import ctypes
import os
import re
import sys
from pathlib import Path

# Python's own modules and the system libraries behind them, and the packages of an ordinary run.
_ORDINARY = re.compile(
    r"/lib-dynload/|/lib(bz2|crypto|ffi|lzma|sqlite3|ssl|uuid|z)\.so"
    r"|-packages/(numpy|scipy|numba|llvmlite|matplotlib|contourpy|kiwisolver|PIL|pillow|psutil|yaml)(\.libs)?/"
    r"|-packages/(pydantic_core|google/_upb|charset_normalizer|xxhash)/"
)


def end_quickly() -> None:
    """For when torch has been imported, and none of the user's code. Python still shuts down in full."""
    if sys.platform == "linux" and "LD_PRELOAD" not in os.environ:  # as for a profiler, which reports at exit
        with contextlib.suppress(OSError):  # a sandbox may hide /proc
            atexit.register(_skip_handlers, _libraries())


def _libraries() -> set[str]:
    """The files that this process has mapped as code."""
    rows = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines())
    return {os.fsdecode(row[5]) for row in rows if b"x" in row[1] and row[-1].startswith(b"/")}


def _skip_handlers(known: set[str]) -> None:
    """C runs its exit handlers last to first, so these two flush its files and end with the exit code."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit") and all(map(_ORDINARY.search, _libraries() - known)):  # only glibc has it
        libc.on_exit(libc["_exit"], None)
        libc["__cxa_atexit"](libc.fflush, None, None)
