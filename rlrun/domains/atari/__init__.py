"""Atari games, through the Arcade Learning Environment. conf/env/atari.yaml holds their wrappers."""

from rlrun.config.registry import Domain

DOMAIN = Domain(default_models={"atari": "cnn"})
