"""Evaluating a policy in a game: against random play and earlier checkpoints, as wins, draws and losses."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlrun.collect.actor import Actor, TorchActor
from rlrun.collect.opponents import OpponentPool, Play, SeatedActor, load_member, sampled_play
from rlrun.collect.random_play import RandomActor
from rlrun.config.schema import Config
from rlrun.envs.group import Episode
from rlrun.seeding import generator
from rlrun.training.assembly.backends import make_actor
from rlrun.training.assembly.policies import build_policy
from rlrun.training.tasks.task import Actors

SCORE = "eval/score"
DEFAULT_GAMES = (200, 1_000)  # against random play, during training and at the end
# Outside self-play, long games are fewer: as many as fit in these steps.
GAME_STEPS = (4_000, 20_000)
OUTCOMES = {"wins": 1, "draws": 0, "losses": -1}
OPPONENTS = {"random": "random play", "earlier": "earlier checkpoints"}

# Plays so many episodes on the random streams of that name.
PlayEpisodes = Callable[[Actors, int, str], list[Episode]]


class Games(NamedTuple):
    """The games against one kind of opponent, each with its outcome: 1, 0 or -1."""

    episodes: list[Episode]  # with the return of the policy's agent alone
    outcomes: list[int]


class SelfPlay:
    """A run's pool, and the matches of its evaluations. The policy takes each agent's seat equally often."""

    def __init__(self, config: Config, pool: OpponentPool) -> None:
        self.config = config
        self.pool = pool
        self._frozen: dict[str, Actor] = {}

    def frozen(self, actors: Actors) -> Actors:
        """Twins of `actors`, to load members of the pool into."""
        for name in actors.keys() - self._frozen.keys():
            own = getattr(actors[name], "actor", actors[name])  # an algorithm's plays the evaluations
            twin = build_policy(self.config, name, own.policy.spec)
            twin.mixed_precision = own.policy.mixed_precision
            self._frozen[name] = (
                TorchActor(twin.to(own.device)) if isinstance(own, TorchActor) else make_actor("numba", twin)
            )
        return self._frozen

    def against_random(self, actors: Actors, count: int, play: PlayEpisodes, step: int) -> Games:
        """`count` games in which all other agents act at random."""
        return self._games(actors, [None], count, play, step)

    def against_earlier(self, actors: Actors, count: int, play: PlayEpisodes, step: int) -> Games:
        """`count` games against past checkpoints. The untrained first one is left out once there are others."""
        if not self.pool.members:  # before training, where only the names of the figures matter
            return self.against_random(actors, count, play, step)
        members = range(len(self.pool.members))
        return self._games(actors, (members[1:] or members)[::-1], count, play, step)

    def _games(self, actors: Actors, members: Sequence[int | None], count: int, play: PlayEpisodes, step: int) -> Games:
        agents = [agent for actor in actors.values() for agent in actor.policy.spec.agents]
        pairings = [(member, agent) for member in members for agent in agents]
        episodes = []
        outcomes = []
        for (member, agent), games in collections.Counter(pairings[i % len(pairings)] for i in range(count)).items():
            stream = f"{agent} against {member}"
            rng = generator(self.config.seed, "rival", stream, step)
            if member is None:
                players = against_random_play(actors, agent, rng)
            else:
                frozen = self.frozen(actors)
                load_member(frozen, self.pool.members[member])
                # They sample, since two deterministic players would repeat one game.
                players = {name: SeatedActor(actors[name], agent, sampled_play(frozen[name], rng)) for name in actors}
            for episode in play(players, games, stream):
                own = episode.by_agent.get(agent, 0.0)
                episodes.append(episode._replace(total=own, by_agent={agent: own}))
                outcomes.append(outcome(episode.by_agent, agent, len(agents)))
        return Games(episodes, outcomes)


def against_random_play(actors: Actors, agent: str, rng: np.random.Generator) -> Actors:
    """Actors with which the policy plays `agent`, and all other agents act at random."""

    def random_play(actor: Actor) -> Play:
        return lambda obs, mask, _: RandomActor(actor, rng).act(obs, mask)

    return {name: SeatedActor(actor, agent, random_play(actor)) for name, actor in actors.items()}


def by_seat(plays: Mapping[str, Sequence[Episode]]) -> list[Episode]:
    """One series from those that each agent played on the same seeds. The seats take turns to give the `total`."""
    agents = list(plays)
    merged = []
    for number, episodes in enumerate(zip(*plays.values(), strict=True)):
        own = {agent: episode.by_agent.get(agent, 0.0) for agent, episode in zip(agents, episodes, strict=True)}
        seat = number % len(agents)
        merged.append(episodes[seat]._replace(total=own[agents[seat]], by_agent=own))
    return merged


def outcome(returns: Mapping[str, float], agent: str, agents: int) -> int:
    """1, 0 or -1 for a return above, at or below the mean of all agents'."""
    margin = returns.get(agent, 0.0) - sum(returns.values()) / agents
    return 0 if abs(margin) <= 1e-9 * sum(map(abs, returns.values())) else int(np.sign(margin))


def figures(games: Mapping[str, Games]) -> dict[str, float]:
    """The shares of each outcome, and the score. `games` are by the keys of OPPONENTS."""
    shares = {
        f"{opponent}/{name}": played.outcomes.count(value) / len(played.outcomes)
        for opponent, played in games.items()
        for name, value in OUTCOMES.items()
    }
    margins = {opponent: float(np.mean(played.outcomes)) for opponent, played in games.items()}
    # Beating the pool earns nothing, since that is easiest early on, while the pool is weak.
    return shares | {"score": margins["random"] + min(margins.get("earlier", 0.0), 0.0)}


def outcome_lines(result: Mapping[str, Any]) -> list[str]:
    """The shares of wins, draws and losses, in a line for each kind of opponent."""
    return [
        f"against {label}: " + ", ".join(f"{result[f'{opponent}/{name}']:.1%} {name}" for name in OUTCOMES)
        for opponent, label in OPPONENTS.items()
        if f"{opponent}/wins" in result
    ]
