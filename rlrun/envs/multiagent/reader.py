"""Reading a PettingZoo parallel env, whose agents may join, take turns and leave."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.envs.access import mask_method
from rlrun.envs.episode_log import EpisodeLog
from rlrun.envs.multiagent.seats import Roster, Seat, note_infos, policy_specs, seats_of
from rlrun.envs.reader import Reader
from rlrun.envs.spaces.actions import shown_action
from rlrun.envs.spaces.masks import given_mask
from rlrun.envs.step_buffer import EpisodeEnd
from rlrun.guards.diagnostics import EnvError
from rlrun.guards.values import check_result, read_flag, read_reward, summary


class AgentsReader(Reader):
    """An agent that is missing from `agents`, and neither terminated nor truncated, waits for its turn."""

    def __init__(
        self, log: EpisodeLog, check: bool, policies: str | Mapping[str, str], max_action_range: float
    ) -> None:
        env = log.copies[0].env
        super().__init__(policy_specs(env, policies, max_action_range), log, check)
        self.seats = [seats_of(env, self.buffers, index) for index in range(len(self.copies))]
        self.acting: list[list[Seat]] = [[] for _ in self.copies]
        self.rosters = [Roster() for _ in self.copies]
        self.has_mask_method = mask_method(env) is not None

    def for_envs(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> tuple[Any, Any]:
        for_env = {name: self.specs[name].actions.for_env(rows) for name, rows in actions.items()}
        listed = {name: rows.tolist() for name, rows in actions.items()}
        joint = {}
        logged = {}
        for index in active:
            joint[index] = {agent: for_env[policy][row] for agent, _, policy, _, row in self.acting[index]}
            logged[index] = {name: listed[policy][row] for _, name, policy, _, row in self.acting[index]}
        return joint, logged

    def from_log(self, index: int, logged: Any) -> Any:
        return {seat.agent: _from_log(seat, logged) for seat in self.acting[index]}

    def shown(self, logged: Any) -> Any:
        return {
            seat.name: shown_action(_from_log(seat, logged)) for seat in self.seats[0].values() if seat.name in logged
        }

    def read_reset(self, index: int, obs: Any, info: Any) -> None:
        for seat in self.seats[index].values():
            seat.buffer.live[seat.row] = False
            # A bad value from a dropped step must not outlast it in the row of an agent that joins later.
            for array in seat.buffer.obs.values():
                array[seat.row] = 0
        self.acting[index] = []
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
            own = _entry(obs, agent, "observation")
            buffer = seat.buffer
            buffer.write(seat.row, own, _agent_mask(agent, own, infos, masks))
            if buffer.check:
                buffer.verify(seat.row)
            earned = read_reward(reward, buffer.check)
        except EnvError as error:
            error.agent = str(agent)
            raise
        buffer.live[seat.row] = True
        self.acting[index].append(seat)
        self.rosters[index].left.discard(seat.name)
        returns = self.copies[index].returns
        returns[seat.name] = returns.get(seat.name, 0.0) + earned

    def read_step(self, index: int, result: Any) -> bool:
        check_result(result, "step")
        self._record(index, *result)
        return not self.acting[index]

    def _record(self, index: int, obs: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> None:
        check_mappings("step", observations=obs, rewards=rewards, terminations=terminations, truncations=truncations)
        newcomers = dict.fromkeys(self.copies[index].env.agents, True)
        infos = infos or {}
        masks = self._masks(index)
        returns = self.copies[index].returns
        roster = self.rosters[index]
        acted = self.acting[index]
        waited = roster.waiting
        self.acting[index] = []
        roster.waiting = []
        note_infos(self.log.infos, self.copies[index].info, acted, waited, infos, newcomers)
        for position, seat in enumerate(acted + waited):
            agent, name, _, buffer, row = seat
            off_turn = position >= len(acted)
            try:
                terminated = terminations.get(agent, False)
                truncated = truncations.get(agent, False)
                if terminated is not False or truncated is not False:
                    terminated = read_flag(terminated, "terminated")
                    truncated = read_flag(truncated, "truncated")
                listed = newcomers.pop(agent, False)
                if terminated or truncated:
                    self._leave(index, seat, obs, infos, masks, truncated and not terminated)
                elif listed:
                    own = _entry(obs, agent, "observation")
                    buffer.write(
                        row, own, _agent_mask(agent, own, infos, masks) if buffer.spec.actions.num_choices else None
                    )
                    self.acting[index].append(seat)
                    if off_turn:
                        buffer.live[row] = True
                        roster.came_back.add(name)
                else:
                    buffer.live[row] = False
                    roster.waiting.append(seat)
                is_due = not off_turn and (listed or terminated or truncated)
                reward = _entry(rewards, agent, "reward") if is_due else rewards.get(agent, 0.0)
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
        own = obs.get(agent)
        final = None
        if own is not None:
            try:
                final = self.final(policy, own, _agent_mask(agent, own, infos, masks))
            except EnvError as error:
                error.agent = name
                raise
        elif truncated and name in self.rosters[index].came_back:
            # Nothing newer is known of it than what it last acted on.
            latest = {leaf: array[[row]] for leaf, array in buffer.obs.items()}
            final = latest, None if buffer.mask is None else buffer.mask[[row]]
        buffer.endings.append(EpisodeEnd(row, final, truncated=truncated and final is not None))
        buffer.live[row] = False
        self.rosters[index].left.add(name)

    def _pay_unseated(self, index: int, paid: Sequence[Seat], rewards: Any, *flags: Any) -> None:
        """A reward before an agent's first turn counts in its return, but follows no action to learn from."""
        left = self.rosters[index].left
        returns = self.copies[index].returns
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


def _from_log(seat: Seat, logged: Mapping[str, Any]) -> Any:
    layout = seat.buffer.spec.actions
    return layout.for_env(np.full((1, layout.width), logged.get(seat.name, 0), layout.dtype))[0]


def _agent_mask(agent: Any, obs: Any, infos: Mapping[Any, Any], masks: Mapping[Any, Any]) -> Any:
    """An agent's mask: from its observation, its info, or the env's `action_masks`."""
    info = infos.get(agent)
    mask = given_mask(obs, info if isinstance(info, dict) else None)
    return masks.get(agent) if mask is None else mask


def check_mappings(call: str, **parts: Any) -> None:
    """Raise EnvError unless each of the `parts` that `call` returned is a dict by agent."""
    for what, part in parts.items():
        if type(part) is not dict and not isinstance(part, Mapping):
            raise EnvError(
                "step_invalid",
                f"{call}() returned {summary(part)} as its {what}, not a dict by agent.",
                "An env with several agents returns dicts whose keys are its agents.",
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
