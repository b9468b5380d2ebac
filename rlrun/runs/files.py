"""Writing a folder's files safely: one process at a time, and never a mixture of old and new content."""

import contextlib
import errno
import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from rlrun.errors import UsageError

# Long enough to outwait an `is_locked` of another process.
PATIENCE_SECONDS = 0.2
# Each lock that this thread holds, with the file that it locked. That stays open, so no other gets its inode.
_held: ContextVar[tuple[tuple[Path, os.stat_result], ...]] = ContextVar("held", default=())
T = TypeVar("T")
STALE_PAUSES = (0.0, 0.1, 0.4, 1.5)  # seconds


class FolderLost(OSError):
    """The folder was deleted or moved while in use. Whatever lies at its path now belongs to someone else."""

    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"{folder} was deleted or moved while in use, so this process stops and writes nothing more there. "
            "If it was moved, continue with `rlrun resume NEW/PLACE`."
        )


@contextlib.contextmanager
def locking(file: Path, refusal: str) -> Iterator[None]:
    """Keep every other process out of the folder of `file`. `refusal` is what the user reads if one is in it."""
    file = file.absolute()
    lock = FileLock(file)
    try:
        lock.acquire(timeout=PATIENCE_SECONDS)
        token = _held.set((*_held.get(), (file, file.stat())))
    except Timeout as error:
        raise UsageError(refusal) from error
    except OSError as error:
        raise UsageError(f"Cannot write to {file.parent}: {error.strerror}.") from error
    try:
        yield
    finally:
        _held.reset(token)
        lock.release()


def is_locked(file: Path) -> bool:
    """Whether a live process holds this lock."""
    try:
        with FileLock(file).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:
        return False


def lost_folder(path: Path) -> Path | None:
    """The folder around `path` that this thread locked and that is no longer the same one, if there is any."""
    for file, locked in _held.get():
        if path.absolute().is_relative_to(file.parent):
            try:
                if not os.path.samestat(file.stat(), locked):
                    return file.parent
            except (FileNotFoundError, NotADirectoryError):
                return file.parent
            except OSError:
                continue  # a network disk that does not answer proves nothing
    return None


def check_ours(path: Path) -> None:
    """Call it before writing to `path`."""
    if folder := lost_folder(path):
        raise FolderLost(folder)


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
