"""Copies of a PettingZoo parallel env, whose agents may join, take turns and leave."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.envs.access import mask_method
from rlrun.envs.actions import shown_action
from rlrun.envs.by_agent import agent_mask, check_mappings, entry
from rlrun.envs.copies import MAX_REPLAY_STEPS, Episode, FaultPolicy, Make, Seeds
from rlrun.envs.group import EnvGroup
from rlrun.envs.seats import Roster, Seat, note_infos, policy_specs, seats_of
from rlrun.envs.spec import PolicySpec
from rlrun.envs.step_buffer import Ending
from rlrun.guards.records import EnvError
from rlrun.guards.values import as_env_error, check_result, read_flag, read_reward


class ParallelGroup(EnvGroup):
    """An agent that is missing from `agents`, and neither terminated nor truncated, waits for its turn."""

    def __init__(
        self,
        make: Make,
        count: int,
        seeds: Seeds,
        faults: FaultPolicy,
        policies: str | Mapping[str, str] = "separate",
        scored_agent: str | Callable[[int], str] | None = None,
    ) -> None:
        """An episode's return is the mean over its agents, or `scored_agent`'s, which may go by its seed."""
        self.policies, self.scored_agent = policies, scored_agent
        super().__init__(make, count, seeds, faults)
        self.seats = [seats_of(self.copies[0].env, self.buffers, index) for index in range(count)]
        self.acting: list[list[Seat]] = [[] for _ in self.copies]
        self.returns: list[dict[str, float]] = [{} for _ in self.copies]
        self.rosters = [Roster() for _ in self.copies]
        self.has_mask_method = mask_method(self.copies[0].env) is not None

    def sibling(self) -> EnvGroup:
        return ParallelGroup(self.make, 1, self.seeds, FaultPolicy(), self.policies)

    def _specs(self, env: Any) -> dict[str, PolicySpec]:
        return policy_specs(env, self.policies)

    def _begin(self, index: int, obs: Any, info: Any) -> None:
        for seat in self.seats[index].values():
            seat.buffer.live[seat.row] = False
            # A bad value from a dropped step must not outlast it in the row of an agent that joins later.
            for array in seat.buffer.obs.values():
                array[seat.row] = 0
        self.acting[index], self.returns[index] = [], {}
        self.rosters[index] = Roster()
        check_mappings("reset", observations=obs)
        masks = self._masks(index)
        for agent in self.copies[index].env.agents:
            self._admit(index, agent, obs, info or {}, masks)
        if not self.acting[index]:
            raise EnvError("agent_missing", "reset() left env.agents empty.", "Fill self.agents in reset().")

    def _masks(self, index: int) -> Mapping[Any, Any]:
        method = mask_method(self.copies[index].env) if self.has_mask_method else None
        masks = method() if method else {}
        check_mappings("action_masks", masks=masks)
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
            own, buffer = entry(obs, agent, "observation"), seat.buffer
            buffer.write(seat.row, own, agent_mask(agent, own, infos, masks))
            if buffer.check:
                buffer.verify(seat.row)
            earned = read_reward(reward, buffer.check)
        except EnvError as error:
            error.agent = str(agent)
            raise
        buffer.live[seat.row] = True
        self.acting[index].append(seat)
        self.rosters[index].left.discard(seat.name)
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
        check_mappings("step", observations=obs, rewards=rewards, terminations=terminations, truncations=truncations)
        newcomers = dict.fromkeys(self.copies[index].env.agents, True)
        infos, masks, returns = infos or {}, self._masks(index), self.returns[index]
        roster = self.rosters[index]
        acted, self.acting[index] = self.acting[index], []
        waited, roster.waiting = roster.waiting, []
        note_infos(self.infos, self.copies[index].info, acted, waited, infos, newcomers)
        for position, seat in enumerate(acted + waited):
            agent, name, _, buffer, row = seat
            off_turn = position >= len(acted)
            try:
                terminated, truncated = terminations.get(agent, False), truncations.get(agent, False)
                if terminated is not False or truncated is not False:
                    terminated = read_flag(terminated, "terminated")
                    truncated = read_flag(truncated, "truncated")
                listed = newcomers.pop(agent, False)
                if terminated or truncated:
                    self._leave(index, seat, obs, infos, masks, truncated and not terminated)
                elif listed:
                    own = entry(obs, agent, "observation")
                    buffer.write(
                        row, own, agent_mask(agent, own, infos, masks) if buffer.spec.actions.num_choices else None
                    )
                    self.acting[index].append(seat)
                    if off_turn:
                        buffer.live[row] = True
                        roster.came_back.add(name)
                else:
                    buffer.live[row] = False
                    roster.waiting.append(seat)
                is_due = not off_turn and (listed or terminated or truncated)
                reward = entry(rewards, agent, "reward") if is_due else rewards.get(agent, 0.0)
                buffer.reward[row] = reward = read_reward(reward, buffer.check)
            except EnvError as error:
                error.agent = name
                raise
            returns[name] += reward
        for agent in newcomers:
            # Some envs go on listing an agent that is done: it has its flag still, or no observation.
            done = terminations.get(agent) or truncations.get(agent)
            if not done and (agent in obs or str(agent) not in roster.left):
                self._admit(index, agent, obs, infos, masks, rewards.get(agent, 0.0))
        if len(acted) + len(waited) < len(self.seats[index]):
            self._pay_unseated(index, acted + waited + self.acting[index], rewards, terminations, truncations)
        if not self.acting[index]:
            # An agent that has taken turns shares the time limit of the others. One that only left is over.
            out_of_time = any(truncations.values()) and not any(terminations.get(seat.agent) for seat in acted)
            for seat in roster.waiting:
                self._leave(index, seat, obs, infos, masks, out_of_time and seat.name in roster.came_back)

    def _leave(self, index: int, seat: Seat, obs: Any, infos: Any, masks: Any, truncated: bool) -> None:
        agent, name, policy, buffer, row = seat
        own, final = obs.get(agent), None
        if own is not None:
            try:
                final = self._final(policy, own, agent_mask(agent, own, infos, masks))
            except EnvError as error:
                error.agent = name
                raise
        elif truncated and name in self.rosters[index].came_back:
            # Nothing newer is known of it than what it last acted on.
            latest = {leaf: array[[row]] for leaf, array in buffer.obs.items()}
            final = latest, None if buffer.mask is None else buffer.mask[[row]]
        buffer.endings.append(Ending(row, final, truncated=truncated and final is not None))
        buffer.live[row] = False
        self.rosters[index].left.add(name)

    def _pay_unseated(self, index: int, paid: Sequence[Seat], rewards: Any, *flags: Any) -> None:
        """A reward before an agent's first turn counts in its return, but follows no action to learn from."""
        left, returns = self.rosters[index].left, self.returns[index]
        settled = left | {seat.name for seat in paid}
        for agent, name, _, buffer, _ in self.seats[index].values():
            if name not in settled and agent in rewards:
                try:
                    reward = read_reward(rewards[agent], buffer.check)
                except EnvError as error:
                    error.agent = name
                    raise
                if reward:
                    returns[name] = returns.get(name, 0.0) + reward
                if any(flag.get(agent) for flag in flags):
                    left.add(name)

    def _episode(self, index: int, total: Any = None) -> Episode:
        returns = dict(self.returns[index])
        if total is not None:
            returns = {agent: total.get(agent, 0.0) for agent in returns}
        mean = sum(returns.values()) / max(len(returns), 1)
        scored = self.scored_agent(self.copies[index].seed) if callable(self.scored_agent) else self.scored_agent
        total = returns.get(scored, 0.0) if scored else mean
        return Episode(index, total, self.copies[index].length, returns)

    def _rows(self, index: int, logged: Any) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for name, buffer in self.buffers.items():
            layout = buffer.spec.actions
            arrays[name] = np.zeros((buffer.rows, layout.width), layout.dtype)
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
