"""Playing a fixed number of episodes without learning from them."""

from collections.abc import Callable, Mapping

import numpy as np

from rlrun.collect.acting import checked_act
from rlrun.collect.actor import Actor
from rlrun.collect.memory import memories_of
from rlrun.envs.group import EnvGroup, Episode


def play_episodes(
    envs: EnvGroup,
    actors: Mapping[str, Actor],
    count: int,
    max_steps: int,
    rng: np.random.Generator | None,
    before_step: Callable[[], None] | None = None,
) -> tuple[list[Episode], int]:
    """Exactly `count` episodes, and how many of them were cut short. Without `rng`, actions are modes.

    Each copy has its quota from the start: taking the first episodes to finish would favour short ones.
    """
    quotas = [len(range(index, count, len(envs.copies))) for index in range(len(envs.copies))]
    played: list[list[Episode]] = [[] for _ in quotas]
    active, cut = [index for index, quota in enumerate(quotas) if quota], 0
    attempts = [0] * len(quotas)

    def give_up_in_time(episode: Episode) -> None:
        """A flaky env may never get to an episode's end, so the last of several attempts counts as far as it got."""
        nonlocal cut
        attempts[episode.copy] += 1
        if attempts[episode.copy] > envs.faults.max_resets:
            cut += 1
            envs.finished.append(episode)

    envs.on_drop = give_up_in_time
    for actor in actors.values():
        actor.refresh()
    for copy in envs.copies:
        copy.episodes = 0
    envs.start()
    memories = memories_of(actors, envs)
    while active:
        if before_step:
            before_step()
        actions = {}
        for name, buffer in envs.buffers.items():
            noise = buffer.spec.actions.noise(rng, buffer.rows) if rng else None
            obs, mask = buffer.snapshot()
            memory = memories.get(name)
            acted = checked_act(actors[name], envs, memory.beside(obs) if memory else obs, mask, noise, buffer.live)
            if memory:
                memory.advance(acted)
            actions[name] = acted[0]
            buffer.endings.clear()
        envs.step(actions, active)
        for memory in memories.values():
            memory.end_episodes()
        for index in active:
            if envs.copies[index].length >= max_steps:
                cut += 1
                envs.end_episode(index)
        if envs.finished:
            for memory in memories.values():
                memory.follow(envs)
            for episode in envs.finished:
                played[episode.copy].append(episode)
                attempts[episode.copy] = 0
            envs.finished.clear()
            active = [index for index in active if len(played[index]) < quotas[index]]
    return [played[i % len(quotas)][i // len(quotas)] for i in range(count)], cut
