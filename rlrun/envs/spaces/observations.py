"""An observation space as a flat set of named arrays."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.envs.packages import known_package
from rlrun.envs.spaces.nesting import flattened, nested
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import EnvError
from rlrun.guards.values import AS_VECTOR_ENV, OBSERVATION_LIMIT, as_numbers, check_numbers, element_name, summary

Arrays = dict[str, np.ndarray]
READABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array of an observation.

    Kinds: `real` is float32; `pixels` is uint8; `index` is int64 as the env gave it, and each of its elements
    has `sizes` values from `start` on.
    """

    name: str  # obs, obs.pole.angle, obs[1]
    path: tuple[str | int, ...]
    space: Any
    kind: str
    shape: tuple[int, ...]

    @property
    def dtype(self) -> type:
        """Of its arrays in buffers and rollouts."""
        return {"real": np.float32, "pixels": np.uint8, "index": np.int64}[self.kind]

    @property
    def sizes(self) -> np.ndarray:
        """How many values each element of an `index` leaf has."""
        return np.asarray(self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec, np.int64)

    @property
    def start(self) -> np.ndarray:
        """The least value of each element of an `index` leaf."""
        return np.asarray(self.space.start, np.int64)

    @property
    def width(self) -> int:
        """Features once flattened, with indices one-hot."""
        return int(self.sizes.sum()) if self.kind == "index" else math.prod(self.shape)

    @property
    def is_bytes(self) -> bool:
        """Whether its values run from 0 to 255, as bytes or as an image of another dtype."""
        if self.kind != "real" or len(self.shape) < 2 or not isinstance(self.space, spaces.Box):
            return self.kind == "pixels"
        return bool((self.space.low == 0).all() and (self.space.high == 255).all())

    def find(self, obs: Any) -> Any:
        """Its part of a whole observation. Raises EnvError if that is missing."""
        try:
            for key in self.path:
                obs = obs[key]
        except (KeyError, IndexError, TypeError) as error:
            raise EnvError(
                "obs_shape",
                f"the observation has no {self.name}, which observation_space declares.",
                "Return every declared key and element from both reset() and step().",
                field=self.name,
            ) from error
        return obs

    def read(self, value: Any, check: bool) -> np.ndarray:
        """`value` as an array of this leaf's shape. Raises EnvError for what would not survive the cast."""
        array = as_numbers(value)
        if array.dtype.kind == "c":
            raise EnvError(
                "obs_invalid",
                f"the environment returned complex numbers as {self.name}, which would lose their imaginary parts.",
                "Return the real and the imaginary parts side by side, or np.abs() or .real if that is what counts. "
                "If none were meant, look for a root of a negative number.",
                field=self.name,
            )
        if array.dtype.kind not in "biuf":
            raise EnvError(
                "obs_invalid",
                f"the environment returned {summary(value)} as {self.name}, not numbers{self._culprit(array)}.",
                f"Return values of the declared space, {self.space}.",
                field=self.name,
            )
        if array.shape != self.shape:
            if array.size != 1 or math.prod(self.shape) != 1:
                hint = (
                    "Return the declared shape from every branch of reset() and step(), or correct observation_space."
                )
                if array.ndim and array.shape[1:] == self.shape and len(array) > 1:
                    hint += f" {AS_VECTOR_ENV.format(len(array))}"
                message = f"the environment returned {self.name} with shape {array.shape}, but declared {self.shape}."
                raise EnvError("obs_shape", message, hint, field=self.name)
            array = array.reshape(self.shape)
        if check and array.dtype.kind == "f":
            check_numbers(array, self.name, OBSERVATION_LIMIT, "obs")
        if self.kind == "index":
            self._check_range(array, self.start, self.start + self.sizes - 1, whole=array.dtype.kind == "f")
        elif self.kind == "pixels" and check and array.dtype != np.uint8:
            self._check_range(array, 0, 255, whole=True)
        return array

    def _culprit(self, array: np.ndarray) -> str:
        """The first element that is no number."""
        for index in np.ndindex(array.shape) if array.ndim else ():
            if as_numbers(array[index]).dtype.kind not in "biuf":
                return f": {element_name(self.name, index)} is {summary(array.item(index))}"
        return ""

    def _check_range(self, array: np.ndarray, low: Any, high: Any, whole: bool) -> None:
        bad = (array < low) | (array > high)
        if whole:
            bad = bad | (array != np.round(array))
        if bad.any():
            index = np.unravel_index(np.argmax(bad), bad.shape)
            field = element_name(self.name, index)
            raise EnvError(
                "obs_out_of_space",
                f"the environment returned {array[index]} in {field}, outside its declared {self.space}.",
                "Keep the value a whole number in the declared range, or correct observation_space.",
                field=field,
            )


class ObservationLayout:
    """The leaves of an observation space, by name."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self.leaves = {leaf.name: leaf for leaf in _leaves(space)}
        if not self.leaves:
            raise UsageError("The observation space is empty, so a policy has nothing to see.")

    def zeros(self, rows: int) -> Arrays:
        """Valid placeholder observations, [rows, ...] for each leaf."""
        arrays: Arrays = {name: np.zeros((rows, *leaf.shape), leaf.dtype) for name, leaf in self.leaves.items()}
        for name, leaf in self.leaves.items():
            if leaf.kind == "index":
                arrays[name] += leaf.start
        return arrays

    def nest(self, arrays: Mapping[str, Any]) -> Any:
        """Leaves put back into the space's dicts and tuples."""
        return nested(self.space, "obs", arrays)


def _leaves(whole: Any) -> Iterator[Leaf]:
    for name, path, space in flattened(whole, "obs"):
        if not isinstance(space, READABLE):
            raise UsageError(
                f"{name} has the space {type(space).__module__}.{type(space).__name__}, which rlrun cannot read. Use "
                "Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, in any nesting of Dict and Tuple."
                + _way_out(whole, space)
            )
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            yield Leaf(name, path, space, "index", space.shape or ())
        else:
            pixels = isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255
            yield Leaf(name, path, space, "pixels" if pixels else "real", space.shape)


def _way_out(whole: Any, unreadable: Any) -> str:
    """Names a wrapper that drops what cannot be read: Gymnasium's own where that reaches it."""
    parts = [(path[0], isinstance(space, READABLE)) for _, path, space in flattened(whole, "obs") if path]
    kept = list(dict.fromkeys(key for key, readable in parts if readable))
    if not kept:
        return " An ObservationWrapper in env.wrappers can turn it into numbers."
    wrapper = "rlrun.envs.wrappers:KeepNumbers"
    plain = all(re.fullmatch(r"[A-Za-z_]\w+", str(key)) for key in kept)
    if plain and all(readable for key, readable in parts if key in kept):
        wrapper = f"{{id:FilterObservation,kwargs:{{filter_keys:[{','.join(map(str, kept))}]}}}}"
    package = known_package(type(unreadable).__module__)
    preset = f" Or add env={package.extra}, which has the usual wrappers." if package and package.extra else ""
    return f" To drop it, add 'env.wrappers=[{wrapper}]'.{preset}"
