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
# What else has the observation's shape: noise that is added to it, and copies of it.
_NO_STATISTIC = re.compile(r"noise|drift|bias|prev|last|(obs|observation|state|frame)$", re.I)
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
    """What other wrappers hold under names such as `mean`, or in the observation's shape, by `Wrapper.name`."""
    found: dict[str, bytes] = {}
    for layer in layers_of_all_copies(env):
        if type(layer).__module__.startswith("gymnasium."):
            continue
        if "env" in getattr(layer, "__dict__", ()) and bare(getattr(layer, "unwrapped", None)) is not layer:
            for path, value in _numbers(layer, "", _DEPTH):
                if _may_be_statistic(layer, path, value):
                    found.setdefault(type(layer).__name__ + path, value.tobytes())
    return found


def is_named_as_statistic(path: str) -> bool:
    """Whether an attribute's path has a word such as `mean` or `max`."""
    return bool(_STATISTIC.search(path))


def _may_be_statistic(layer: Any, path: str, value: np.ndarray) -> bool:
    if _OF_REWARDS.search(path) or not (value.ndim or hasattr(type(layer), "observation")):
        return False
    if is_named_as_statistic(path):
        return True
    space = getattr(layer.env, "single_observation_space", None) or getattr(layer.env, "observation_space", None)
    fits = value.ndim > 0 and value.dtype.kind == "f" and value.shape == getattr(space, "shape", None)
    return fits and not _NO_STATISTIC.search(path)


def _numbers(holder: Any, path: str, depth: int) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in (holder if isinstance(holder, Mapping) else getattr(holder, "__dict__", {})).items():
        if isinstance(value, float | np.floating | np.ndarray):
            yield f"{path}.{name}", np.asarray(value)
        elif hasattr(type(value), "detach") and hasattr(type(value), "double"):  # a tensor, without importing torch
            yield f"{path}.{name}", value.detach().cpu().double().numpy()
        elif depth > 1 and not (hasattr(type(value), "step") or hasattr(type(value), "sample") or callable(value)):
            yield from _numbers(value, f"{path}.{name}", depth - 1)
