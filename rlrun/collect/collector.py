"""What a collector is: the only part of the loop that differs between kinds of env."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rlrun.collect.rollout import Rollout


@dataclass(frozen=True)
class Collected:
    """One iteration's experience, and the episodes that ended in it."""

    rollouts: dict[str, Rollout]  # by policy
    steps: int
    # Of the episodes that ended; `agent_returns` holds those that each agent took part in.
    returns: Sequence[float]
    lengths: Sequence[int]
    agent_returns: dict[str, list[float]] = field(default_factory=dict)
    infos: dict[str, list[float]] = field(default_factory=dict)  # by key, of the episodes that have it
    flags: Sequence[str] = ()  # the keys that count as 0 in an episode that lacks them


class Collector(ABC):
    """Gathers the experience of each iteration. A Task builds it."""

    @abstractmethod
    def collect(self) -> Collected:
        """Play with the present policies. Called once in each iteration."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """What an exact resume needs, such as its generator's state, as arrays and plain values."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any], replay: bool) -> int:
        """Go on from a stored state. `replay` is false after a fault, when episodes must not be repeated.

        Returns the number of env copies that could not be brought back to mid-episode.
        """

    def start(self) -> None:  # noqa: B027 - optional
        """Begin a run that has no state to load."""

    def counters(self) -> dict[str, float]:
        """Running totals for the rows of metrics, which are summed over ranks."""
        return {}

    def steps_taken(self) -> int:
        """A count that also rises in mid-collection, to place a fault by."""
        return 0

    def longest_episode(self) -> int:
        """Steps of the longest episode still going, if the env has no time limit to end it."""
        return 0
