"""Dropping the parts of an observation that no policy can read."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces

from rlrun.envs.spaces.observations import READABLE
from rlrun.errors import UsageError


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
