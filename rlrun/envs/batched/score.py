"""Seeing the rewards that each vector wrapper gives out, to keep the env's own score."""

import math
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from rlrun.envs.wrappers.watch import OwnScore, agree
from rlrun.guards.values import as_numbers


class Scores:
    """Each copy's return so far at every layer of a wrapped vector env, from the inside out."""

    def __init__(self, env: VectorWrapper) -> None:
        layers: list[Any] = [env]
        while isinstance(layers[0], VectorWrapper):
            layers.insert(0, layers[0].env)
        self.names = [type(layer).__name__ for layer in layers]
        self.totals = np.zeros((len(layers), env.num_envs))
        for layer, totals in zip(layers, self.totals, strict=True):
            layer.step = _tapped(layer.step, totals)

    def of(self, index: int) -> OwnScore | None:
        totals = self.totals[:, index].tolist()
        if not (math.isfinite(totals[0]) and math.isfinite(totals[-1])):
            return None
        steps = zip(self.names[1:], totals, totals[1:], strict=False)
        changed = tuple(name for name, inner, outer in steps if not agree(inner, outer))
        return OwnScore(totals[0], () if agree(totals[0], totals[-1]) else changed, None)


def _tapped(step: Any, totals: np.ndarray) -> Any:
    def tapped(*args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        try:
            totals[:] += as_numbers(result[1]).reshape(totals.shape)
        except (TypeError, ValueError, LookupError):  # for the guards to word, if it gets that far
            totals[:] = math.nan
        return result

    return tapped
