"""Reading the whole state of an env with several agents, for a central critic."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.envs import access
from rlrun.envs.episode_log import EpisodeLog
from rlrun.envs.multiagent.reader import AgentsReader
from rlrun.guards.diagnostics import EnvError
from rlrun.guards.values import OBSERVATION_LIMIT, as_env_error, as_numbers, check_numbers, summary

MAX_STATE_SIZE = 100_000
OTHER_INPUT = "or set algo.critic_input=observations"


class CentralStateReader(AgentsReader):
    """Fills each buffer's `state`. `source` is `state`, `observations`, or `auto` for the first that the env has."""

    def __init__(self, log: EpisodeLog, check: bool, source: str, **settings: Any) -> None:
        super().__init__(log, check, **settings)
        self.check = check
        self.source = source

    def read_reset(self, index: int, obs: Any, info: Any) -> None:
        super().read_reset(index, obs, info)
        if self.source == "auto":
            self.source = "observations" if access.apply(self.copies[index].env, env_state) is None else "state"
        self._show(index, self._state(index))

    def _record(self, index: int, obs: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> None:
        before = [(buffer, len(buffer.endings)) for buffer in self.buffers.values()]
        super()._record(index, obs, rewards, terminations, truncations, infos)
        cut = [(b, at) for b, start in before for at in range(start, len(b.endings)) if b.endings[at].truncated]
        if self.acting[index] or cut:
            state = self._state(index)
            self._show(index, state)
            for buffer, at in cut:
                buffer.endings[at] = buffer.endings[at]._replace(state=state)

    def _state(self, index: int) -> np.ndarray:
        if self.source == "observations":
            return self._observations(index)
        state = access.apply(self.copies[index].env, env_state)
        if state is None:
            raise EnvError("state_invalid", "the env has no state().", f"Define it, {OTHER_INPUT}.", field="state")
        if self.check:
            check_numbers(state, "state", OBSERVATION_LIMIT, "state")
        return state.astype(np.float32)

    def _observations(self, index: int) -> np.ndarray:
        """Each agent's latest observation in this episode, with indices one-hot, and whether it is to act."""
        parts = []
        for seat in self.seats[index].values():
            buffer = seat.buffer
            last = [end.final[0] for end in buffer.endings if end.row == seat.row and end.final]
            is_cut = bool(last) and not buffer.live[seat.row] and seat.name in self.rosters[index].left
            for leaf in buffer.spec.observations.leaves.values():
                values = last[-1][leaf.name][0] if is_cut else buffer.obs[leaf.name][seat.row]
                parts.append(_one_hot(leaf.space, values) if leaf.kind == "index" else values.ravel())
            parts.append(np.array([buffer.live[seat.row] or is_cut]))
        return np.concatenate(parts, dtype=np.float32)

    def _show(self, index: int, state: np.ndarray) -> None:
        if len(state) > MAX_STATE_SIZE:
            message = f"the central critic's input has {len(state):,} numbers, and its limit is {MAX_STATE_SIZE:,}."
            hint = "Return fewer from the env's state(), choose another algo.critic_input, or set algo.baseline=critic."
            raise EnvError("state_invalid", message, hint, field="state")
        for buffer in self.buffers.values():
            if buffer.state is None:
                buffer.state = np.zeros((buffer.rows, len(state)), np.float32)
            if len(state) != buffer.state.shape[1]:
                message = f"the env's state() gave {len(state)} numbers, and at first {buffer.state.shape[1]}."
                raise EnvError("state_invalid", message, f"Pad it to one size, {OTHER_INPUT}.", field="state")
            buffer.state[index * buffer.spec.slots : (index + 1) * buffer.spec.slots] = state


def _one_hot(space: Any, values: np.ndarray) -> np.ndarray:
    # The zeros of an agent that has not joined may lie outside the space.
    return np.asarray(spaces.flatten(space, values)) if values in space else np.zeros(spaces.flatdim(space))


def env_state(env: Any) -> np.ndarray | None:
    """The env's `state()` as one vector, or None if it has none."""
    method = getattr(env, "state", None)
    try:
        state = method() if callable(method) else None
    except Exception as error:
        # PettingZoo's own state() reads `metadata` to word its NotImplementedError.
        if isinstance(error, NotImplementedError) or (isinstance(error, AttributeError) and error.name == "metadata"):
            return None
        raise as_env_error(error, "state") from error
    return None if state is None else _flat(state)


def _flat(state: Any) -> np.ndarray:
    if isinstance(state, Mapping | tuple):
        return np.concatenate([_flat(part) for part in (state.values() if isinstance(state, Mapping) else state)])
    array = as_numbers(state)
    if array.dtype.kind not in "biuf":
        message = f"the env's state() gave {summary(state)}, not numbers."
        raise EnvError("state_invalid", message, f"Return an array, {OTHER_INPUT}.", field="state")
    return array.ravel()
