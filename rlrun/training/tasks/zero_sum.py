"""Telling from random play whether an env's agents are opponents, and how much to explore in such a game."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rlrun.collect.random_play import play_at_random
from rlrun.envs.group import Episode
from rlrun.envs.multiagent.group import MultiAgentGroup
from rlrun.guards.diagnostics import Fault

# Random chess is drawn five times in six, after some 300 moves.
DECIDED_GAMES = 10
MAX_STEPS = 10_000
# Where all agents still act together after so many steps, they take no turns.
OPENING_STEPS = 8
# A game may hold stakes for a while. Returns that do not add up for longer end the look at a long episode.
UNBALANCED_STEPS = 200
# Fitted to tic-tac-toe, which needs about 0.2 over its 8 moves, and Connect Four, which does well at 0.08 over 21.
ENTROPY_PER_GAME = 1.6
MOST_ENTROPY = 0.2
MEASURED_GAMES = 40
# The deviation of the returns' sum, over what independent returns would give: opponents stay below the first, and a
# few games above the second end the look.
OPPOSED_BELOW = 0.2
UNOPPOSED_ABOVE = 0.7
FEW_GAMES = 5
OPPOSITION_STEPS = 4_000


def is_zero_sum_game(envs: MultiAgentGroup) -> bool:
    """Whether its agents take turns, and the returns of each episode add up to 0 without always being 0."""
    if len(envs.seats[0]) < 2:
        return False
    takes_turns = False
    decided = 0
    balanced_at = 0
    for step, ended in enumerate(_random_play(envs, MAX_STEPS), 1):
        if not all(_add_up_to_zero(episode.by_agent) for episode in ended):
            return False
        if _add_up_to_zero(envs.copies[0].returns):
            balanced_at = step
        elif step - balanced_at > UNBALANCED_STEPS:
            return False
        decided += sum(any(episode.by_agent.values()) for episode in ended)
        takes_turns = takes_turns or bool(envs.rosters[0].waiting)
        together = not takes_turns and len(envs.acting[0]) == len(envs.seats[0])
        if decided >= DECIDED_GAMES or (step >= OPENING_STEPS and together):
            break
    return takes_turns and decided > 0


def is_team_game(envs: MultiAgentGroup) -> bool:
    """Whether its agents take turns, and all get the same return in each episode, which is not always 0."""
    takes_turns = False
    decided = 0
    equal_at = 0
    for step, ended in enumerate(_random_play(envs, OPPOSITION_STEPS), 1):
        if any(len(set(episode.by_agent.values())) > 1 for episode in ended):
            return False
        if len(set(envs.copies[0].returns.values())) <= 1:
            equal_at = step
        decided += sum(len(episode.by_agent) > 1 and any(episode.by_agent.values()) for episode in ended)
        takes_turns = takes_turns or bool(envs.rosters[0].waiting)
        if (
            decided >= DECIDED_GAMES
            or step - equal_at > UNBALANCED_STEPS
            or (step >= OPENING_STEPS and not takes_turns)
        ):
            break
    return takes_turns and decided > 0


def opposed_game_length(envs: MultiAgentGroup) -> float | None:
    """The mean length of a random game, if what one agent wins the others lose. Otherwise None.

    The sum of the returns may be any constant, or nearly one, and the agents may act together or in turns.
    """
    if len(envs.seats[0]) < 2:
        return None
    games: list[Episode] = []
    for ended in _random_play(envs, OPPOSITION_STEPS):
        games += ended
        if ended and len(games) >= FEW_GAMES and _sum_deviation(games) > UNOPPOSED_ABOVE:
            return None
        too_long = envs.copies[0].length > OPPOSITION_STEPS // DECIDED_GAMES and not _add_up_to_zero(
            envs.copies[0].returns
        )
        if len(games) >= MEASURED_GAMES or too_long:
            break
    games = games or [envs.episode_so_far(0)]
    paid = any(any(game.by_agent.values()) for game in games)
    zero_sum = paid and all(_add_up_to_zero(game.by_agent) for game in games)
    if zero_sum or (len(games) >= DECIDED_GAMES and _sum_deviation(games) < OPPOSED_BELOW):
        return float(np.mean([game.length for game in games]))
    return None


def fitting_entropy(envs: MultiAgentGroup) -> float:
    """The bonus is paid at every move and the result once, so a longer game gets a smaller one."""
    lengths: list[int] = []
    for ended in _random_play(envs, MAX_STEPS):
        lengths += [episode.length for episode in ended]
        if len(lengths) >= MEASURED_GAMES:
            break
    return min(ENTROPY_PER_GAME / float(np.mean(lengths or [MAX_STEPS])), MOST_ENTROPY)


def _random_play(envs: MultiAgentGroup, steps: int) -> Iterator[list[Episode]]:
    """Steps the one copy, and yields the episodes that each step ended. A fault is left for training to report."""
    with contextlib.suppress(Fault):
        yield from play_at_random(envs, steps)


def _add_up_to_zero(by_agent: Mapping[str, float]) -> bool:
    returns = by_agent.values()
    return abs(sum(returns)) <= 1e-5 * sum(map(abs, returns))


def _sum_deviation(games: Sequence[Episode]) -> float:
    """0 for a constant sum of returns, 1 for independent returns, and NaN if no agent's return varies."""
    agents = sorted({agent for game in games for agent in game.by_agent})
    returns = np.array([[game.by_agent.get(agent, 0.0) for agent in agents] for game in games])
    apart = np.sqrt(returns.var(0).sum())
    return float(returns.sum(1).std() / apart) if apart > 1e-6 * np.abs(returns).max() else np.nan
