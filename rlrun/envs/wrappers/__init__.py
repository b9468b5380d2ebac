"""Wrappers that a config may name, and what rlrun learns of any env's wrappers."""

from rlrun.envs.wrappers.keep_elements import KeepElements
from rlrun.envs.wrappers.keep_numbers import KeepNumbers

__all__ = ["KeepElements", "KeepNumbers"]
