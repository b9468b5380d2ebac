"""Hiding some elements of an observation, such as its velocities."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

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
