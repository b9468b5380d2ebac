"""Where each copy of an env stands in its episode, and the episodes that have ended."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlrun.envs.history import History
from rlrun.envs.info import EpisodeInfo, InfoReader
from rlrun.envs.wrappers.score import OWN_SCORE, Scoring

# Bounds the memory and the resume time of an episode that never ends.
MAX_REPLAY_STEPS = 100_000

Seeds = Callable[[int, int], int]  # of a copy's episode, from their two numbers


class Episode(NamedTuple):
    """An episode as it is reported."""

    copy: int
    total: float
    length: int
    by_agent: Mapping[str, float]
    info: Mapping[str, float] = {}  # the numbers of its last info, and those of env.log_info
    cut: bool = False  # an evaluation stopped it before its end
    repeated: bool = False  # it began as a deterministic one did, and was given that one's result


@dataclass(slots=True)
class SubEnv:
    """One copy. Those of a vector env all have the same `env` and `history`."""

    env: Any
    history: History = field(default_factory=History)
    steps: int = 0  # step calls received
    episodes: int = 0  # episodes begun
    strikes: int = 0  # faults in a row
    # The rest describes the current episode.
    seed: int = 0
    actions: list[Any] = field(default_factory=list)
    length: int = 0
    total: float = 0.0
    returns: dict[str, float] = field(default_factory=dict)  # by agent, where there are several
    info: EpisodeInfo = field(default_factory=EpisodeInfo)

    def begin(self, seed: int) -> None:
        """Forget the last episode."""
        self.seed = seed
        self.actions = []
        self.length = 0
        self.total = 0.0
        self.returns = {}
        self.info = EpisodeInfo()


class EpisodeLog:
    """The copies of one group, the seeds of their episodes, and how those are reported once they end."""

    def __init__(self, seeds: Seeds) -> None:
        self.seeds = seeds
        self.copies: list[SubEnv] = []
        self.finished: list[Episode] = []  # for the caller to drain
        self.on_drop: Callable[[Episode], None] | None = None  # told of each episode that a fault ends
        self.infos = InfoReader()
        self.scoring = Scoring()
        # Whose return is an episode's, perhaps by its seed. None is the mean over the agents.
        self.scored_agent: str | Callable[[int], str] | None = None

    def next_seed(self, index: int) -> int:
        """Count a new episode of a copy, and return its seed."""
        copy = self.copies[index]
        copy.episodes += 1
        return self.seeds(index, copy.episodes - 1)

    def as_played(self, index: int) -> Episode:
        """A copy's episode so far, with the rewards that the policy got and no info."""
        copy = self.copies[index]
        return self._episode(index, copy.returns or copy.total)

    def as_reported(self, index: int) -> Episode:
        """A copy's episode so far, with its score and the numbers of its info."""
        copy = self.copies[index]
        episode = self.as_played(index)
        if info := self.infos.read(copy.info):
            episode = episode._replace(info=info)
        score = copy.info.last and copy.info.last.get(OWN_SCORE)
        if not score:
            return episode
        self.scoring.note_wrappers(score)
        if not self.scoring.differs:
            return episode
        own = self._episode(index, {agent: score.total.get(agent, 0.0) for agent in copy.returns} or score.total)
        reported, other = (episode, own) if self.scoring.wrapped else (own, episode)
        return reported._replace(info={**episode.info, self.scoring.other_key: other.total})

    def mean_info(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """The means of the episodes' numbers. Before a wrapper's first change, an episode's two returns were equal."""
        if not self.scoring.differs:
            return self.infos.means([episode.info for episode in episodes])
        return self.infos.means([{self.scoring.other_key: episode.total, **episode.info} for episode in episodes])

    def _episode(self, index: int, earned: float | dict[str, float]) -> Episode:
        copy = self.copies[index]
        if not isinstance(earned, dict):
            return Episode(index, float(earned), copy.length, {})
        scored = self.scored_agent(copy.seed) if callable(self.scored_agent) else self.scored_agent
        total = earned.get(scored, 0.0) if scored else sum(earned.values()) / len(earned)
        return Episode(index, total, copy.length, dict(earned))

    def finish(self, index: int) -> None:
        """Report a copy's episode as ended."""
        self.finished.append(self.as_reported(index))
        self.copies[index].strikes = 0

    def drop(self, index: int) -> None:
        """Tell whoever asked that a fault has ended a copy's episode."""
        if self.on_drop:
            self.on_drop(self.as_reported(index))
