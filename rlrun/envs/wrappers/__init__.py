"""Wrappers that a config may name, and what rlrun learns of any env's wrappers."""

from rlrun.envs.wrappers.keep import KeepElements, KeepNumbers

__all__ = ["KeepElements", "KeepNumbers"]
