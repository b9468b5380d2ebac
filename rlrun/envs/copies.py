"""One copy of an env, the episodes that it finishes, and what is done about its faults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlrun.envs.history import History
from rlrun.envs.info import EpisodeInfo
from rlrun.guards.records import Warn

# Bounds the memory and the resume time of an episode that never ends.
MAX_REPLAY_STEPS = 100_000

Make = Callable[[], Any]  # builds one env
Seeds = Callable[[int, int], int]  # of a copy's episode, from their two numbers


@dataclass(frozen=True)
class FaultPolicy:
    check: bool = True
    max_resets: int = 0  # faults in a row that a copy survives by restarting
    warn: Warn | None = None


class Episode(NamedTuple):
    copy: int
    total: float
    length: int
    by_agent: Mapping[str, float]
    info: Mapping[str, float] = {}  # the numbers of its last info, and those of env.log_info
    cut: bool = False  # an evaluation stopped it before its end


@dataclass(slots=True)
class Copy:
    env: Any
    steps: int = 0  # step calls received
    episodes: int = 0  # episodes begun
    seed: int = 0  # this and the next three describe the current episode
    actions: list[Any] = field(default_factory=list)
    length: int = 0
    total: float = 0.0
    strikes: int = 0
    info: EpisodeInfo = field(default_factory=EpisodeInfo)  # of the current episode
    history: History = field(default_factory=History)
