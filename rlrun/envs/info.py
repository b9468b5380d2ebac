"""Metrics from the `info` that an env's steps return."""

import contextlib
import inspect
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.envs.layers import layers_of_all_copies
from rlrun.errors import did_you_mean
from rlrun.guards.diagnostics import Diagnostic, Warn

_COMBINE: dict[str, Callable[[float, float], float]] = {
    "sum": operator.add,
    "mean": operator.add,
    "min": min,
    "max": max,
}
# A key of env.log_info that so many episodes have lacked is taken to be a mistake.
PATIENCE_EPISODES = 100
NO_AGENT = ""


def number(value: Any) -> float | None:
    """A number or boolean of Python, NumPy or torch as a float, and None for anything else."""
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item") and not isinstance(value, float):
        value = value.item()
    if isinstance(value, int) and value.bit_length() > 1000:  # such as a bitboard, which no float holds
        return None
    return float(value) if isinstance(value, int | float) else None


def plain_data(value: Any) -> Any:
    """A copy of an info's numbers, texts and arrays, in their dicts and lists. Anything else is left out, or None."""
    if isinstance(value, dict):
        return {key: plain for key, item in value.items() if (plain := plain_data(item)) is not None or item is None}
    if type(value) in (list, tuple):
        return list(map(plain_data, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.copy() if value.dtype.kind in "biufU" else None
    return value if type(value) in (bool, int, float, str) else number(value)


class EpisodeInfo:
    """What one episode's infos have said so far."""

    __slots__ = ("agents", "last", "steps", "tallies")

    def __init__(self) -> None:
        self.last: Any = None  # the latest info that belongs to no agent
        self.agents: dict[str, Any] = {}  # each agent's latest
        self.tallies: dict[tuple[str, str], tuple[float, int]] = {}  # (agent, key): the value so far, and its steps
        self.steps: dict[str, int] = {}  # by agent, the infos that were tallied


class InfoReader:
    """Turns episodes' infos into numbers. `reductions` names the keys that are taken over the whole episode.

    A key whose values have all been 0 or 1 is a flag. Many envs give a flag only when it is true, so a step, an agent
    or an episode that lacks it counts as 0. Any other key is averaged over those that have it.
    """

    def __init__(self, reductions: Mapping[str, str] | None = None, warn: Warn | None = None) -> None:
        self.reductions = dict(reductions or {})
        self.warn = warn
        self._keys: dict[str, str] = {}  # the key of the info behind each metric's name
        self._measures: set[str] = set()  # the keys that are no flags
        self._unseen = set(self.reductions)
        self._episodes = 0
        self._warned_of_nan = False

    @property
    def flags(self) -> list[str]:
        """The names of the metrics so far that come from flags."""
        return [name for name, key in self._keys.items() if key not in self._measures]

    def add_flags(self, names: Iterable[str]) -> None:
        """Take these for flags before any episode has shown them."""
        self._keys |= {name: name for name in names if name not in self._keys}

    def tally(self, episode: EpisodeInfo, agent: str, info: Any) -> None:
        """Take in one step's info."""
        episode.steps[agent] = episode.steps.get(agent, 0) + 1
        for key, how in self.reductions.items():
            value = self._finite(key, info[key]) if info and key in info else None
            if value is not None:
                self._unseen.discard(key)
                before = episode.tallies.get((agent, key))
                episode.tallies[agent, key] = (_COMBINE[how](before[0], value), before[1] + 1) if before else (value, 1)

    def read(self, episode: EpisodeInfo) -> dict[str, float]:
        """An ended episode's numbers. With several agents, KEY is their mean and KEY/AGENT each one's own."""
        if not (episode.last or episode.agents or self.reductions):
            return {}
        # An event that is reported only when it happens has happened 0 times.
        by_key: dict[str, dict[str, float]] = {key: {} for key, how in self.reductions.items() if how == "sum"}
        for agent, info in ((NO_AGENT, episode.last), *episode.agents.items()):
            for key, given in (info or {}).items():
                if key not in self.reductions and (value := self._finite(key, given)) is not None:
                    by_key.setdefault(str(key), {})[agent] = value
        for agent, key in episode.tallies:
            by_key.setdefault(key, {})[agent] = self._reduced(episode, agent, key)
        numbers: dict[str, float] = {}
        for key, values in by_key.items():
            if NO_AGENT not in values and (key not in self._measures or self.reductions.get(key) == "sum"):
                values = (dict.fromkeys(episode.agents, 0.0) | values) or {NO_AGENT: 0.0}
            own = {key: values.get(NO_AGENT, sum(values.values()) / len(values))}
            own |= {f"{key}/{agent}": value for agent, value in values.items() if agent != NO_AGENT}
            self._keys |= dict.fromkeys(own, key)
            numbers |= own
        self._episodes += 1
        if self._episodes == PATIENCE_EPISODES:
            self.warn_of_unseen()
        return numbers

    def _reduced(self, episode: EpisodeInfo, agent: str, key: str) -> float:
        value, steps = episode.tallies[agent, key]
        how = self.reductions[key]
        if key not in self._measures and steps < episode.steps[agent]:
            value = _COMBINE[how](value, 0.0)
            steps = episode.steps[agent]
        return value / steps if how == "mean" else value

    def means(self, infos: Sequence[Mapping[str, float]]) -> dict[str, float]:
        """Each metric's mean over the episodes that `read` gave these numbers for."""
        values = by_key(infos)
        means = {name: math.fsum(own) / len(own) for name, own in values.items()}
        return means | {name: math.fsum(values.get(name, ())) / len(infos) for name in self.flags}

    def state_dict(self) -> dict[str, Any]:
        """Which keys have been seen, and which of them are flags."""
        return {"keys": dict(self._keys), "measures": sorted(self._measures)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Add what `state_dict` gave to what has been seen since."""
        self._keys |= state.get("keys", {})
        self._measures.update(state.get("measures", ()))

    def _finite(self, key: Any, given: Any) -> float | None:
        value = number(given)
        if value is None or value in (0, 1):
            return value
        if math.isfinite(value):
            self._measures.add(str(key))
            return value
        if self.warn and not self._warned_of_nan:
            self._warned_of_nan = True
            message = f"the env gave {value} as info[{key!r}]. Metrics leave out values that are not finite."
            hint = "If that stands for 'does not apply', leave the key out of the info. Otherwise fix it in the env."
            self.warn(Diagnostic("info_not_finite", message, hint, "env", field=f"info[{key!r}]"))
        return None

    def warn_of_unseen(self) -> None:
        """Warn if a key of `reductions` has never come."""
        if self._unseen and self.warn:
            keys = sorted(self._unseen)
            others = sorted(set(self._keys.values()) - self._unseen)
            message = f"env.log_info names {', '.join(keys)}, which no step's info has held as a number so far."
            found = f" Episodes' last infos hold {', '.join(others[:20])}." if others else ""
            hint = f"Check the spelling, and that step() puts a number there.{did_you_mean(keys[0], others)}{found}"
            self.warn(Diagnostic("info_key_missing", message, hint, "env"))


def may_give_flag(key: str, env: Any) -> bool:
    """Whether the source of an env or of a wrapper shows `key` as a flag.

    Playing cannot tell a misspelt key from one that comes only on a success, which may take all of training.
    """
    quoted = rf"""["']{re.escape(key)}["']"""
    pattern = rf"({quoted}\]?\s*[:=]\s*|\b{re.escape(key)}=)(True|1|1\.0)\s*[,)}}#\n]"
    if re.fullmatch(r"is_\w+|\w*success", key):  # the name says so, whatever it is set to
        pattern += f"|{quoted}"
    classes = {kind for layer in layers_of_all_copies(env) for kind in type(layer).__mro__}
    for module in set(map(inspect.getmodule, classes)):
        with contextlib.suppress(OSError, TypeError):  # it has no source
            if module and re.search(pattern, inspect.getsource(module)):
                return True
    return False


def by_key(infos: Iterable[Mapping[str, float]]) -> dict[str, list[float]]:
    """Each key's values, from the episodes that have it."""
    values: dict[str, list[float]] = {}
    for info in infos:
        for key, value in info.items():
            values.setdefault(key, []).append(value)
    return values
