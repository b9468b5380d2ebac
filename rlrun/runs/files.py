"""Writing files so that a crash or a full disk leaves the old content or the new, never a mixture."""

import errno
import json
import math
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from rlrun.runs.lock import check_ours

T = TypeVar("T")
STALE_PAUSES = (0.0, 0.1, 0.4, 1.5)  # seconds


def short_path(path: Path) -> str:
    """An absolute path as the user would type it here."""
    inside = path.is_relative_to(Path.cwd()) and path != Path.cwd()
    return str(path.relative_to(Path.cwd()) if inside else path)


def despite_stale_handles(action: Callable[[], T]) -> T:
    """On NFS, a file that another machine has just replaced gives ESTALE, and opening it again cures that."""
    for pause in STALE_PAUSES:
        try:
            return action()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(pause)
    return action()


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file in one step, and only once its content is on the disk."""
    despite_stale_handles(lambda: _replace(path, data))


def _replace(path: Path, data: bytes) -> None:
    check_ours(path)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        check_ours(path)
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def strict_json(value: Any, indent: int | None = None) -> str:
    """JSON that any parser accepts: NaN and inf become null."""
    return json.dumps(_finite(value), indent=indent, allow_nan=False, default=str)


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
