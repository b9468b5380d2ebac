"""Training on a program in any language, over its standard input and output."""

from rlrun.envs.external.env import ExternalEnv

__all__ = ["ExternalEnv"]
