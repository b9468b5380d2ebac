"""Copies of a Gymnasium env."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from rlrun.envs.access import apply, attribute
from rlrun.envs.actions import shown_action
from rlrun.envs.copies import MAX_REPLAY_STEPS, FaultPolicy, Make, Seeds
from rlrun.envs.group import EnvGroup
from rlrun.envs.info import NO_AGENT
from rlrun.envs.layers import PLAIN, stack
from rlrun.envs.masks import given_mask
from rlrun.envs.remote import Workers
from rlrun.envs.spec import SOLE_POLICY, PolicySpec
from rlrun.envs.step_buffer import Ending
from rlrun.envs.wrappers.survey import mask_place
from rlrun.guards.records import EnvError
from rlrun.guards.values import ENV_FAILURES, REWARD_LIMIT, as_env_error, check_result, read_flag, read_reward

_LEAST_REWARD = -REWARD_LIMIT
_FLOAT32 = np.dtype(np.float32)


def _choices(env: Any, space: Any) -> dict[int, Any]:
    """Each Discrete action as a NumPy integer, if only Gymnasium's code will see it. Users' code gets an int."""
    inner, *wrappers = stack(env)
    own = type(inner).__module__.startswith("gymnasium.envs.") and all(type(layer) in PLAIN for layer in wrappers)
    if not (own and type(space) is Discrete):
        return {}
    return {int(action): action for action in np.arange(space.start, space.start + space.n)}


class GymGroup(EnvGroup):
    def __init__(self, make: Make, count: int, seeds: Seeds, faults: FaultPolicy) -> None:
        super().__init__(make, count, seeds, faults)
        self.buffer = self.buffers[SOLE_POLICY]
        self.layout = self.buffer.spec.actions
        self.has_mask_method = callable(attribute(self.copies[0].env, "action_masks"))
        leaf = self.buffer.spec.observations.leaves.get("obs")
        # The common case, one Box and no mask, takes a shorter way through `_step`.
        self.plain_shape = leaf.shape if leaf and leaf.kind == "real" and not self.has_mask_method else None
        # Gymnasium's own envs check each action against their space, which is quicker for the integers it samples.
        self._numpy_actions = _choices(self.copies[0].env, self.layout.space)

    def sibling(self) -> EnvGroup:
        return GymGroup(self.make, 1, self.seeds, FaultPolicy())

    def _specs(self, env: Any) -> dict[str, PolicySpec]:
        observations, actions = self._spaces(env)
        return {SOLE_POLICY: PolicySpec(observations, actions, mask_place=apply(env, mask_place))}

    def _spaces(self, env: Any) -> tuple[Any, Any]:
        return env.observation_space, env.action_space

    def _mask(self, index: int, obs: Any, info: Any) -> Any:
        mask = given_mask(obs, info)
        if mask is None and self.has_mask_method:
            return attribute(self.copies[index].env, "action_masks")()
        return mask

    def _begin(self, index: int, obs: Any, info: Any) -> None:
        self.buffer.write(index, obs, self._mask(index, obs, info))
        if self.buffer.check:
            self.buffer.verify(index)

    def _step(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> None:
        buffer, copies, parallel = self.buffer, self.copies, self.parallel
        rows = actions[SOLE_POLICY]
        for_env, logged = self.layout.for_env(rows), rows.tolist()
        if self._numpy_actions:
            for_env = list(map(self._numpy_actions.get, for_env, for_env))
        shape = self.plain_shape if buffer.mask is None else None
        plain, rewards, given = buffer.obs.get("obs", rows), buffer.reward, buffer.given
        tally = self.infos.tally if self.infos.reductions else None
        unsent = self._send(for_env, active) if parallel else None
        for index in active:
            copy = copies[index]
            copy.steps += 1
            copy.length += 1
            if copy.length <= MAX_REPLAY_STEPS:
                copy.actions.append(logged[index])
            try:
                if unsent and index in unsent:
                    raise unsent[index]
                result = copy.env.step_wait() if parallel else copy.env.step(for_env[index])
                if type(result) is not tuple or len(result) != 5 or type(result[4]) is not dict:
                    check_result(result, "step")
                obs, reward, terminated, truncated, info = result
                copy.info.last = info
                if tally:
                    tally(copy.info, NO_AGENT, info)
                if (
                    terminated is False
                    and truncated is False
                    and isinstance(reward, float)
                    and _LEAST_REWARD < reward < REWARD_LIMIT
                    and type(obs) is np.ndarray
                    and obs.shape == shape
                    and (obs.dtype is _FLOAT32 or obs.dtype.kind in "fiub")
                    and not (info and "action_mask" in info)
                ):
                    plain[index] = given[index] = obs
                    rewards[index] = reward
                    copy.total += reward
                    continue
                ended = self._record(index, obs, reward, terminated, truncated, info)
            except ENV_FAILURES as error:
                self._fail(index, as_env_error(error, "step"))
                continue
            if ended:
                self.end_episode(index)

    def _send(self, actions: Any, active: Sequence[int]) -> dict[int, Exception]:
        errors: dict[int, Exception] = {}
        if isinstance(self.make, Workers):
            self.make.step(self.built(), actions, active)
            return errors
        for index in active:
            try:
                self.copies[index].env.step_async(actions[index])
            except Exception as error:
                errors[index] = error
        return errors

    def _record(self, index: int, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> bool:
        """Check and store any step's result. Returns whether the episode has ended."""
        buffer, copy = self.buffer, self.copies[index]
        terminated, truncated = read_flag(terminated, "terminated"), read_flag(truncated, "truncated")
        mask = self._mask(index, obs, info)
        # The observation comes first: a bad reward beside a bad state is usually its echo.
        if terminated or truncated:
            final = self._final(SOLE_POLICY, obs, mask)
        else:
            buffer.write(index, obs, mask)
        try:
            buffer.reward[index] = reward = read_reward(reward, buffer.check)
        except EnvError:
            if buffer.check and not (terminated or truncated):
                buffer.verify(index)
            raise
        copy.total += reward
        if not (terminated or truncated):
            return False
        delayed = self._delayed(index, info) if self.delayed_rewards else None
        buffer.endings.append(Ending(index, final, delayed, truncated=not terminated))
        return True

    def _delayed(self, index: int, info: Any) -> np.ndarray:
        copy = self.copies[index]
        rewards = [read_reward(reward, self.buffer.check) for reward in (info or {}).get("episode_rewards", ())]
        if len(rewards) != copy.length:
            raise EnvError(
                "reward_count",
                f"the environment gave {len(rewards)} rewards for an episode of {copy.length} steps.",
                'With delayed_rewards, put one reward for each step into the last info["episode_rewards"].',
                field="reward",
            )
        copy.total += sum(rewards)
        return np.array(rewards, np.float32)

    def _packed(self, actions: list[Any]) -> Any:
        return np.array(actions, self.layout.dtype)

    def _rows(self, index: int, logged: Any) -> dict[str, np.ndarray]:
        return {SOLE_POLICY: self._packed([logged]).repeat(len(self.copies), axis=0)}

    def _shown(self, logged: Any) -> Any:
        return shown_action(self.layout.for_env(self._packed([logged]))[0])
