"""Seeing what goes into and comes out of each wrapper, to keep the env's own score and its action mask."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from gymnasium import wrappers

from rlrun.envs.layers import PLAIN, Proxy, distinct, insert, layers, stack
from rlrun.envs.spaces.masks import KeptMask, fits
from rlrun.envs.wrappers.score import OWN_SCORE, OwnScore, changed_by

# Whether an episode goes on when a wrapper terminates it and the env does not. With `lives` it does where that
# wrapper's reset leaves the env as it is, as after a lost life. A wrapper that resets the env defines the task's end.
PlayOn = Literal["never", "lives", "always"]
UNREADABLE = (TypeError, ValueError, RuntimeError, OverflowError)  # a result that is left for the guards to word


def may_set_mask(layer: Any) -> bool:
    """Gymnasium's own wrappers stack, delay or scale a mask with the rest. Any other may mean to change it."""
    gymnasiums = type(layer).__module__.startswith("gymnasium.wrappers")
    return not gymnasiums or type(layer) is wrappers.TransformObservation


def as_reward(reward: Any) -> float:
    """A number, or an array of one, as a float. Raises one of UNREADABLE for anything else."""
    return float(reward if isinstance(reward, float | int) else np.asarray(reward).item())


def watched(stages: Sequence[Any], play_on: PlayOn = "never") -> Any:
    """The last of `stages`, with infos that hold an OwnScore and any mask that the observation has lost.

    `stages` are the env as it was built, and after each of env.wrappers, which need not be Gymnasium's kind.
    """
    found = distinct(map(stack, stages))
    if all(type(layer) in PLAIN for layer in found[1:]):
        return stages[-1]
    taps: list[Tap] = []
    for depth, layer in enumerate(found[:-1]):
        if type(layer) not in PLAIN:
            taps.append(Tap(layer, taps[-1] if taps else None))
            insert(Proxy(layer, taps[-1].step, taps[-1].reset), found[depth + 1 :])
    outer = OuterTap(found[-1], taps, play_on)
    return Proxy(found[-1], outer.step, outer.reset)


class Tap:
    """Calls one layer's `step` and `reset`, and notes what they return."""

    def __init__(self, layer: Any, inner: "Tap | None") -> None:
        self.layer = layer
        self.inner = inner
        self.total = 0.0  # NaN once a reward was not a number, as where a wrapper weighs several objectives
        self.stepped = False  # it stays false under a wrapper that has kept the layer's method itself
        self.resets = 0
        self.terminated: Any = False
        self.truncated: Any = False
        self.mask: Any = None  # from an observation, at this layer or further in
        self._delayed_rewards = any(getattr(one, "delayed_rewards", False) for one in layers(layer))
        self._same_actions = inner is not None and _action_space(layer) == _action_space(inner.layer)
        self._may_set_mask = may_set_mask(layer)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        """The layer's step."""
        result = self.layer.step(*args, **kwargs)
        self.stepped = True
        try:
            obs, reward, self.terminated, self.truncated, info = result
            self._see(obs, info)
            self.total += as_reward(reward)
            if self._delayed_rewards and isinstance(info, dict) and (self.terminated or self.truncated):
                self.total += sum(map(as_reward, info.get("episode_rewards", ())))
        except UNREADABLE:
            self.total = math.nan
        return result

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """The layer's reset."""
        result = self.layer.reset(*args, **kwargs)
        self.resets += 1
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
    """The outermost wrapper's, which adds to each info what the taps further in have seen."""

    def __init__(self, layer: Any, taps: list[Tap], play_on: PlayOn) -> None:
        super().__init__(layer, taps[-1])
        self.taps = [*taps, self]
        self.play_on = play_on
        self._names = [type(tap.layer).__name__ for tap in self.taps]
        self._has_lives = False

    def step(self, *args: Any, **kwargs: Any) -> Any:
        """The layer's step, with the info completed."""
        result = super().step(*args, **kwargs)
        if not isinstance(result, tuple | list) or len(result) != 5 or not isinstance(result[4], dict | None):
            return result
        obs, reward, terminated, truncated, info = result
        info = self._with_mask(obs, info)
        core = self.taps[0]
        if core.stepped and math.isfinite(core.total) and math.isfinite(self.total):
            ended_by = self._ended_by() if _is_set(terminated) else None
            score = OwnScore(core.total, changed_by(self._names, [tap.total for tap in self.taps]), ended_by)
            if ended_by and self.play_on == "always":
                terminated = False
            elif ended_by and self.play_on == "lives" and (life := self._next_life()):
                obs, info = life
                terminated = False
            info[OWN_SCORE] = score._replace(ended_by=None) if ended_by and terminated is False else score
        return obs, reward, terminated, truncated, info

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """The layer's reset, with the info completed."""
        result = self._reset_layer(*args, **kwargs)
        for tap in self.taps:  # afterwards, since a wrapper may take steps as it resets
            tap.total = 0.0
            tap.stepped = False
        return result

    def _reset_layer(self, *args: Any, **kwargs: Any) -> Any:
        result = super().reset(*args, **kwargs)
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | None):
            return result[0], self._with_mask(*result)
        return result

    def _next_life(self) -> Any:
        """What the wrappers' reset returns, or None if it has reset the env too."""
        resets = self.taps[0].resets
        result = self._reset_layer(seed=None)
        if self.taps[0].resets == resets:
            self._has_lives = True
            return result
        if not self._has_lives:
            self.play_on = "never"
        return None

    def _with_mask(self, obs: Any, info: dict[Any, Any] | None) -> dict[Any, Any]:
        info = dict(info or {})
        if self.mask is not None and not (isinstance(obs, Mapping) and obs.get("action_mask") is self.mask):
            info["action_mask"] = KeptMask(self.mask)
        return info

    def _ended_by(self) -> str | None:
        first = next(depth for depth, tap in enumerate(self.taps) if _is_set(tap.terminated))
        return self._names[first] if first and not any(_is_set(tap.truncated) for tap in self.taps[:first]) else None


def _action_space(layer: Any) -> Any:
    return getattr(layer, "action_space", None)


def _is_set(flag: Any) -> bool:
    return flag is True or (flag is not False and bool(np.any(flag)))
