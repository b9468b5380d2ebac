"""The lock that gives a run's or a sweep's folder to one process, and noticing that the folder was taken away."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from rlrun.errors import UsageError

# Long enough to outwait an `is_locked` of another process.
PATIENCE_SECONDS = 0.2
# Each lock that this thread holds, with the file that it locked. That stays open, so no other gets its inode.
_held: ContextVar[tuple[tuple[Path, os.stat_result], ...]] = ContextVar("held", default=())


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
