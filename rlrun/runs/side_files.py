"""Arrays that are too large to write again with every checkpoint, and so lie beside it."""

import os
import secrets
import warnings
import zipfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.runs.files import check_ours

FOLDER = "arrays"


class SideFiles:
    """A file never changes once written, so every checkpoint that names it finds what it saved."""

    def __init__(self, checkpoints: Path) -> None:
        self.folder = checkpoints / FOLDER
        self._kept: list[str] = []
        self._stamps: dict[str, tuple[int, int] | None] = {}  # of each file, when it was written or read

    def write(self, arrays: Mapping[str, np.ndarray]) -> str:
        """Write a new file through to the disk, and return its name."""
        name = f"{secrets.token_hex(8)}.npz"
        path = self.folder / name
        check_ours(path)
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("wb") as file:
                contents: dict[str, Any] = dict(arrays)
                np.savez(file, **contents)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            path.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(path)) from error
        self._stamps[name] = self._stamp(name)
        return name

    def read(self, name: str) -> dict[str, np.ndarray]:
        """The arrays that were written under this name."""
        self._stamps[name] = self._stamp(name)
        with np.load(self.folder / name, allow_pickle=False) as archive:
            return dict(archive)

    def holds(self, name: str) -> bool:
        """Whether the file is still as this process wrote or read it."""
        stamp = self._stamp(name)
        return stamp is not None and stamp == self._stamps.get(name, stamp)

    def _stamp(self, name: str) -> tuple[int, int] | None:
        try:
            status = (self.folder / name).stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    def keep(self, names: Iterable[str]) -> None:
        """Note files that the checkpoint now being made needs."""
        for name in names:
            self._kept.append(name)
            if not self.holds(name):
                warnings.warn(
                    f"{self.folder / name} was deleted or changed, so no checkpoint that needs it can resume. "
                    "In state_dict, write the arrays again where setup.files.holds(name) is false.",
                    stacklevel=2,
                )

    def take_kept(self) -> list[str]:
        """The files that the checkpoint now being made needs."""
        kept = self._kept
        self._kept = []
        return kept

    def prune(self, needed: Collection[str]) -> None:
        """Delete every other file, such as those of a save that a kill cut short."""
        for path in self.folder.glob("*.npz"):
            if path.name not in needed:
                path.unlink(missing_ok=True)

    def first_damaged(self, names: Iterable[str]) -> Path | None:
        """The first of these files that is missing or fails its checksums."""
        for path in (self.folder / name for name in names):
            try:
                with zipfile.ZipFile(path) as archive:
                    if archive.testzip():
                        return path
            except Exception:  # A damaged archive can raise anything.
                return path
        return None
