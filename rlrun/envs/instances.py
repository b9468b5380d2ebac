"""A batch of a problem's instances, as one array of nodes [B, N, F] or a dict of arrays by key, and their files."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from rlrun.errors import UsageError, did_you_mean

Instances = Any  # NumPy arrays from a problem, and tensors on their way back to it
SHAPES = {"nodes": "count, N, F", "edges": "count, N, N, E", "adjacency": "count, N, N", "node_mask": "count, N"}
FLAGS = ("adjacency", "node_mask")
NUMPY_SUFFIXES = (".npy", ".npz")


def by_key(instances: Instances) -> Mapping[str, Any]:
    """Instances as a mapping, where a single array is `nodes`."""
    return instances if isinstance(instances, Mapping) else {"nodes": instances}


def by_leaf(instances: Instances) -> dict[str, Any]:
    """Under the names that a policy knows."""
    return {f"obs.{key}": value for key, value in by_key(instances).items()}


def mapped(function: Callable[[Any], Any], instances: Instances) -> Instances:
    """`function` applied to each array of the instances."""
    if isinstance(instances, Mapping):
        return {key: function(value) for key, value in instances.items()}
    return function(instances)


def taken(instances: Instances, index: Any) -> Instances:
    """The instances at `index`."""
    return mapped(lambda value: value[index], instances)


def stacked(singles: Sequence[Instances]) -> Instances:
    """One batch from instances of one size that have no batch axis."""
    if isinstance(singles[0], Mapping):
        return {key: np.stack([single[key] for single in singles]) for key in singles[0]}
    return np.stack(singles)


def extent(instances: Instances) -> tuple[int, int]:
    """B and N."""
    count, nodes = next(iter(by_key(instances).values())).shape[:2]
    return count, nodes


def as_tensors(instances: Instances, device: torch.device | None = None) -> Instances:
    """Flags stay boolean, and all else becomes float32."""
    return mapped(
        lambda a: torch.as_tensor(a, dtype=None if a.dtype == bool else torch.float32, device=device), instances
    )


def checked(instances: Any) -> Instances:
    """As float32 and boolean arrays. Raises ValueError, whose text follows "gave" or "holds", for a wrong form."""
    arrays = {}
    for key, value in by_key(instances).items():
        if key not in SHAPES:
            raise ValueError(f"the key {key}, but may have only {', '.join(SHAPES)}.{did_you_mean(str(key), SHAPES)}")
        try:
            arrays[key] = np.asarray(value, np.float32)
        except (TypeError, ValueError):
            raise ValueError(f"{key} as {type(value).__name__}, not as one array of numbers.") from None
    if not arrays.keys() & {"nodes", "edges"}:
        raise ValueError("neither nodes nor edges.")
    first = arrays.get("nodes", arrays.get("edges", np.empty(0))).shape[:2]
    for key, array in arrays.items():
        letters = SHAPES[key].split(", ")
        wanted = first + first[1:] * (letters.count("N") - 1)
        if array.ndim != len(letters) or array.shape[: len(wanted)] != wanted or not array.size:
            known = f" with count = {first[0]} and N = {first[1]}" if len(first) == 2 and len(arrays) > 1 else ""
            raise ValueError(f"{key} as {list(array.shape)}, not [{SHAPES[key]}]{known}.")
        if key in FLAGS and not np.isin(array, (0, 1)).all():
            raise ValueError(f"{key} with values other than 0 and 1. Travel times and other weights belong in edges.")
    arrays = {key: array != 0 if key in FLAGS else array for key, array in arrays.items()}
    return arrays if isinstance(instances, Mapping) else arrays["nodes"]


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
