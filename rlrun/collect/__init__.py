"""Collectors: they step envs with actors, and return each policy's experience."""
