"""MiniGrid's and BabyAI's observations as features for an MLP."""

import functools
import itertools
import math
import zlib
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlrun.errors import UsageError, require

DIRECTIONS = 4
MISSION_FEATURES = 128


class MiniGridFeatures(gym.ObservationWrapper[Any, Any, Any]):
    """One vector: each cell's object, colour and state and the agent's direction, all one-hot, and the mission.

    The cells hold small codes but are declared as an image, whose scaling would make them all look alike.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, spaces.Dict) or not space.keys() >= {"image", "direction", "mission"}:
            raise UsageError(
                "MiniGridFeatures needs MiniGrid's observation, with an image, a direction and a mission, "
                f"and got {space}. For another env, leave out env=minigrid."
            )
        constants = require("minigrid.core.constants", "minigrid", "MiniGridFeatures")
        # In a full view, the state of the agent's own cell is its direction.
        sizes = [len(constants.OBJECT_TO_IDX), len(constants.COLOR_TO_IDX), DIRECTIONS]
        cells = math.prod((space["image"].shape or ())[:-1])
        self._offsets = np.cumsum([0, *sizes * cells])  # the last is the direction's
        self._width = int(self._offsets[-1]) + DIRECTIONS + MISSION_FEATURES
        self.observation_space = spaces.Box(0, 1, (self._width,), np.float32)

    def observation(self, observation: Any) -> np.ndarray:
        features = np.zeros(self._width, np.float32)
        features[self._offsets[:-1] + observation["image"].ravel()] = 1
        features[self._offsets[-1] + observation["direction"]] = 1
        features[-MISSION_FEATURES:] = _mission(observation["mission"])
        return features


@functools.lru_cache(maxsize=1024)
def _mission(text: str) -> np.ndarray:
    """Its words and pairs of words, hashed, at a length of 1. Pairs tell which colour goes with which object."""
    words = text.lower().split()
    features = np.zeros(MISSION_FEATURES, np.float32)
    for term in (*words, *map(" ".join, itertools.pairwise(words))):
        features[zlib.crc32(term.encode()) % MISSION_FEATURES] = 1
    return features / max(math.sqrt(features.sum()), 1)
