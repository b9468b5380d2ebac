"""A class with the methods of RLlib's MultiAgentEnv, seen as a parallel env. Ray is never imported here."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import gymnasium as gym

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
    plural, single = getattr(env, f"{kind}_spaces", None), getattr(env, f"{kind}_space", None)
    if plural:
        found = {agent: dict(plural).get(agent) for agent in agents}
    elif method := getattr(env, f"get_{kind}_space", None):
        found = {agent: method(agent) for agent in agents}
    elif isinstance(single, Mapping) and any(agent in single.keys() for agent in agents):  # noqa: SIM118 - `in` a space tests a sample
        found = {agent: dict(single).get(agent) for agent in agents}
    else:
        found = dict.fromkeys(agents, single)
    for agent, space in found.items():
        if not isinstance(space, gym.Space):
            raise UsageError(
                f"{type(env).__name__} gives no Gymnasium {kind} space for agent {agent}. "
                f"Set self.{kind}_spaces to a dict with one for every possible agent."
            )
    return found


class EnvContext(dict[str, Any]):
    """The one argument of an RLlib env: its settings, with the attributes of an env that runs in the main process."""

    worker_index = vector_index = num_workers = 0
    remote = False


class MultiAgentEnv(gym.Env[Any, Any]):
    """Stands in for RLlib's base class, of which an env needs only the seeding that Gymnasium's has."""


@contextlib.contextmanager
def ray_stand_in() -> Iterator[None]:
    """Where RLlib is not installed, lets a file import MultiAgentEnv and EnvContext from it."""
    names = ["ray.rllib", "ray.rllib.env", "ray.rllib.env.multi_agent_env", "ray.rllib.env.env_context"]
    has_ray = "ray" in sys.modules or importlib.util.find_spec("ray")
    # Every Ray holds RLlib's code, but only ray[rllib] brings dm-tree, without which it cannot be imported.
    missing = ["ray", *names] if not has_ray else [] if importlib.util.find_spec("tree") else names
    for name in missing:
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(MultiAgentEnv=MultiAgentEnv, EnvContext=EnvContext, __path__=[])
    try:
        yield
    finally:
        for name in missing:
            del sys.modules[name]
