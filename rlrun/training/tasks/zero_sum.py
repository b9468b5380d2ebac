"""Telling from random play whether an env is a zero-sum game of turns, and how much to explore in it."""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np

from rlrun.diagnosis.random_actions import random_actions
from rlrun.envs.group import Episode
from rlrun.envs.parallel_group import ParallelGroup
from rlrun.guards.records import Fault

# Random chess is drawn five times in six, after some 300 moves.
DECIDED_GAMES, MAX_STEPS = 10, 10_000
# Where all agents still act together after so many steps, they take no turns.
OPENING_STEPS = 8
# A game may hold stakes for a while. Returns that do not add up for longer end the look at a long episode.
UNBALANCED_STEPS = 200
# Fitted to tic-tac-toe, which needs about 0.2 over its 8 moves, and Connect Four, which does well at 0.08 over 21.
ENTROPY_PER_GAME, MOST_ENTROPY, MEASURED_GAMES = 1.6, 0.2, 40


def is_zero_sum_game(envs: ParallelGroup) -> bool:
    """Whether its agents take turns, and the returns of each episode add up to 0 without always being 0."""
    if len(envs.seats[0]) < 2:
        return False
    takes_turns = False
    decided = 0
    balanced_at = 0
    for step, ended in enumerate(_random_play(envs), 1):
        if not all(_add_up_to_zero(episode.by_agent) for episode in ended):
            return False
        if _add_up_to_zero(envs.returns[0]):
            balanced_at = step
        elif step - balanced_at > UNBALANCED_STEPS:
            return False
        decided += sum(any(episode.by_agent.values()) for episode in ended)
        takes_turns = takes_turns or bool(envs.rosters[0].waiting)
        together = not takes_turns and len(envs.acting[0]) == len(envs.seats[0])
        if decided >= DECIDED_GAMES or (step >= OPENING_STEPS and together):
            break
    return takes_turns and decided > 0


def fitting_entropy(envs: ParallelGroup) -> float:
    """The bonus is paid at every move and the result once, so a longer game gets a smaller one."""
    lengths: list[int] = []
    for ended in _random_play(envs):
        lengths += [episode.length for episode in ended]
        if len(lengths) >= MEASURED_GAMES:
            break
    return min(ENTROPY_PER_GAME / float(np.mean(lengths or [MAX_STEPS])), MOST_ENTROPY)


def _random_play(envs: ParallelGroup) -> Iterator[list[Episode]]:
    """Steps the one copy, and yields the episodes that each step ended. A fault is left for training to report."""
    rng = np.random.default_rng(0)
    with contextlib.suppress(Fault):
        envs.start()
        for _ in range(MAX_STEPS):
            actions = {}
            for name, buffer in envs.buffers.items():
                actions[name] = random_actions(buffer.spec.actions, rng, buffer.rows, buffer.mask)
                buffer.endings.clear()
            envs.step(actions, [0])
            ended, envs.finished = envs.finished, []
            yield ended


def _add_up_to_zero(by_agent: Mapping[str, float]) -> bool:
    returns = by_agent.values()
    return abs(sum(returns)) <= 1e-5 * sum(map(abs, returns))
