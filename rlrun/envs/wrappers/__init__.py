"""Wrappers that a config may name, and what rlrun learns of any env's wrappers."""

from rlrun.envs.wrappers.keep_numbers import KeepNumbers
from rlrun.envs.wrappers.minigrid import MiniGridFeatures

__all__ = ["KeepNumbers", "MiniGridFeatures"]
