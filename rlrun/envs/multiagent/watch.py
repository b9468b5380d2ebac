"""Seeing the rewards that each wrapper of an env with several agents gives out, to keep the env's own score."""

import math
from collections.abc import Sequence
from typing import Any

from rlrun.envs.layers import Proxy, bare, distinct, insert, layers
from rlrun.envs.wrappers.score import OWN_SCORE, OwnScore, changed_by
from rlrun.envs.wrappers.watch import UNREADABLE, as_reward

# What PettingZoo's envs come with: its checks, and the conversions between its two interfaces.
_PLAIN = {"order_enforcing", "assert_out_of_bounds", "clip_out_of_bounds", "terminate_illegal", "conversions"}


def watched(stages: Sequence[Any], adapted: Any) -> Any:
    """`adapted`, the last of `stages` as a parallel env, with infos that hold an OwnScore if it has wrappers."""
    found = distinct(map(_stack, stages))
    wrapped = [depth for depth in range(1, len(found)) if not _is_plain(found[depth])]
    if not wrapped:
        return adapted
    taps = [_Tap(found[depth]) for depth in (wrapped[0] - 1, *wrapped)]
    for tap in taps:
        proxy = Proxy(tap.layer, tap.step, tap.layer.reset)
        insert(proxy, [*found[found.index(tap.layer) + 1 :], adapted])
        adapted = proxy if adapted is tap.layer else adapted
    outer = _OuterTap(adapted, taps)
    return Proxy(bare(adapted), outer.step, outer.reset)


def _stack(env: Any) -> list[Any]:
    """The env and then its wrappers. An env that holds a simulator as `.env` is its own `unwrapped`."""
    found = list(layers(env))
    core = bare(getattr(env, "unwrapped", env))
    return found[next((depth for depth, layer in enumerate(found) if layer is core), 0) :: -1]


def _is_plain(layer: Any) -> bool:
    module = type(layer).__module__
    return module.startswith("pettingzoo.") and module.rpartition(".")[2] in _PLAIN


class _Tap:
    """Calls one layer's `step`, and adds up each agent's rewards."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.totals: dict[str, float] = {}
        self._takes_turns = hasattr(layer, "agent_iter")

    def step(self, action: Any) -> Any:
        result = self.layer.step(action)
        if action is not None:  # which only retires a finished agent
            try:
                for agent, reward in (self.layer.rewards if self._takes_turns else result[1]).items():
                    self.totals[str(agent)] = self.totals.get(str(agent), 0.0) + as_reward(reward)
            except (*UNREADABLE, AttributeError, LookupError):
                self.totals[""] = math.nan
        return result


class _OuterTap:
    def __init__(self, env: Any, taps: list[_Tap]) -> None:
        self.env = env
        self.taps = taps
        self._names = [type(tap.layer).__name__ for tap in taps]
        self._agents = set(map(str, getattr(taps[0].layer, "possible_agents", None) or ()))

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        own = self.taps[0].totals
        # Where a wrapper renames or groups the agents, the env has no return for them.
        known = own and self.taps[-1].totals.keys() <= self._agents | own.keys() and math.isfinite(sum(own.values()))
        if not (known and isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], dict | None)):
            return result
        score = OwnScore(dict(own), changed_by(self._names, [tap.totals for tap in self.taps]))
        return *result[:4], {**(result[4] or {}), OWN_SCORE: score}

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        result = self.env.reset(*args, **kwargs)
        for tap in self.taps:
            tap.totals = {}
        return result
