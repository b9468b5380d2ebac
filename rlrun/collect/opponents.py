"""Opponents in self-play: a pool of earlier policies, and who sits where."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from rlrun.collect.actor import Acted, Actor, follow_episodes
from rlrun.envs.group import EnvGroup
from rlrun.envs.spaces.observations import Arrays
from rlrun.models.policy import Policy

Weights = dict[str, dict[str, Tensor]]  # by policy


class OpponentPool:
    """Earlier weights, evenly spaced from the run's start. When it is full, every other one goes."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.members: list[Weights] = []
        self.iterations = 0
        self.interval = 1

    def offer(self, policies: Mapping[str, Policy]) -> None:
        """Called once in each iteration."""
        if self.iterations % self.interval == 0 and len(self.members) >= self.size:
            self.members = self.members[::2]
            self.interval *= 2
        if self.iterations % self.interval == 0:
            self.members.append({name: _copied(policy) for name, policy in policies.items()})
        self.iterations += 1

    def state_dict(self) -> dict[str, Any]:
        """The members and their spacing."""
        return {"members": self.members, "iterations": self.iterations, "interval": self.interval}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        self.members = list(state["members"])
        self.iterations = state["iterations"]
        self.interval = state["interval"]


def _copied(policy: Policy) -> dict[str, Tensor]:
    return {name: value.detach().cpu().clone() for name, value in policy.state_dict().items()}


def load_member(actors: Mapping[str, Actor], member: Weights) -> None:
    """Give the actors the weights of one past checkpoint."""
    for name, actor in actors.items():
        actor.policy.load_state_dict(member[name])
        actor.refresh()


class PoolOpponents:
    """In a `share` of the games, one agent is the policy's and the others are played from the pool.

    An episode's seed decides its seating, so that a resumed run seats it alike. The members play one rollout each.
    """

    def __init__(
        self,
        envs: EnvGroup,
        policies: Mapping[str, Policy],
        frozen: Mapping[str, Actor],
        pool: OpponentPool,
        share: float,
    ) -> None:
        self.envs = envs
        self.policies = policies
        self.frozen = frozen
        self.pool = pool
        self.share = share
        self.agents = [agent for spec in envs.specs.values() for agent in spec.agents]
        self._seats = {name: [self.agents.index(agent) for agent in spec.agents] for name, spec in envs.specs.items()}

    def own_agent(self, seed: int) -> str:
        """An agent that the policy plays in the episode of this seed."""
        return self.agents[seed % len(self.agents)]

    def refresh(self) -> None:
        """Offer the present weights to the pool, and load the next rollout's opponent."""
        self.pool.offer(self.policies)
        load_member(self.frozen, self.pool.members[self.pool.iterations % len(self.pool.members)])

    def play(
        self, name: str, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray, acted: Acted, live: np.ndarray
    ) -> None:
        """Replace the actions of the pool's seats, and leave those rows out of learning."""
        seeds = np.array([copy.seed for copy in self.envs.copies])[:, None]
        # Seeds are hashes of 31 bits.
        theirs = ((seeds < self.share * 2**31) & (seeds % len(self.agents) != self._seats[name])).ravel() & live
        if theirs.any():
            played = self.frozen[name].act(obs, mask, noise)
            for column in (0, *range(3, len(acted))):  # the actions, and any memory
                acted[column][theirs] = played[column][theirs]
            live[theirs] = False


Play = Callable[[Arrays, np.ndarray | None, int], Acted]  # from observations, masks and their number of rows


def sampled_play(actor: Actor, rng: np.random.Generator) -> Play:
    """An opponent that samples from an actor's policy."""
    return lambda obs, mask, rows: actor.act(obs, mask, actor.policy.spec.actions.noise(rng, rows))


class SeatedActor:
    """An Actor for evaluation: `own` plays `agent`, and `opponent` any other agents of its policy."""

    draws = True  # from a generator of its own, at each call

    def __init__(self, own: Actor, agent: str, opponent: Play) -> None:
        self.policy = own.policy
        self.own = own
        self.agent = agent
        self.opponent = opponent

    def refresh(self) -> None:
        """Refresh the evaluated actor."""
        self.own.refresh()

    def follow_episodes(self, envs: EnvGroup) -> None:
        """Pass the envs on to the evaluated actor."""
        follow_episodes(self.own, envs)

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """Its own actions in its seat, and the opponent's in the others."""
        spec = self.policy.spec
        rows = len(next(iter(obs.values())))
        actions, _, _, *states = self.opponent(obs, mask, rows)
        if self.agent not in spec.agents:
            return actions, np.zeros(rows, np.float32), np.zeros(rows, np.float32), *states
        own, log_probs, values, *own_states = self.own.act(obs, mask, noise)
        seats = slice(spec.agents.index(self.agent), None, spec.slots)
        for joint, ours in zip([actions, *states], [own, *own_states], strict=True):
            joint[seats] = ours[seats]
        return actions, log_probs, values, *states
