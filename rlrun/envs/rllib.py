"""A class with the methods of RLlib's MultiAgentEnv, seen as a parallel env. Ray is never imported here."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from rlrun.compat.rllib import space_of
from rlrun.envs.adapter import Adapter, Results
from rlrun.envs.by_agent import check_mappings
from rlrun.errors import UsageError
from rlrun.guards.records import EnvError
from rlrun.guards.values import check_result, read_flag

ALL, COMMON = "__all__", "__common__"


class RllibAdapter(Adapter):
    """The agents that get an observation, and are not done, act next."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, _agent_ids(env))
        self.observation_space = _spaces(env, "observation", self.possible_agents).__getitem__
        self.action_space = _spaces(env, "action", self.possible_agents).__getitem__
        self._seen: dict[Any, Any] = {}  # the latest observation of each agent that is not done
        self._done: set[Any] = set()

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        result = self.env.reset(seed=seed, options=options)
        check_result(result, "reset")
        obs, infos = result
        check_mappings("reset", observations=obs)
        self._seen = dict(obs)
        self._done = set()
        self.agents = list(obs)
        return obs, infos

    def step(self, actions: Mapping[Any, Any]) -> Results:
        result = self.env.step(dict(actions))
        check_result(result, "step")
        obs, rewards, terminateds, truncateds, infos = result
        check_mappings("step", observations=obs, rewards=rewards, terminateds=terminateds, truncateds=truncateds)
        all_terminated = read_flag(terminateds.get(ALL, False), "terminated")
        over = read_flag(truncateds.get(ALL, False), "truncated") or all_terminated
        self._seen |= {agent: own for agent, own in obs.items() if agent not in self._done}
        self.agents = []
        shown, terminations, truncations = {}, {}, {}
        for agent, seen in list(self._seen.items()):
            truncated = read_flag(truncateds.get(agent, False), "truncated")
            terminated = read_flag(terminateds.get(agent, False), "terminated") or (all_terminated and not truncated)
            if terminated or truncated or over:
                terminations[agent] = terminated
                truncations[agent] = not terminated
                self._done.add(agent)
                del self._seen[agent]
            elif agent in obs:
                self.agents.append(agent)
            # Without a last observation, a time limit is valued at the agent's latest.
            if agent in obs or truncations.get(agent):
                shown[agent] = seen
        if self._seen and not self.agents:
            raise EnvError(
                "agent_missing",
                "step() gave no observation for an agent that could act, and did not end the episode.",
                "Return the observations of those who act next, or set '__all__' in terminateds or truncateds.",
                field="obs",
            )
        infos = {**infos, **infos.get(COMMON, {})} if infos else {}
        return shown, {**dict.fromkeys(actions, 0.0), **rewards}, terminations, truncations, infos


def _agent_ids(env: Any) -> list[Any]:
    for name in ("possible_agents", "observation_spaces", "_agent_ids", "agents"):
        if ids := getattr(env, name, None):
            # A set's order changes from one process to the next.
            return sorted(ids, key=str) if isinstance(ids, set | frozenset) else list(ids)
    if isinstance(actions := getattr(env, "action_space", None), Mapping):
        return list(actions)
    raise UsageError(
        f"{type(env).__name__} does not say which agents it has. In its __init__, set self.possible_agents, "
        "and self.observation_spaces and self.action_spaces as dicts by agent."
    )


def _spaces(env: Any, kind: str, agents: list[Any]) -> dict[Any, Any]:
    """From a dict by agent, a method, or one space that is either by agent or the same for all."""
    plural = getattr(env, f"{kind}_spaces", None)
    method = None if plural else getattr(env, f"get_{kind}_space", None)
    single = getattr(env, f"{kind}_space", None)
    found = {agent: method(agent) if method else space_of(agent, plural, single) for agent in agents}
    for agent, space in found.items():
        if not isinstance(space, gym.Space):
            raise UsageError(
                f"{type(env).__name__} gives no Gymnasium {kind} space for agent {agent}. "
                f"Set self.{kind}_spaces to a dict with one for every possible agent."
            )
    return found
