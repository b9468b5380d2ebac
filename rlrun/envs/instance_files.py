"""The instances of `env.instances`, in NumPy's files."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlrun.envs.instances import SHAPES, Instances, by_key, checked, extent, mapped, taken
from rlrun.errors import UsageError

NUMPY_SUFFIXES = (".npy", ".npz")


class Stored(NamedTuple):
    """One instance from a file, without a batch axis."""

    instance: Instances
    unit: float = 1.0  # what a return of 1 is in the file's own units, if the instance was rescaled


def load_arrays(path: Path) -> Instances:
    """The array of a .npy file, or the arrays of a .npz file by key. Nothing is unpickled."""
    if path.suffix.lower() not in NUMPY_SUFFIXES:
        raise UsageError(
            f"{path} is no .npy or .npz file. Save the instances with NumPy, or give the problem a read(path) method."
        )
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        why = error.strerror if isinstance(error, OSError) else "it is damaged, or holds no plain arrays of numbers"
        raise UsageError(f"Cannot read {path}: {why}.") from error


def singles(path: Path, arrays: Instances) -> list[Instances]:
    """Each instance of a file that holds one, or a batch of them."""
    if any(array.ndim == SHAPES[key].count(",") for key, array in by_key(arrays).items() if key in ("nodes", "edges")):
        arrays = mapped(lambda array: array[None], arrays)
    try:
        batch = checked(arrays)
    except ValueError as error:
        raise UsageError(f"{path} holds {error}") from None
    return [taken(batch, index) for index in range(extent(batch)[0])]
