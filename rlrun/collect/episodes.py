"""Playing episodes without learning from them: for evaluation, videos and diagnosis."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlrun.collect.actor import Actor, checked_act, follow_episodes
from rlrun.collect.memory import memories_of
from rlrun.collect.repeats import Repeats
from rlrun.collect.step_collector import StepCollector
from rlrun.envs.group import EnvGroup, Episode
from rlrun.envs.spaces.spec import SOLE_POLICY
from rlrun.envs.step_buffer import StepBuffer

Act = Callable[[str, StepBuffer], np.ndarray]  # a policy's actions [rows, width], from its name and buffer


def play(
    envs: EnvGroup, act: Act, active: Sequence[int], before_step: Callable[[], None] | None = None
) -> Iterator[list[Episode]]:
    """Start every copy on its first seed, step without end, and yield the episodes that each step has ended.

    Only the `active` copies step. Between steps the caller may change that list and read the buffers.
    """
    _restart(envs)
    while True:
        for buffer in envs.buffers.values():
            buffer.endings.clear()
        if before_step:
            before_step()
        envs.step({name: act(name, buffer) for name, buffer in envs.buffers.items()}, active)
        ended = envs.finished
        envs.finished = []
        yield ended


@dataclass
class EpisodeLimit:
    """When to cut an episode. It learns from the episodes that are played under it.

    With `patience`, one episode that outlasts `steps` plays on alone, to find out whether it ends. If it does, the
    others get twice its length. If not, the patience is used up, so an endless env costs one long episode.
    """

    steps: int  # a cut episode counts this many, however long it was waited for
    patience: int = 0
    longest: int = 0  # of the episodes that have ended

    @property
    def allowed(self) -> int:
        """The steps that every episode gets."""
        return max(self.steps, 2 * self.longest)


def play_episodes(
    envs: EnvGroup,
    actors: Mapping[str, Actor],
    count: int,
    limit: EpisodeLimit,
    rng: np.random.Generator | None = None,
    before_step: Callable[[], None] | None = None,
    on_start: Callable[[int, int], None] | None = None,
) -> list[Episode]:
    """Exactly `count` episodes, of which some may be `cut`. Without `rng`, actions are the most likely ones.

    `on_start` is given an episode's place in the result and its copy, while the buffers hold its first observation.
    """
    quotas = _Quotas(envs, count, limit)
    policies = _PolicyActions(envs, actors, rng)
    active = list(quotas.unfinished)

    def prepare() -> None:
        if before_step:
            before_step()
        if on_start:
            for index in active:
                if not envs.copies[index].length and index in quotas.unfinished:
                    on_start(quotas.place(index), index)

    with contextlib.closing(Repeats(envs, actors.values(), wanted=rng is None and count > 1)) as repeats:
        for ended in play(envs, policies.act, active, prepare):
            policies.after_step()
            ended += quotas.cut_overdue(ended, active)
            ended += repeats.skipped(ended, quotas.unfinished)
            if ended:
                policies.after_restart()
                quotas.add(ended)
            if not quotas.unfinished:
                break
            active[:] = [0] if repeats.alone else quotas.to_step()
            policies.only = active[0] if active != quotas.unfinished else None
    return quotas.episodes()


def collect_episodes(collector: StepCollector, count: int) -> list[Episode]:
    """The episodes that `play_episodes` would give, from whole rollouts. The env has one agent and a time limit."""
    quotas = _Quotas(collector.envs, count, EpisodeLimit(0))
    _restart(collector.envs)
    while quotas.unfinished:
        collected = collector.collect()
        copies = collected.rollouts[SOLE_POLICY].ends.nonzero()[1].tolist()
        ended = zip(copies, collected.returns, collected.lengths, strict=True)
        quotas.add([Episode(copy, total, length, {}) for copy, total, length in ended])
    return quotas.episodes()


def _restart(envs: EnvGroup) -> None:
    for copy in envs.copies:
        copy.episodes = 0
    envs.start()


class _Quotas:
    """Each copy's share of the episodes is fixed at the start: taking the first to finish would favour short ones."""

    def __init__(self, envs: EnvGroup, count: int, limit: EpisodeLimit) -> None:
        self.envs = envs
        self.count = count
        self.limit = limit
        self.unfinished = list(range(min(count, len(envs.copies))))
        self._played: list[list[Episode]] = [[] for _ in envs.copies]
        self._faults = [0] * len(envs.copies)
        self._if_cut: dict[int, Episode] = {}
        self._overdue: list[int] = []
        envs.on_drop = self._dropped

    def place(self, index: int) -> int:
        return len(self._played[index]) * len(self._played) + index

    def _dropped(self, episode: Episode) -> None:
        """A flaky env may never get to an episode's end, so the last of several attempts counts as far as it got."""
        self._faults[episode.copy] += 1
        if self._faults[episode.copy] > self.envs.faults.max_resets:
            self.envs.finished.append(episode._replace(cut=True))

    def cut_overdue(self, ended: Sequence[Episode], stepped: Sequence[int]) -> list[Episode]:
        """After a step that `ended` these episodes, end those that have had their time."""
        envs = self.envs
        limit = self.limit
        for episode in ended:
            if not episode.cut:
                limit.longest = max(limit.longest, min(episode.length, limit.patience))
        lengths = {index: envs.copies[index].length for index in self.unfinished}
        longest = max(lengths.values())
        if longest < limit.steps:
            self._overdue = []
            return []
        for index in stepped:
            if lengths[index] == limit.steps:
                self._if_cut[index] = envs.episode_so_far(index)._replace(cut=True)
        self._overdue = [index for index, length in lengths.items() if length >= limit.allowed]
        if not self._overdue or longest < limit.patience:
            return []
        limit.patience = 0
        cut = [self._if_cut[index] for index in self._overdue]
        while self._overdue:
            envs.end_episode(self._overdue.pop(0))
        envs.finished.clear()
        return cut

    def add(self, ended: Sequence[Episode]) -> None:
        for episode in ended:
            self._played[episode.copy].append(episode)
            self._faults[episode.copy] = 0
        self.unfinished = [index for index in self.unfinished if self.place(index) < self.count]

    def to_step(self) -> list[int]:
        return self._overdue[:1] if self._overdue and self.envs.can_pause else self.unfinished

    def episodes(self) -> list[Episode]:
        copies = len(self._played)
        return [self._played[place % copies][place // copies] for place in range(self.count)]


class _PolicyActions:
    """The actors' checked actions, with the state of those that are recurrent."""

    def __init__(self, envs: EnvGroup, actors: Mapping[str, Actor], rng: np.random.Generator | None) -> None:
        self.envs = envs
        self.actors = actors
        self.rng = rng
        self.memories = memories_of(actors, envs)
        self.only: int | None = None  # the one copy that steps, while the others pause
        for actor in actors.values():
            actor.refresh()
            follow_episodes(actor, envs)

    def act(self, name: str, buffer: StepBuffer) -> np.ndarray:
        noise = buffer.spec.actions.noise(self.rng, buffer.rows) if self.rng else None
        # In a game of turns most policies wait. An actor that draws numbers is still asked, to keep its stream.
        if buffer.spec.agents and not buffer.live.any() and not getattr(self.actors[name], "draws", False):
            return np.zeros((buffer.rows, buffer.spec.actions.width), buffer.spec.actions.dtype)
        obs, mask = buffer.snapshot()
        memory = self.memories.get(name)
        if memory is None:
            return checked_act(self.actors[name], self.envs, obs, mask, noise, buffer.live)[0]
        acted = checked_act(self.actors[name], self.envs, memory.beside(obs), mask, noise, buffer.live)
        live = buffer.live
        if self.only is not None:
            live = live & (np.arange(buffer.rows) // buffer.spec.slots == self.only)
        memory.advance(acted, live)
        return acted[0]

    def after_step(self) -> None:
        for memory in self.memories.values():
            memory.end_episodes()

    def after_restart(self) -> None:
        for memory in self.memories.values():
            memory.follow(self.envs)
