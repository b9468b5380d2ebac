"""Telling from random play whether an env is a zero-sum game of turns."""

import contextlib
from collections.abc import Mapping

import numpy as np

from rlrun.diagnosis.random_actions import random_actions
from rlrun.envs.parallel_group import ParallelGroup
from rlrun.guards.records import Fault

# Random chess is drawn five times in six, after some 300 moves.
DECIDED_GAMES, MAX_STEPS = 10, 10_000
# Where all agents still act together after so many steps, they take no turns.
OPENING_STEPS = 8
# A game may hold stakes for a while. Returns that do not add up for longer end the look at a long episode.
UNBALANCED_STEPS = 200


def is_zero_sum_game(envs: ParallelGroup) -> bool:
    """Whether its agents take turns, and the returns of each episode add up to 0 without always being 0.

    `envs` has one copy. A fault ends the look, and is left for the checks before training to report.
    """
    if len(envs.seats[0]) < 2:
        return False
    rng = np.random.default_rng(0)
    takes_turns = False
    decided = 0
    balanced_at = 0
    with contextlib.suppress(Fault):
        envs.start()
        for step in range(MAX_STEPS):
            together = not takes_turns and len(envs.acting[0]) == len(envs.seats[0])
            if decided >= DECIDED_GAMES or (step >= OPENING_STEPS and together):
                break
            if _add_up_to_zero(envs.returns[0]):
                balanced_at = step
            elif step - balanced_at > UNBALANCED_STEPS:
                return False
            actions = {}
            for name, buffer in envs.buffers.items():
                actions[name] = random_actions(buffer.spec.actions, rng, buffer.rows, buffer.mask)
                buffer.endings.clear()
            envs.step(actions, [0])
            takes_turns = takes_turns or bool(envs.rosters[0].waiting)
            while envs.finished:
                episode = envs.finished.pop()
                if not _add_up_to_zero(episode.by_agent):
                    return False
                decided += any(episode.by_agent.values())
    return takes_turns and decided > 0


def _add_up_to_zero(by_agent: Mapping[str, float]) -> bool:
    returns = by_agent.values()
    return abs(sum(returns)) <= 1e-5 * sum(map(abs, returns))
