"""Playing the trained policy and random stand-ins on the same episodes, and telling whether one does better."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlrun.diagnosis.deadline import Deadline, OutOfTime
from rlrun.envs.group import Episode
from rlrun.guards.diagnostics import Fault
from rlrun.runs.eval_metric import return_figures

# Standard errors that make a gain real: once all episodes are in, and at any look before that.
REAL = 2.3
CLEAR = 4.0
# A gain below this share of the episodes' spread is none to speak of.
SLIGHT = 0.35
FEW_EPISODES = 20
LEAST_EPISODES = 5


@dataclass(frozen=True)
class Side:
    """Who plays: the policy, sampling or as the evaluation does, but for one `agent` or `everyone` at random.

    Or else it is a `constant` action.
    """

    sampled: bool = False
    agent: str | None = None
    everyone: bool = False
    constant: tuple[float, ...] = ()


EVALUATED = Side()
SAMPLED = Side(sampled=True)
RANDOM = Side(everyone=True)


@dataclass(frozen=True)
class Round:
    """Rounds of one `number` start from the same seeds, whoever plays them."""

    number: int
    before_step: Callable[[], None]
    # A round that chooses a constant action says how many episodes it takes, and where to cut one that has no limit.
    episodes: int = 0
    max_steps: int = 0


Play = Callable[[Side, Round], Sequence[Episode]]


class Gain(NamedTuple):
    """By how much one side's returns exceed another's on the same episodes."""

    ours: float
    theirs: float
    error: float
    spread: float
    episodes: int

    @classmethod
    def between(cls, ours: Sequence[float], theirs: Sequence[float]) -> "Gain":
        """Of paired returns, as far as both sides have played."""
        count = min(len(ours), len(theirs))
        pairs = np.array([ours[:count], theirs[:count]], np.float64)
        if count < 2:
            return cls(0.0, 0.0, math.inf, 0.0, count)
        error = (pairs[0] - pairs[1]).std(ddof=1) / math.sqrt(count)
        return cls(float(pairs[0].mean()), float(pairs[1].mean()), float(error), math.sqrt(pairs.var(1).mean()), count)

    @property
    def size(self) -> float:
        """The difference of the means."""
        return self.ours - self.theirs

    def exceeds(self, errors: float) -> bool:
        """Whether it is above so many standard errors."""
        return self.size > errors * self.error + 1e-9 * abs(self.theirs)

    @property
    def is_real(self) -> bool:
        """Whether enough episodes show it."""
        return self.episodes >= LEAST_EPISODES and self.exceeds(REAL)

    @property
    def reversed(self) -> "Gain":
        """What the other side gains."""
        return self._replace(ours=self.theirs, theirs=self.ours)

    @property
    def absent(self) -> bool:
        """Whether there is no gain, and not merely none proven."""
        slight = SLIGHT * self.spread * (self.episodes >= FEW_EPISODES) + 1e-9 * abs(self.theirs)
        return self.episodes >= LEAST_EPISODES and self.size <= slight and not self.exceeds(REAL)


class Matches:
    """The episodes that each side has played so far."""

    def __init__(self, play: Play, seconds: float) -> None:
        self.play = play
        self.seconds = seconds
        self.deadline = Deadline(seconds)
        self.stopped: str | None = None  # why a side has not played all that was asked
        self.played: dict[Side, list[Episode]] = {}
        self._rounds: dict[Side, int] = {}

    def restart_clock(self, share: float) -> None:
        """Allow a share of the seconds anew."""
        self.deadline = Deadline(share * self.seconds)

    @contextlib.contextmanager
    def until_stopped(self) -> Iterator[None]:
        """A block that the deadline or a fault may end. What was played until then stands."""
        try:
            yield
        except OutOfTime:
            self.stopped = "the time for its episodes ran out"
        except Fault as fault:
            self.stopped = f"in its episodes {fault.record.message.rstrip('.')}"

    def run(self, sides: Sequence[Side], episodes: int, steps: int, decided: Callable[[], bool] = bool) -> None:
        """Round by round, until all have `episodes`, one has taken `steps`, it is `decided` or time is up.

        A round that time cuts short is dropped whole, since its finished episodes are the short ones.
        """
        with self.until_stopped():
            while True:
                side = min(sides, key=lambda one: self._rounds.get(one, 0))
                played = self.played.setdefault(side, [])
                level = len({self._rounds.get(one, 0) for one in sides}) == 1
                taken = max(sum(episode.length for episode in self.played.get(one, ())) for one in sides)
                if len(played) >= episodes or (level and played and (taken >= steps or decided())):
                    return
                self.deadline.check()
                number = self._rounds.get(side, 0)
                if not (more := self.play(side, Round(number, self.deadline.check))):
                    return
                played += more
                self._rounds[side] = number + 1

    def returns(self, side: Side, agent: str | None = None) -> list[float]:
        """A side's returns, or one agent's."""
        episodes = self.played.get(side, ())
        return [episode.by_agent.get(agent, 0.0) if agent else episode.total for episode in episodes]

    def gain(self, side: Side, over: Side, agent: str | None = None) -> Gain:
        """What `side` gains `over` another."""
        return Gain.between(self.returns(side, agent), self.returns(over, agent))

    def figures(self, side: Side) -> Mapping[str, float] | None:
        """A side's result, as run.json holds an evaluation."""
        episodes = self.played.get(side)
        if not episodes:
            return None
        figures = return_figures(self.returns(side))
        figures["mean_episode_length"] = float(np.mean([episode.length for episode in episodes]))
        if cut := sum(episode.cut for episode in episodes):
            figures["cut_episodes"] = cut
        if repeated := sum(episode.repeated for episode in episodes):
            figures["repeated_episodes"] = repeated
        return figures
