"""Seeing what goes into and comes out of each wrapper, to keep the env's own score and its action mask."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from rlrun.envs.masks import KeptMask, fits

OWN_SCORE = "rlrun_own_score"  # the key of a watched env's info
# What gym.make adds. An env with only these is not watched, and pays nothing.
PLAIN = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_NUMBERS = (float, int)


class OwnScore(NamedTuple):
    """The episode so far, as the innermost env has it."""

    total: float
    changed_by: tuple[str, ...]  # the wrappers that have given out another return than they got
    ended_by: str | None  # the wrapper that has ended the episode while the env went on


def stack(env: Any) -> list[Any]:
    """The env and then its wrappers, from the inside out. An env that holds a simulator as `.env` is no wrapper."""
    layers = [env]
    while isinstance(layers[0], gym.Wrapper):
        layers.insert(0, layers[0].env)
    return layers


def may_set_mask(layer: Any) -> bool:
    """Gymnasium's own wrappers stack, delay or scale a mask with the rest. Any other may mean to change it."""
    gymnasiums = type(layer).__module__.startswith("gymnasium.wrappers")
    return not gymnasiums or type(layer) is wrappers.TransformObservation


def watch(stages: Sequence[Any], whole_episodes: bool) -> None:
    """`stages` are the env as it was built, and after each of env.wrappers, which need not be Gymnasium's kind.

    The layers' own `step` and `reset` are replaced, since a further wrapper between two of them would hide the
    inner one's attributes from the outer. With `whole_episodes`, only the env itself can terminate an episode.
    """
    layers = list({id(layer): layer for stage in stages for layer in stack(stage)}.values())
    watched = [layers[0], *(layer for layer in layers[1:-1] if type(layer) not in PLAIN), layers[-1]]
    if all(type(layer) in PLAIN for layer in layers[1:]):
        return
    if not all(hasattr(layer, "__dict__") and not isinstance(layer.step, Tap) for layer in watched):
        return
    taps: list[Tap] = []
    for layer in watched[:-1]:
        taps.append(Tap(layer, taps[-1] if taps else None))
    for tap in [*taps, OuterTap(watched[-1], taps, whole_episodes)]:
        tap.layer.step = tap
        tap.layer.reset = tap.reset


class Tap:
    """Stands for one layer's `step`, and notes what it returns."""

    def __init__(self, layer: Any, inner: "Tap | None") -> None:
        self.layer = layer
        self.inner = inner
        self.name = type(layer).__name__
        self._step: Callable[..., Any] = layer.step
        self._reset: Callable[..., Any] = layer.reset
        self.total = 0.0  # NaN once a reward was not a number, as where a wrapper weighs several objectives
        self.terminated: Any = False
        self.truncated: Any = False
        self.mask: Any = None  # from an observation, at this layer or further in
        self._same_actions = inner is not None and _action_space(layer) == _action_space(inner.layer)
        self._may_set_mask = may_set_mask(layer)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        before = self.total  # an env may call its own step, for an opponent's move
        result = self._step(*args, **kwargs)
        try:
            obs, reward, self.terminated, self.truncated, info = result
            self._see(obs, info)
            self.total = before + float(reward if isinstance(reward, _NUMBERS) else np.asarray(reward).item())
        except (TypeError, ValueError, RuntimeError, OverflowError):  # for the guards to word, if it gets that far
            self.total = math.nan
        return result

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        result = self._reset(*args, **kwargs)
        if isinstance(result, tuple) and len(result) == 2:
            self._see(*result)
        return result

    def _see(self, obs: Any, info: Any) -> None:
        own = obs.get("action_mask") if type(obs) is not np.ndarray and isinstance(obs, Mapping) else None
        inner = self.inner.mask if self.inner and self._same_actions else None
        if inner is None or (self._may_set_mask and own is not None and fits(own, inner)):
            self.mask = own
        elif own is None and self._may_set_mask and isinstance(info, dict) and "action_mask" in info:
            self.mask = info["action_mask"]
        else:
            self.mask = inner


class OuterTap(Tap):
    """Adds the env's own score, and a mask that the observation has lost, to each info."""

    def __init__(self, layer: Any, taps: list[Tap], whole_episodes: bool) -> None:
        super().__init__(layer, taps[-1])
        self.taps = [*taps, self]
        self.whole_episodes = whole_episodes

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(*args, **kwargs)
        if not isinstance(result, tuple | list) or len(result) != 5 or not isinstance(result[4], dict | None):
            return result
        obs, reward, terminated, truncated, info = result
        info = self._with_mask(obs, info)
        if math.isfinite(self.taps[0].total) and math.isfinite(self.total):
            ended_by = self._ended_by() if _is_set(terminated) else None
            if ended_by and self.whole_episodes:
                terminated = False
            info[OWN_SCORE] = OwnScore(self.taps[0].total, self._changed_by(), ended_by)
        return obs, reward, terminated, truncated, info

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        result = super().reset(*args, **kwargs)
        for tap in self.taps:  # afterwards, since a wrapper may take steps as it resets
            tap.total = 0.0
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | None):
            return result[0], self._with_mask(*result)
        return result

    def _with_mask(self, obs: Any, info: dict[Any, Any] | None) -> dict[Any, Any]:
        info = dict(info or {})
        if self.mask is not None and not (isinstance(obs, Mapping) and obs.get("action_mask") is self.mask):
            info["action_mask"] = KeptMask(self.mask)
        return info

    def _changed_by(self) -> tuple[str, ...]:
        if agree(self.taps[0].total, self.total):
            return ()
        return tuple(tap.name for tap in self.taps if tap.inner and not agree(tap.inner.total, tap.total))

    def _ended_by(self) -> str | None:
        first = next(tap for tap in self.taps if _is_set(tap.terminated))
        inner = self.taps[: self.taps.index(first)]
        return first.name if inner and not any(_is_set(tap.truncated) for tap in inner) else None


def _action_space(layer: Any) -> Any:
    return getattr(layer, "action_space", None)


def _is_set(flag: Any) -> bool:
    return flag is True or (flag is not False and bool(np.any(flag)))


def agree(inner: float, outer: float) -> bool:
    """Summing over skipped frames, or a cast to float32, only rounds."""
    return math.isclose(inner, outer, rel_tol=1e-4, abs_tol=1e-6)
