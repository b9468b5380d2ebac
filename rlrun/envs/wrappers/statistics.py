"""Finding the wrappers that may standardise observations by statistics that they gather. It may run in a worker."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv

from rlrun.envs.layers import bare, layers_of_all_copies

_STATISTIC = re.compile(r"[._](mean|mu|avg|average|ema|var|variance|std|sigma|min|max|low|high|sum)s?($|[._])", re.I)
_OF_REWARDS = re.compile(r"[._](rew|ret)", re.I)
_DEPTH = 3


def gymnasiums_normalizer(env: Any) -> str | None:
    """The name of a NormalizeObservation that has not been frozen, around a vector env or inside one too."""
    for layer in layers_of_all_copies(env):
        if isinstance(layer, wrappers.NormalizeObservation | wrappers.vector.NormalizeObservation):
            if layer.update_running_mean:
                return type(layer).__name__
        elif isinstance(layer, AsyncVectorEnv) and all(layer.call("has_wrapper_attr", "obs_rms")):
            is_gymnasiums = all(layer.call("has_wrapper_attr", "update_running_mean"))
            if is_gymnasiums and any(layer.get_attr("update_running_mean")):
                return "NormalizeObservation"
    return None


def suspected_statistics(env: Any) -> dict[str, bytes]:
    """The contents of what other wrappers hold under names such as `mean`, by `Wrapper.name`."""
    found: dict[str, bytes] = {}
    for layer in layers_of_all_copies(env):
        is_wrapper = "env" in getattr(layer, "__dict__", ()) and bare(getattr(layer, "unwrapped", None)) is not layer
        if is_wrapper and not type(layer).__module__.startswith("gymnasium."):
            for path, value in _numbers(layer, "", _DEPTH):
                of_observations = np.ndim(value) or hasattr(type(layer), "observation")
                if of_observations and _STATISTIC.search(path) and not _OF_REWARDS.search(path):
                    found.setdefault(type(layer).__name__ + path, np.asarray(value).tobytes())
    return found


def _numbers(holder: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in (holder if isinstance(holder, Mapping) else getattr(holder, "__dict__", {})).items():
        if isinstance(value, float | np.floating | np.ndarray):
            yield f"{path}.{name}", value
        elif depth > 1 and not (hasattr(type(value), "step") or hasattr(type(value), "sample") or callable(value)):
            yield from _numbers(value, f"{path}.{name}", depth - 1)
