"""A PettingZoo AEC env, seen as a parallel env whose `agents` holds the one that is to act."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

from rlrun.envs.adapter import Adapter, Results
from rlrun.guards.records import EnvError
from rlrun.guards.values import read_flag, read_reward

# They check that calls come in order, and that actions are in bounds and unmasked, which rlrun's always are.
# In a board game they take as long as the game itself.
CHECKING_WRAPPERS = ("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper")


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
        self.env.reset(seed=seed)
        self._done = set()
        self._earned = {}
        obs, *_, infos = self._advanced({})
        return obs, infos

    def step(self, actions: Mapping[Any, Any]) -> Results:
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
        obs, infos = {}, {}
        terminations, truncations = dict(env.terminations), dict(env.truncations)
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
