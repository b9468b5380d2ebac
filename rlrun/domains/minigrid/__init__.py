"""The grid worlds of MiniGrid and BabyAI."""

from rlrun.config.registry import Domain

DOMAIN = Domain()
