"""Collecting from envs that are stepped one decision at a time, with one agent or several."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rlrun.collect.actor import Acted, Actor, checked_act
from rlrun.collect.collector import Collected, Collector
from rlrun.collect.memory import memories_of
from rlrun.collect.rollout import Rollout
from rlrun.collect.rollout_builder import RolloutBuilder, stacked_masks, stacked_obs
from rlrun.collect.turns import Turns
from rlrun.envs.group import EnvGroup
from rlrun.envs.info import by_key
from rlrun.envs.spaces.actions import ActionLayout
from rlrun.envs.spaces.observations import Arrays
from rlrun.guards.diagnostics import Diagnostic
from rlrun.models.sequences import single_steps


@dataclass(frozen=True)
class Horizon:
    """How long a rollout is, and how its action noise is spread over that time."""

    steps: int  # per copy; with whole episodes, a copy then plays its episode out
    whole_episodes: bool
    max_episode_steps: int
    noise_beta: Callable[[], float] | None = None  # gives the next rollout's; see `colored`


def colored(white: np.ndarray, beta: float) -> np.ndarray:
    """Standard normal noise [time, n], with a power of 1 / frequency^beta (Hollenstein et al., 2024).

    Each number stays standard normal, so log-probabilities hold. Lasting pushes explore further than a jitter.
    """
    steps = len(white)
    gains = np.maximum(np.abs(np.fft.fftfreq(steps)), 1 / steps) ** (-beta / 2)
    gains /= np.sqrt(np.square(gains).mean())
    spectrum = np.fft.rfft(white, axis=0) * gains[: steps // 2 + 1, None]
    return np.fft.irfft(spectrum, steps, axis=0).astype(np.float32, order="C")


class Opponents(Protocol):
    """Plays some of the agents in the policies' place."""

    def refresh(self) -> None:
        """Called before each rollout."""

    def play(
        self, name: str, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray, acted: Acted, live: np.ndarray
    ) -> None:
        """Put its own actions into `acted`, and take their rows out of `live`, so that they are not learned from."""


class StepCollector(Collector):
    """Steps env copies with each policy's actor."""

    opponents: Opponents | None = None

    def __init__(self, envs: EnvGroup, actors: Mapping[str, Actor], horizon: Horizon, rng: np.random.Generator) -> None:
        self.envs = envs
        self.actors = actors
        self.horizon = horizon
        self.rng = rng
        self.turns = {name: Turns(buffer.rows) for name, buffer in envs.buffers.items() if buffer.spec.agents}
        self.memories = memories_of(actors, envs)
        self._episodes: list[int] = []  # each copy's when the last rollout ended

    def start(self) -> None:
        """Begin every copy's first episode."""
        self.envs.start()
        self.envs.warn_of_unsaved_state()

    def collect(self) -> Collected:
        """Act and step for one horizon, and bootstrap the values of unfinished episodes."""
        envs = self.envs
        horizon = self.horizon
        memories = self.memories
        for own in memories.values():
            own.follow(envs)
        builders = {name: RolloutBuilder(own, horizon.steps, memories.get(name)) for name, own in envs.buffers.items()}
        teams = [(name, buffer, self.actors[name], builders[name]) for name, buffer in envs.buffers.items()]
        for actor in self.actors.values():
            actor.refresh()
        if self.opponents:
            self.opponents.refresh()
        self._forget_broken_turns()
        idle_before = envs.idle_steps
        active = list(range(len(envs.copies)))
        lengths = [horizon.steps] * len(envs.copies)
        time = 0
        # Drawn for many steps at once, since a call costs more than its numbers.
        noise: dict[str, np.ndarray] = {}
        while active:
            actions = {}
            for name, buffer, actor, builder in teams:
                if time % horizon.steps == 0:
                    drawn = self.noise(buffer.spec.actions, horizon.steps * buffer.rows)
                    noise[name] = drawn.reshape(horizon.steps, buffer.rows, -1)
                obs, mask = buffer.snapshot()
                if memory := builder.memory:
                    obs = memory.beside(obs)
                acted = checked_act(actor, envs, obs, mask, noise[name][time % horizon.steps], buffer.live)
                live = buffer.live.copy()
                if self.opponents:
                    self.opponents.play(name, obs, mask, noise[name][time % horizon.steps], acted, live)
                if memory:
                    obs = memory.recorded(obs)
                    memory.advance(acted, buffer.live)
                    acted = acted[:3]
                builder.add(obs, mask, live, *acted)
                actions[name] = acted[0]
            envs.step(actions, active)
            for _, buffer, _, builder in teams:
                builder.rewards.append(buffer.reward.copy())
                if buffer.infos is not None:
                    builder.infos += buffer.infos
                if buffer.endings:
                    if builder.memory:
                        builder.memory.end_episodes()
                    builder.endings += [(time, ending) for ending in buffer.endings]
                    buffer.endings.clear()
            time += 1
            if horizon.whole_episodes:
                active = self._unfinished(active, time, lengths)
            elif time == horizon.steps:
                break
        rollouts = {name: self._rollout(name, builder, lengths) for name, builder in builders.items()}
        episodes = envs.finished
        envs.finished = []
        self._episodes = [copy.episodes for copy in envs.copies] if self.turns else []
        return Collected(
            rollouts,
            steps=sum(lengths) - (envs.idle_steps - idle_before),
            returns=[episode.total for episode in episodes],
            lengths=[episode.length for episode in episodes],
            agent_returns=by_key(episode.by_agent for episode in episodes),
            infos=by_key(episode.info for episode in episodes),
            flags=envs.infos.flags,
        )

    def noise(self, layout: ActionLayout, rows: int) -> np.ndarray:
        """What turns the distributions of so many rows into actions. They are a rollout's, step after step."""
        noise = layout.noise(self.rng, rows)
        if layout.kind == "gaussian" and self.horizon.noise_beta and (beta := self.horizon.noise_beta()):
            return colored(noise.reshape(self.horizon.steps, -1), beta).reshape(noise.shape)
        return noise

    def for_evaluation(
        self, envs: EnvGroup, actors: Mapping[str, Actor], rng: np.random.Generator | None
    ) -> "StepCollector | None":
        """One that plays these actors on `envs`, if that is faster than single steps. It samples only with `rng`."""
        return None

    def _forget_broken_turns(self) -> None:
        """A copy that has begun afresh since the last rollout will never close that rollout's open transitions."""
        if self._episodes:
            same = np.equal(self._episodes, [copy.episodes for copy in self.envs.copies])
            for turns in self.turns.values():
                turns.open &= same.repeat(len(turns.open) // len(same))

    def _unfinished(self, active: list[int], time: int, lengths: list[int]) -> list[int]:
        copies = self.envs.copies
        cap = self.horizon.max_episode_steps
        for index in active:
            lengths[index] = time
            if copies[index].length >= cap:
                record = Diagnostic(
                    "episode_too_long",
                    f"an episode has not ended after {cap:,} steps, and this run collects whole episodes.",
                    "Give the env a time limit (the TimeLimit wrapper), raise algo.max_episode_steps, "
                    "or, unless its rewards come at the end, use algo=ppo or algo=a2c without algo.whole_episodes.",
                    "env",
                )
                raise self.envs.locate(index, record)
        return [index for index in active if time < self.horizon.steps or copies[index].length]

    def _rollout(self, name: str, builder: RolloutBuilder, lengths: list[int]) -> Rollout:
        buffer = self.envs.buffers[name]
        actor = self.actors[name]
        # A bootstrap's next state is dropped.
        last = builder.memory.beside(buffer.obs) if builder.memory else buffer.obs
        last_values = checked_act(actor, self.envs, last, buffer.mask, None, buffer.live)[2]
        whole = self.horizon.whole_episodes
        steps = builder.stacked(last_values, lengths if whole else None)
        if name in self.turns:
            steps = self.turns[name].aligned(steps, buffer.live)
        cut = [(ending.row, *ending.final) for _, ending in steps.endings if ending.final and ending.truncated]
        final_values = []
        if cut:
            rows, obs, masks = zip(*cut, strict=True)
            finals = {leaf: array[:, 0] for leaf, array in single_steps(stacked_obs(obs)).items()}
            mask = stacked_masks(masks)
            mask = None if mask is None else mask[:, 0]
            acted = checked_act(actor, self.envs, finals, mask, None, np.ones(len(cut), bool), list(rows))
            final_values = acted[2].tolist()
        return builder.rollout(steps, final_values, whole)

    def counters(self) -> dict[str, float]:
        """The restarts after faults, where they are allowed."""
        return {"guards/env_resets": self.envs.resets} if self.envs.faults.max_resets else {}

    def steps_taken(self) -> int:
        """Over all copies, up to this moment."""
        return sum(copy.steps for copy in self.envs.copies)

    def longest_episode(self) -> int:
        """Steps of the longest episode still going, if the env has no time limit."""
        return 0 if self.envs.time_limit else max(copy.length for copy in self.envs.copies)

    def state_dict(self) -> dict[str, Any]:
        """The envs in mid-episode, the action noise, open turns and recurrent states."""
        turns = {name: turns.state_dict() for name, turns in self.turns.items()}
        return {
            "envs": self.envs.state_dict(),
            "infos": self.envs.infos.state_dict(),
            "rng": self.rng.bit_generator.state,
            "turns": (turns, self._episodes),
            "memories": {name: memory.state_dict() for name, memory in self.memories.items()},
        }

    def load_state_dict(self, state: dict[str, Any], replay: bool) -> int:
        """Restore them. Returns the number of copies that had to begin a fresh episode."""
        self.rng.bit_generator.state = state["rng"]
        turns, self._episodes = state.get("turns", ({}, []))
        for name, own in turns.items():
            self.turns[name].load_state_dict(own)
        for name, memory in self.memories.items():
            memory.load_state_dict(state["memories"][name])
        self.envs.infos.load_state_dict(state.get("infos", {}))
        return self.envs.load_state_dict(state["envs"], replay)
