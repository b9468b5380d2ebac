"""Optimizers that are ordinary torch optimizers, usable on their own."""

from rlrun.optim.hybrid import Hybrid
from rlrun.optim.lion import Lion

__all__ = ["Hybrid", "Lion"]
