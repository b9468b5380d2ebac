"""Keeping only part of an observation: chosen elements, or all that a policy can read."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlrun.envs.spaces.observations import READABLE
from rlrun.errors import UsageError


class KeepElements(gym.ObservationWrapper[Any, Any, Any]):
    """Keeps the elements at `indices` of a vector observation."""

    def __init__(self, env: gym.Env[Any, Any], indices: Sequence[int]) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, spaces.Box) or len(space.shape) != 1:
            raise UsageError(f"KeepElements needs a Box observation with one axis, not {space}.")
        size = space.shape[0]
        if not (isinstance(indices, Sequence) and indices and all(type(i) is int and 0 <= i < size for i in indices)):
            raise UsageError(f"KeepElements needs a list of indices from 0 to {size - 1}, not {indices!r}.")
        self.indices = np.array(indices)
        self.observation_space = spaces.Box(space.low[self.indices], space.high[self.indices], dtype=space.dtype.type)

    def observation(self, observation: Any) -> Any:
        """The kept elements."""
        return np.asarray(observation)[self.indices]


class KeepNumbers(gym.ObservationWrapper[Any, Any, Any]):
    """Drops text and every other part that is not numbers from Dict and Tuple observations, at any depth."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        space = _kept_space(env.observation_space)
        if space is None:
            raise UsageError(f"KeepNumbers would leave nothing of the observation, {env.observation_space}.")
        self.observation_space = space

    def observation(self, observation: Any) -> Any:
        """The parts that are numbers."""
        return _kept(self.env.observation_space, observation)


def _has_numbers(space: Any) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(_has_numbers, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, READABLE)


def _kept_space(space: Any) -> Any:
    if not _has_numbers(space):
        return None
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _kept_space(child)) for key, child in space.items() if _has_numbers(child)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_kept_space(child) for child in space if _has_numbers(child)])
    return space


def _kept(space: Any, value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _kept(child, value[key]) for key, child in space.items() if _has_numbers(child)}
    if isinstance(space, spaces.Tuple):
        return tuple(_kept(child, value[i]) for i, child in enumerate(space) if _has_numbers(child))
    return value
