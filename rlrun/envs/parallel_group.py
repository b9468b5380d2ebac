"""Copies of a PettingZoo parallel env, whose agents may join and leave."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlrun.config.user_code import describe
from rlrun.envs.group import (
    MAX_REPLAY_STEPS,
    EnvGroup,
    Episode,
    FaultPolicy,
    given_mask,
    mask_method,
    shown_action,
)
from rlrun.envs.info import NO_AGENT
from rlrun.envs.spec import PolicySpec
from rlrun.envs.step_buffer import Ending, StepBuffer
from rlrun.envs.teams import assign_policies
from rlrun.errors import UsageError
from rlrun.guards.records import EnvError
from rlrun.guards.values import as_env_error, check_result, read_flag, read_reward, summary


class Seat(NamedTuple):
    """Where one agent of one copy sits. `agent` is the env's own key, which need not be a string."""

    agent: Any
    name: str
    policy: str
    buffer: StepBuffer
    row: int


class ParallelGroup(EnvGroup):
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
        self.seats = [
            {
                by_name[name]: Seat(by_name[name], name, policy, self.buffers[policy], index * spec.slots + slot)
                for policy, spec in self.specs.items()
                for slot, name in enumerate(spec.agents)
            }
            for index in range(count)
        ]
        self.acting: list[list[Seat]] = [[] for _ in self.copies]
        self.returns: list[dict[str, float]] = [{} for _ in self.copies]
        self.has_mask_method = mask_method(self.copies[0].env) is not None

    def _specs(self, env: Any) -> dict[str, PolicySpec]:
        try:
            spaces = {str(a): (env.observation_space(a), env.action_space(a)) for a in env.possible_agents}
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"Asking for the agents' spaces failed with {describe(error)}. A PettingZoo env needs "
                "the methods observation_space(agent) and action_space(agent) for all its possible_agents."
            ) from error
        if not spaces:
            raise UsageError("The env's possible_agents is empty. List every agent in it, in __init__.")
        return {
            name: PolicySpec(*spaces[agents[0]], tuple(agents))
            for name, agents in assign_policies(spaces, self.policies).items()
        }

    def _begin(self, index: int, obs: Any, info: Any) -> None:
        for seat in self.seats[index].values():
            seat.buffer.live[seat.row] = False
            # A bad value from a dropped step must not outlast it in the row of an agent that joins later.
            for array in seat.buffer.obs.values():
                array[seat.row] = 0
        self.acting[index], self.returns[index] = [], {}
        _check_mappings("reset", observations=obs)
        masks = self._masks(index)
        for agent in self.copies[index].env.agents:
            self._admit(index, agent, obs, info or {}, masks)
        if not self.acting[index]:
            raise EnvError("agent_missing", "reset() left env.agents empty.", "Fill self.agents in reset().")

    def _masks(self, index: int) -> Mapping[Any, Any]:
        method = mask_method(self.copies[index].env) if self.has_mask_method else None
        masks = method() if method else {}
        _check_mappings("action_masks", masks=masks)
        return masks

    def _admit(self, index: int, agent: Any, obs: Any, infos: Any, masks: Any, reward: Any = 0.0) -> None:
        """A reward on joining counts in the agent's return, but follows no action to learn from."""
        try:
            if (seat := self.seats[index].get(agent)) is None:
                raise EnvError(
                    "agent_unknown",
                    f"agent {agent} appeared, but is not in possible_agents.",
                    "List every agent that can ever join in possible_agents.",
                )
            own, buffer = _entry(obs, agent, "observation"), seat.buffer
            buffer.write(seat.row, own, _mask(agent, own, infos, masks))
            if buffer.check:
                buffer.verify(seat.row)
            earned = read_reward(reward, buffer.check)
        except EnvError as error:
            error.agent = str(agent)
            raise
        buffer.live[seat.row] = True
        self.acting[index].append(seat)
        self.returns[index][seat.name] = self.returns[index].get(seat.name, 0.0) + earned

    def _step(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> None:
        for_env = {name: self.specs[name].actions.for_env(rows) for name, rows in actions.items()}
        logged = {name: rows.tolist() for name, rows in actions.items()}
        joint = {}
        for index in active:
            copy, seats = self.copies[index], self.acting[index]
            copy.steps += 1
            copy.length += 1
            joint[index] = {agent: for_env[policy][row] for agent, _, policy, _, row in seats}
            if copy.length <= MAX_REPLAY_STEPS:
                copy.actions.append({name: logged[policy][row] for _, name, policy, _, row in seats})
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

    def _record(self, index: int, obs: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> None:
        _check_mappings("step", observations=obs, rewards=rewards, terminations=terminations, truncations=truncations)
        newcomers = dict.fromkeys(self.copies[index].env.agents, True)
        infos, masks, returns = infos or {}, self._masks(index), self.returns[index]
        acted, self.acting[index] = self.acting[index], []
        self._note_infos(index, acted, infos)
        for seat in acted:
            agent, name, policy, buffer, row = seat
            try:
                terminated, truncated = terminations.get(agent, False), truncations.get(agent, False)
                if terminated is not False or truncated is not False:
                    terminated = read_flag(terminated, "terminated")
                    truncated = read_flag(truncated, "truncated")
                stays = newcomers.pop(agent, False) and not (terminated or truncated)
                own = _entry(obs, agent, "observation") if stays else obs.get(agent)
                mask = _mask(agent, own, infos, masks) if buffer.spec.actions.num_choices else None
                if stays:
                    buffer.write(row, own, mask)
                    self.acting[index].append(seat)
                else:
                    final = None if own is None else self._final(policy, own, mask)
                    cut = final is not None and truncated and not terminated
                    buffer.endings.append(Ending(row, final, truncated=cut))
                    buffer.live[row] = False
                buffer.reward[row] = reward = read_reward(_entry(rewards, agent, "reward"), buffer.check)
            except EnvError as error:
                error.agent = name
                raise
            returns[name] += reward
        for agent in newcomers:
            # Some envs go on listing an agent that is done: it has its flag still, or no observation.
            done = terminations.get(agent) or truncations.get(agent)
            if not done and (agent in obs or str(agent) not in returns):
                self._admit(index, agent, obs, infos, masks, rewards.get(agent, 0.0))

    def _note_infos(self, index: int, acted: Sequence[Seat], infos: Any) -> None:
        """Beside the agents' dicts, the infos may hold numbers of the whole env."""
        episode = self.copies[index].info
        episode.last = infos
        for seat in acted:
            info = infos.get(seat.agent)
            episode.agents[seat.name] = info if isinstance(info, dict) else None
        if self.infos.reductions:
            self.infos.tally(episode, NO_AGENT, infos)
            for seat in acted:
                self.infos.tally(episode, seat.name, episode.agents[seat.name])

    def _episode(self, index: int) -> Episode:
        returns = dict(self.returns[index])
        mean = sum(returns.values()) / max(len(returns), 1)
        total = returns.get(self.scored_agent, 0.0) if self.scored_agent else mean
        return Episode(index, total, self.copies[index].length, returns)

    def _rows(self, index: int, logged: Any) -> dict[str, np.ndarray]:
        arrays = {}
        for name, buffer in self.buffers.items():
            layout = buffer.spec.actions
            arrays[name] = np.zeros((buffer.rows, layout.width), np.float32 if layout.kind == "gaussian" else np.int64)
            for slot, agent in enumerate(buffer.spec.agents):
                arrays[name][index * buffer.spec.slots + slot] = logged.get(agent, 0)
        return arrays

    def _shown(self, logged: Any) -> Any:
        return {
            agent: shown_action(self.specs[name].actions.for_env(rows)[slot])
            for name, rows in self._rows(0, logged).items()
            for slot, agent in enumerate(self.specs[name].agents)
            if agent in logged
        }


def _mask(agent: Any, obs: Any, infos: Mapping[Any, Any], masks: Mapping[Any, Any]) -> Any:
    info = infos.get(agent)
    mask = given_mask(obs, info if isinstance(info, dict) else None)
    return masks.get(agent) if mask is None else mask


def _check_mappings(call: str, **parts: Any) -> None:
    for what, part in parts.items():
        if type(part) is not dict and not isinstance(part, Mapping):
            raise EnvError(
                "step_invalid",
                f"{call}() returned {summary(part)} as its {what}, not a dict by agent.",
                "A PettingZoo parallel env returns dicts whose keys are its agents.",
            )


def _entry(values: Mapping[Any, Any], agent: Any, what: str) -> Any:
    if agent not in values:
        raise EnvError(
            "agent_missing",
            f"the environment gave no {what} for agent {agent}.",
            f"Return a dict with the {what} of every agent that acted or is to act.",
            field="reward" if what == "reward" else "obs",
        )
    return values[agent]
