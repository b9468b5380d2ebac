"""Metrics from the `info` that an env's steps return."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rlrun.errors import did_you_mean
from rlrun.guards.records import Record, Warn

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


class EpisodeInfo:
    """What one episode's infos have said so far."""

    __slots__ = ("agents", "last", "tallies")

    def __init__(self) -> None:
        self.last: Any = None  # the latest info that belongs to no agent
        self.agents: dict[str, Any] = {}  # each agent's latest
        self.tallies: dict[tuple[str, str], tuple[float, int]] = {}  # (agent, key): the value so far, and its steps


class InfoReader:
    """Turns episodes' infos into numbers. `reductions` names the keys that are taken over the whole episode."""

    def __init__(self, reductions: Mapping[str, str] | None = None, warn: Warn | None = None) -> None:
        self.reductions, self.warn = dict(reductions or {}), warn
        self._unseen = set(self.reductions)
        self._others: set[str] = set()
        self._episodes = 0
        self._warned_of_nan = False

    def tally(self, episode: EpisodeInfo, agent: str, info: Any) -> None:
        """Take in one step's info."""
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
        by_key: dict[str, dict[str, float]] = {}
        for agent, info in ((NO_AGENT, episode.last), *episode.agents.items()):
            for key, given in (info or {}).items():
                if key not in self.reductions and (value := self._finite(key, given)) is not None:
                    by_key.setdefault(str(key), {})[agent] = value
        for (agent, key), (value, steps) in episode.tallies.items():
            by_key.setdefault(key, {})[agent] = value / steps if self.reductions[key] == "mean" else value
        numbers = {}
        for key, how in self.reductions.items():
            # An event that is reported only when it happens has happened 0 times.
            if how == "sum" and NO_AGENT not in by_key.setdefault(key, {}):
                by_key[key] = (dict.fromkeys(episode.agents, 0.0) | by_key[key]) or {NO_AGENT: 0.0}
        for key, values in by_key.items():
            numbers[key] = values.get(NO_AGENT, sum(values.values()) / len(values))
            numbers |= {f"{key}/{agent}": value for agent, value in values.items() if agent != NO_AGENT}
        self._episodes += 1
        if self._unseen and self._episodes <= PATIENCE_EPISODES:
            self._others.update(by_key.keys() - self._unseen)
            if self._episodes == PATIENCE_EPISODES:
                self.warn_of_unseen()
        return numbers

    def _finite(self, key: Any, given: Any) -> float | None:
        value = number(given)
        if value is None or math.isfinite(value):
            return value
        if self.warn and not self._warned_of_nan:
            self._warned_of_nan = True
            message = f"the env gave {value} as info[{key!r}]. Metrics leave out values that are not finite."
            hint = "If that stands for 'does not apply', leave the key out of the info. Otherwise fix it in the env."
            self.warn(Record("info_not_finite", message, hint, "env", field=f"info[{key!r}]"))
        return None

    def warn_of_unseen(self) -> None:
        if self._unseen and self.warn:
            keys, others = sorted(self._unseen), sorted(self._others)
            message = f"env.log_info names {', '.join(keys)}, which no step's info has held as a number so far."
            found = f" Episodes' last infos hold {', '.join(others[:20])}." if others else ""
            hint = f"Check the spelling, and that step() puts a number there.{did_you_mean(keys[0], others)}{found}"
            self.warn(Record("info_key_missing", message, hint, "env"))


def by_key(infos: Iterable[Mapping[str, float]]) -> dict[str, list[float]]:
    """Each key's values, from the episodes that have it."""
    values: dict[str, list[float]] = {}
    for info in infos:
        for key, value in info.items():
            values.setdefault(key, []).append(value)
    return values
