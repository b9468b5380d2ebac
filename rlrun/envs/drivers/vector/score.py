"""Seeing the rewards that each wrapper around or inside a vector env gives out, to keep the env's own score."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from rlrun.envs.layers import PLAIN, Proxy, insert, stack
from rlrun.envs.wrappers.score import OwnScore, changed_by
from rlrun.envs.wrappers.watch import PlayOn, watched
from rlrun.guards.values import as_numbers


def with_watched_copies(env: Any, play_on: PlayOn) -> Any:
    """A vector env whose copies, if they are wrapped envs, put their OwnScore into their infos."""
    core, *around = stack(env, VectorWrapper)
    if isinstance(core, SyncVectorEnv):
        core.envs = [watched([one], play_on) for one in core.envs]
    elif type(core) is AsyncVectorEnv and _may_change_rewards(core.env_fns[0]):
        # Its copies are in other processes, where only the functions that build them can reach.
        settings = {name: getattr(core, name) for name in inspect.signature(AsyncVectorEnv).parameters}
        settings["env_fns"] = [functools.partial(_watched_copy, make, play_on) for make in core.env_fns]
        core.close()
        if not around:
            return AsyncVectorEnv(**settings)
        around[0].env = AsyncVectorEnv(**settings)
    return env


def _watched_copy(make: Callable[[], Any], play_on: PlayOn) -> Any:
    return watched([make()], play_on)


def _may_change_rewards(make: Callable[[], Any]) -> bool:
    env = make()
    with contextlib.suppress(Exception):
        env.close()
    kinds = [type(layer) for layer in stack(env)[1:] if type(layer) not in PLAIN]
    return any("Reward" in kind.__name__ or not kind.__module__.startswith("gymnasium.") for kind in kinds)


class Scores:
    """Each copy's return so far beneath every wrapper of a vector env, from the inside out."""

    def __init__(self, env: Any) -> None:
        layers = stack(env, VectorWrapper)
        self.names = [type(layer).__name__ for layer in layers]
        self.totals = np.zeros((len(layers) - 1, env.num_envs))
        self._stepped = False  # it stays false under a wrapper that has kept the layer's method itself
        for depth, layer in enumerate(layers[:-1]):
            insert(Proxy(layer, functools.partial(self._step, layer, depth), layer.reset), layers[depth + 1 :])

    def _step(self, layer: Any, depth: int, *args: Any, **kwargs: Any) -> Any:
        result = layer.step(*args, **kwargs)
        self._stepped |= not depth
        try:
            self.totals[depth] += as_numbers(result[1]).reshape(-1)
        except (TypeError, ValueError, LookupError):  # for the guards to word, if it gets that far
            self.totals[depth] = math.nan
        return result

    def of(self, index: int, total: float, inner: OwnScore | None) -> OwnScore | None:
        """A copy's score, given what the outermost wrapper has paid it and what its own info says."""
        totals = [*self.totals[:, index].tolist(), total]
        if not (self._stepped and math.isfinite(totals[0])):
            return inner
        own = inner or OwnScore(totals[0], ())
        return own._replace(changed_by=own.changed_by + changed_by(self.names, totals))
