"""Copies of a PettingZoo parallel env, whose agents may join and leave."""

import fnmatch
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.envs.copies import MAX_REPLAY_STEPS, Copies, Episode, FaultPolicy, given_mask, shown_action
from rlrun.envs.frame import Ending
from rlrun.envs.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.guards.records import EnvError
from rlrun.guards.values import as_env_error, check_result, read_flag, read_reward


class ParallelCopies(Copies):
    def __init__(
        self,
        make: Callable[[], Any],
        count: int,
        seeds: Callable[[int, int], int],
        faults: FaultPolicy,
        policies: str | Mapping[str, str] = "separate",
        scored_agent: str | None = None,
    ) -> None:
        """An episode's return is `scored_agent`'s, or else the mean over the agents that took part."""
        self.policies, self.scored_agent = policies, scored_agent
        super().__init__(make, count, seeds, faults)
        by_name = {str(agent): agent for agent in self.copies[0].env.possible_agents}
        self.seats = {
            by_name[agent]: (name, slot)
            for name, spec in self.specs.items()
            for slot, agent in enumerate(spec.agents)
        }
        self.acting: list[list[Any]] = [[] for _ in self.copies]
        self.returns: list[dict[str, float]] = [{} for _ in self.copies]

    def _specs(self, env: Any) -> dict[str, PolicySpec]:
        spaces = {str(a): (env.observation_space(a), env.action_space(a)) for a in env.possible_agents}
        return {
            name: PolicySpec(*spaces[agents[0]], tuple(agents))
            for name, agents in assign_policies(spaces, self.policies).items()
        }

    def _seat(self, index: int, agent: Any) -> tuple[str, int]:
        if agent not in self.seats:
            raise EnvError(
                "agent_unknown",
                f"agent {agent} appeared, but is not in possible_agents.",
                "List every agent that can ever join in possible_agents.",
            )
        name, slot = self.seats[agent]
        return name, index * self.specs[name].slots + slot

    def _begin(self, index: int, obs: Any, info: Any) -> None:
        for frame in self.frames.values():
            frame.live[index * frame.spec.slots : (index + 1) * frame.spec.slots] = False
        self.acting[index], self.returns[index] = [], {}
        self._admit(index, list(self.copies[index].env.agents), obs, info)
        if not self.acting[index]:
            raise EnvError("agent_missing", "reset() left env.agents empty.", "Fill self.agents in reset().")

    def _admit(self, index: int, agents: Sequence[Any], obs: Any, info: Any) -> None:
        for agent in agents:
            name, row = self._seat(index, agent)
            frame = self.frames[name]
            try:
                own = _entry(obs, agent, "observation")
                frame.write(row, own, given_mask(own, (info or {}).get(agent)))
                if frame.check:
                    frame.verify(row)
            except EnvError as error:
                error.agent = str(agent)
                raise
            frame.live[row] = True
            self.acting[index].append(agent)
            self.returns[index].setdefault(str(agent), 0.0)

    def _step(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> None:
        for_env = {name: self.specs[name].actions.for_env(rows) for name, rows in actions.items()}
        logged = {name: rows.tolist() for name, rows in actions.items()}
        joint = {}
        for index in active:
            copy = self.copies[index]
            copy.steps += 1
            copy.length += 1
            seats = [(agent, *self._seat(index, agent)) for agent in self.acting[index]]
            joint[index] = {agent: for_env[name][row] for agent, name, row in seats}
            if copy.length <= MAX_REPLAY_STEPS:
                copy.actions.append({str(agent): logged[name][row] for agent, name, row in seats})
            if self.parallel:
                copy.env.step_async(joint[index])
        for index in active:
            env = self.copies[index].env
            try:
                result = env.step_wait() if self.parallel else env.step(joint[index])
                check_result(result, "step")
                self._record(index, *result)
            except Exception as error:
                self._fail(index, as_env_error(error, "step"))
                continue
            if not self.acting[index]:
                self.end_episode(index)

    def _record(
        self, index: int, obs: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> None:
        present = list(self.copies[index].env.agents)
        acted, self.acting[index] = self.acting[index], []
        for agent in acted:
            name, row = self._seat(index, agent)
            frame = self.frames[name]
            try:
                terminated = read_flag(terminations.get(agent, False), "terminated")
                truncated = read_flag(truncations.get(agent, False), "truncated")
                stays = agent in present and not (terminated or truncated)
                own = _entry(obs, agent, "observation") if stays else obs.get(agent)
                mask = given_mask(own, (infos or {}).get(agent))
                if stays:
                    frame.write(row, own, mask)
                    self.acting[index].append(agent)
                else:
                    final = None if own is None else self._final(name, own, mask)
                    frame.endings.append(Ending(row, final if truncated and not terminated else None))
                    frame.live[row] = False
                frame.reward[row] = reward = read_reward(_entry(rewards, agent, "reward"), frame.check)
            except EnvError as error:
                error.agent = str(agent)
                raise
            self.returns[index][str(agent)] += reward
        # Some envs go on listing an agent that is done; its flags say that it has not come back.
        joining = [
            a
            for a in present
            if a not in acted and a in obs and not (terminations.get(a) or truncations.get(a))
        ]
        self._admit(index, joining, obs, infos)

    def _episode(self, index: int) -> Episode:
        returns = dict(self.returns[index])
        mean = sum(returns.values()) / max(len(returns), 1)
        total = returns.get(self.scored_agent, 0.0) if self.scored_agent else mean
        return Episode(index, total, self.copies[index].length, returns)

    def _rows(self, index: int, logged: Any) -> dict[str, np.ndarray]:
        arrays = {}
        for name, frame in self.frames.items():
            layout = frame.spec.actions
            arrays[name] = np.zeros(
                (frame.rows, layout.width), np.float32 if layout.kind == "gaussian" else np.int64
            )
            for slot, agent in enumerate(frame.spec.agents):
                arrays[name][index * frame.spec.slots + slot] = logged.get(agent, 0)
        return arrays

    def _shown(self, logged: Any) -> Any:
        return {
            agent: shown_action(self.specs[name].actions.for_env(rows)[slot])
            for name, rows in self._rows(0, logged).items()
            for slot, agent in enumerate(self.specs[name].agents)
            if agent in logged
        }


def _entry(values: Any, agent: Any, what: str) -> Any:
    if not isinstance(values, Mapping) or agent not in values:
        raise EnvError(
            "agent_missing",
            f"the environment gave no {what} for agent {agent}.",
            f"Return a dict with a {what} for every agent that acted or is to act.",
            field="reward" if what == "reward" else "obs",
        )
    return values[agent]


def assign_policies(spaces: Mapping[str, Any], policies: str | Mapping[str, str]) -> dict[str, list[str]]:
    """The agents of each policy. `spaces` holds each agent's (observation space, action space)."""
    teams: dict[str, list[str]] = {}
    if isinstance(policies, Mapping):
        for pattern in policies:
            if pattern not in spaces and not fnmatch.filter(spaces, str(pattern)):
                raise UsageError(f"env.policies names {pattern}, but the agents are {', '.join(spaces)}.")
    for agent in spaces:
        if isinstance(policies, Mapping):
            matches = [policies[p] for p in policies if fnmatch.fnmatchcase(agent, str(p))]
            name = str(policies.get(agent, matches[0] if matches else agent))
        elif policies == "shared":
            equal = [name for name, team in teams.items() if spaces[team[0]] == spaces[agent]]
            name = equal[0] if equal else f"shared_{len(teams)}" if teams else "shared"
        else:
            name = agent
        teams.setdefault(name, []).append(agent)
        if spaces[teams[name][0]] != spaces[agent]:
            raise UsageError(
                f"{teams[name][0]} and {agent} have different spaces, so they cannot share the policy {name}. "
                "Give them separate ones in env.policies."
            )
    return teams
