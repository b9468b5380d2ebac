"""Between a policy's arrays and an env: actions in the env's form, and what it returns checked and put into buffers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv

from rlrun.config.sections.model import MAX_ACTION_RANGE
from rlrun.envs.access import apply, attribute
from rlrun.envs.episode_log import EpisodeLog
from rlrun.envs.info import NO_AGENT, plain_data
from rlrun.envs.layers import PLAIN, stack
from rlrun.envs.spaces.actions import shown_action
from rlrun.envs.spaces.masks import given_mask
from rlrun.envs.spaces.spec import SOLE_POLICY, PolicySpec
from rlrun.envs.step_buffer import EpisodeEnd, StepBuffer
from rlrun.envs.wrappers.masks import mask_place
from rlrun.guards.diagnostics import EnvError
from rlrun.guards.values import REWARD_LIMIT, check_result, read_flag, read_reward

_LEAST_REWARD = -REWARD_LIMIT
_FLOAT32 = np.dtype(np.float32)


class Reader(ABC):
    """Knows one interface of envs, such as Gymnasium's. Its methods raise EnvError for what an env does wrong."""

    def __init__(self, specs: dict[str, PolicySpec], log: EpisodeLog, check: bool) -> None:
        self.specs = specs
        self.log = log
        self.copies = log.copies
        self.buffers = {name: StepBuffer(spec, len(log.copies) * spec.slots, check) for name, spec in specs.items()}
        self._finals = {name: StepBuffer(spec, 1, check) for name, spec in specs.items()}

    @abstractmethod
    def for_envs(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> tuple[Any, Any]:
        """By each active copy's index, its action as the env takes it and as the log of actions holds it."""

    @abstractmethod
    def from_log(self, index: int, logged: Any) -> Any:
        """An entry of a copy's log of actions as its env takes it."""

    @abstractmethod
    def shown(self, logged: Any) -> Any:
        """An entry of a log of actions as the env got it, in plain lists."""

    @abstractmethod
    def read_reset(self, index: int, obs: Any, info: Any) -> None:
        """Take in what a copy's reset returned."""

    @abstractmethod
    def read_step(self, index: int, result: Any) -> bool:
        """Take in what a copy's step returned. Returns whether its episode has ended."""

    def packed(self, actions: list[Any]) -> Any:
        """A log of actions as a checkpoint holds it."""
        return list(actions)

    def final(self, policy: str, obs: Any, mask: Any) -> Any:
        """A checked copy of an episode's last observation and mask."""
        buffer = self._finals[policy]
        buffer.write(0, obs, mask, live=False)
        if buffer.check:
            buffer.verify(0)
        return buffer.snapshot()


MakeReader = Callable[[EpisodeLog, bool], Reader]  # from a log whose copies are built, and whether to check values


class GymReader(Reader):
    """For envs with one agent."""

    def __init__(self, log: EpisodeLog, check: bool, max_action_range: float = MAX_ACTION_RANGE) -> None:
        env = log.copies[0].env
        prefix = "single_" if isinstance(env, VectorEnv) else ""
        spaces = getattr(env, f"{prefix}observation_space"), getattr(env, f"{prefix}action_space")
        spec = PolicySpec(*spaces, mask_place=apply(env, mask_place), max_action_range=max_action_range)
        super().__init__({SOLE_POLICY: spec}, log, check)
        self.buffer = self.buffers[SOLE_POLICY]
        self.layout = spec.actions
        self._has_mask_method = callable(attribute(env, "action_masks"))
        self._delayed_rewards = bool(attribute(env, "delayed_rewards"))
        self._numpy_actions = _numpy_actions(env, self.layout.space)
        # The common case, one Box and no mask, takes a shorter way through `read_step`.
        leaf = spec.observations.leaves.get("obs")
        self._plain_shape = leaf.shape if leaf and leaf.kind == "real" and not self._has_mask_method else None

    def for_envs(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> tuple[Any, Any]:
        rows = actions[SOLE_POLICY]
        for_env = self.layout.for_env(rows)
        if self._numpy_actions:
            for_env = list(map(self._numpy_actions.get, for_env, for_env))
        return for_env, rows.tolist()

    def from_log(self, index: int, logged: Any) -> Any:
        return self.layout.for_env(self.packed([logged]))[0]

    def shown(self, logged: Any) -> Any:
        return shown_action(self.from_log(0, logged))

    def packed(self, actions: list[Any]) -> Any:
        return np.array(actions, self.layout.dtype)

    def read_reset(self, index: int, obs: Any, info: Any) -> None:
        self.buffer.write(index, obs, self._mask(index, obs, info))
        if self.buffer.check:
            self.buffer.verify(index)

    def read_step(self, index: int, result: Any) -> bool:
        if type(result) is not tuple or len(result) != 5 or type(result[4]) is not dict:
            check_result(result, "step")
        obs, reward, terminated, truncated, info = result
        copy = self.copies[index]
        buffer = self.buffer
        copy.info.last = info
        if self.log.infos.reductions:
            self.log.infos.tally(copy.info, NO_AGENT, info)
        if (
            terminated is False
            and truncated is False
            and isinstance(reward, float)
            and _LEAST_REWARD < reward < REWARD_LIMIT
            and type(obs) is np.ndarray
            and obs.shape == self._plain_shape
            and (obs.dtype is _FLOAT32 or obs.dtype.kind in "fiub")
            and buffer.mask is None
            and not (info and "action_mask" in info)
        ):
            buffer.obs["obs"][index] = buffer.given[index] = obs
            buffer.reward[index] = reward
            copy.total += reward
            return False
        return self._read_any_step(index, obs, reward, terminated, truncated, info)

    def _read_any_step(self, index: int, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> bool:
        buffer = self.buffer
        terminated = read_flag(terminated, "terminated")
        ended = read_flag(truncated, "truncated") or terminated
        mask = self._mask(index, obs, info)
        # The observation comes first: a bad reward beside a bad state is usually its echo.
        if ended:
            final = self.final(SOLE_POLICY, obs, mask)
        else:
            buffer.write(index, obs, mask)
        try:
            buffer.reward[index] = reward = read_reward(reward, buffer.check)
        except EnvError:
            if buffer.check and not ended:
                buffer.verify(index)
            raise
        self.copies[index].total += reward
        if buffer.infos is not None:
            buffer.infos[index] = plain_data(info or {})
        if ended:
            delayed = self.read_delayed_rewards(index, info) if self._delayed_rewards else None
            buffer.endings.append(EpisodeEnd(index, final, delayed, truncated=not terminated))
        return ended

    def _mask(self, index: int, obs: Any, info: Any) -> Any:
        mask = given_mask(obs, info)
        if mask is None and self._has_mask_method:
            return attribute(self.copies[index].env, "action_masks")()
        return mask

    def read_delayed_rewards(self, index: int, info: Any) -> np.ndarray:
        """The rewards of all steps, from the last info of an episode. They are added to its return."""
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


def _numpy_actions(env: Any, space: Any) -> dict[int, Any]:
    """Each Discrete action as a NumPy integer, which Gymnasium's own envs check sooner. Users' code gets an int."""
    inner, *wrappers = stack(env)
    own = type(inner).__module__.startswith("gymnasium.envs.") and all(type(layer) in PLAIN for layer in wrappers)
    if not (own and type(space) is Discrete):
        return {}
    return {int(action): action for action in np.arange(space.start, space.start + space.n)}
