"""PettingZoo's AEC envs and RLlib's MultiAgentEnv, seen as parallel envs whose `agents` are those that are to act."""

import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym

from rlrun.compat.rllib import space_of
from rlrun.envs.multiagent.reader import check_mappings
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import EnvError
from rlrun.guards.values import check_result, read_flag, read_reward

ALL = "__all__"
COMMON = "__common__"
# They check that calls come in order, and that actions are in bounds and unmasked, which rlrun's always are.
# In a board game they take as long as the game itself.
CHECKING_WRAPPERS = ("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper")
# Observations, rewards, terminations, truncations and infos, each by agent.
Results = tuple[dict[Any, Any], dict[Any, Any], dict[Any, Any], dict[Any, Any], dict[Any, Any]]


class Adapter:
    """`agents` holds those that act next. Whatever an adapter does not define is the env's own."""

    def __init__(self, env: Any, possible_agents: Iterable[Any]) -> None:
        self.env = env
        self.possible_agents = list(possible_agents)
        self.agents: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("env", "get_wrapper_attr"):
            raise AttributeError(name)
        return getattr(self.env, name)


class AecAdapter(Adapter):
    """One step is one agent's action. The empty steps that retire finished agents are taken here, and not counted."""

    def __init__(self, env: Any) -> None:
        while type(env).__name__ in CHECKING_WRAPPERS and type(env).__module__.startswith("pettingzoo."):
            env = env.env
        super().__init__(env, env.possible_agents)
        self._done: set[Any] = set()
        self._earned: dict[Any, float] = {}  # since each agent's last action
        self._mask_method = getattr(env, "action_masks", None)
        self.action_masks = None  # its masks go into the infos

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """As a parallel env's."""
        self.env.reset(seed=seed)
        self._done = set()
        self._earned = {}
        obs, *_, infos = self._advanced({})
        return obs, infos

    def step(self, actions: Mapping[Any, Any]) -> Results:
        """As a parallel env's."""
        (agent,) = self.agents
        self.env.step(actions[agent])
        self._earned[agent] = 0.0
        rewards = {agent: 0.0}
        for paid, reward in self.env.rewards.items():
            try:
                rewards[paid] = read_reward(reward, True)
            except EnvError as error:
                error.agent = str(paid)
                raise
            if paid in self._earned:
                self._earned[paid] += rewards[paid]
        return self._advanced(rewards)

    def _advanced(self, rewards: dict[Any, float]) -> Results:
        env = self.env
        obs = {}
        infos = {}
        terminations = dict(env.terminations)
        truncations = dict(env.truncations)
        present = list(env.agents)
        for agent in present:
            terminated = read_flag(terminations.get(agent, False), "terminated")
            if not (terminated or read_flag(truncations.get(agent, False), "truncated")):
                self._done.discard(agent)
            elif agent not in self._done:
                self._done.add(agent)
                obs[agent] = env.observe(agent)
                infos[agent] = env.infos.get(agent, {})
        self.agents = [] if self._done.issuperset(present) else [self._next_to_act(len(present))]
        for agent in self.agents:
            obs[agent], reward, _, _, info = env.last()
            self._check_accounts(agent, reward)
            infos[agent] = self._with_mask(agent, info)
        return obs, rewards, terminations, truncations, infos

    def _next_to_act(self, present: int) -> Any:
        for _ in range(present):
            if (agent := self.env.agent_selection) not in self._done:
                return agent
            self.env.step(None)
        raise EnvError(
            "agent_stuck",
            f"agent {agent} is done, yet stays the env's agent_selection after step(None).",
            "Begin step() with: if the selected agent is terminated or truncated, return self._was_dead_step(action).",
        )

    def _check_accounts(self, agent: Any, reported: Any) -> None:
        """An AEC env states its rewards twice. Where the two differ, nothing tells which one is meant."""
        earned = self._earned.get(agent)
        if earned is not None and reported and not math.isclose(earned, reported, rel_tol=1e-4, abs_tol=1e-5):
            error = EnvError(
                "reward_inconsistent",
                f"last() gives agent {agent} a reward of {float(reported):g}, "
                f"but its entries in env.rewards since its previous action add up to {earned:g}.",
                "In every step(), set self._cumulative_rewards[agent] = 0 for the agent that acts, call "
                "self._clear_rewards(), put that step's rewards in self.rewards, and call self._accumulate_rewards().",
                field="reward",
            )
            error.agent = str(agent)
            raise error

    def _with_mask(self, agent: Any, info: Any) -> Any:
        method = self._mask_method
        if not callable(method):
            return info
        mask = method(agent) if inspect.signature(method).parameters else method()
        return {"action_mask": mask.get(agent) if isinstance(mask, Mapping) else mask, **(info or {})}


class RllibAdapter(Adapter):
    """The agents that get an observation, and are not done, act next."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, _agent_ids(env))
        self.observation_space = _spaces(env, "observation", self.possible_agents).__getitem__
        self.action_space = _spaces(env, "action", self.possible_agents).__getitem__
        self._seen: dict[Any, Any] = {}  # the latest observation of each agent that is not done
        self._done: set[Any] = set()

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        """As a parallel env's."""
        result = self.env.reset(seed=seed, options=options)
        check_result(result, "reset")
        obs, infos = result
        check_mappings("reset", observations=obs)
        self._seen = dict(obs)
        self._done = set()
        self.agents = list(obs)
        return obs, infos

    def step(self, actions: Mapping[Any, Any]) -> Results:
        """As a parallel env's."""
        result = self.env.step(dict(actions))
        check_result(result, "step")
        obs, rewards, terminateds, truncateds, infos = result
        check_mappings("step", observations=obs, rewards=rewards, terminateds=terminateds, truncateds=truncateds)
        all_terminated = read_flag(terminateds.get(ALL, False), "terminated")
        over = read_flag(truncateds.get(ALL, False), "truncated") or all_terminated
        self._seen |= {agent: own for agent, own in obs.items() if agent not in self._done}
        self.agents = []
        shown = {}
        terminations = {}
        truncations = {}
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
