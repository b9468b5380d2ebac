"""Stepping copies that are env objects of their own."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.envs import access
from rlrun.envs.drivers.base import Driver
from rlrun.envs.episode_log import MAX_REPLAY_STEPS, SubEnv
from rlrun.envs.step_buffer import EpisodeEnd
from rlrun.errors import UsageError
from rlrun.guards.values import ENV_FAILURES, check_result


class LocalDriver(Driver):
    """Steps them in turn. Envs with `step_async` and `step_wait`, such as external programs, work at the same time."""

    def _build(self, count: int) -> None:
        self.copies.extend(SubEnv(self._made()) for _ in range(count))
        env = self.copies[0].env
        self.parallel = self.parallel or hasattr(env, "step_async")
        self.delayed_rewards = bool(access.attribute(env, "delayed_rewards"))
        self.time_limit = access.time_limit(env)

    def _rebuild(self, index: int) -> None:
        self.copies[index].env = self._made()

    def step(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> None:
        for_envs, logged = self.reader.for_envs(actions, active)
        self._step_each(for_envs, logged, active)
        if self.faults.check:
            for buffer in self.reader.buffers.values():
                if not buffer.sound():
                    for index, error in buffer.bad_copies(range(len(self.copies))):
                        self._fail(index, error)

    def repeat(self, index: int, logged: Any) -> None:
        """It touches no other copy's rows, so that a resume takes no longer for each step with many copies."""
        self._step_each({index: self.reader.from_log(index, logged)}, {index: logged}, [index])
        for buffer in self.reader.buffers.values() if self.faults.check else ():
            for _, error in buffer.bad_copies([index]):
                self._fail(index, error)

    def _step_each(self, actions: Any, logged: Any, active: Sequence[int]) -> None:
        copies = self.copies
        read_step = self.reader.read_step
        parallel = self.parallel
        unsent = self._send(actions, active) if parallel else None
        for index in active:
            copy = copies[index]
            copy.steps += 1
            copy.length += 1
            if copy.length <= MAX_REPLAY_STEPS:
                copy.actions.append(logged[index])
            try:
                if unsent and index in unsent:
                    raise unsent[index]
                ended = read_step(index, copy.env.step_wait() if parallel else copy.env.step(actions[index]))
            except ENV_FAILURES as error:
                self._fail(index, error)
                continue
            if ended:
                self.end_episode(index)

    def _send(self, actions: Any, active: Sequence[int]) -> dict[int, Exception]:
        """Set the copies to work. Returns what went wrong, by copy."""
        errors: dict[int, Exception] = {}
        for index in active:
            try:
                self.copies[index].env.step_async(actions[index])
            except Exception as error:
                errors[index] = error
        return errors

    def _fail(self, index: int, error: BaseException) -> None:
        """A step went wrong: stop the run, or drop the step and restart the copy."""
        self.blame(index, error, "step")
        self.log.drop(index)
        self._drop_step(index)

    def _drop_step(self, index: int) -> None:
        for buffer in self.reader.buffers.values():
            buffer.endings.extend(EpisodeEnd(row, dropped=True) for row in buffer.rows_of(index))
        if self._is_broken(index):
            self.rebuild(index)
        self.restart(index)

    def reset(self, index: int, seed: int) -> None:
        self.copies[index].begin(seed)
        result = self._reset_env(index, seed)
        check_result(result, "reset")
        self.reader.read_reset(index, *result)

    def end_episode(self, index: int) -> None:
        self.log.finish(index)
        self.restart(index)

    def logged_actions(self, index: int) -> Any:
        copy = self.copies[index]
        return self.reader.packed(copy.actions) if len(copy.actions) == copy.length else None

    def fingerprint(self, index: int) -> str:
        _, total, length, by_agent, *_ = self.log.as_played(index)
        # Stored checkpoints hold digests of this very text.
        digest = hashlib.sha256(f"Episode(copy={index}, {total=}, {length=}, {by_agent=})".encode())
        for buffer in self.reader.buffers.values():
            rows = [row for row in buffer.rows_of(index) if buffer.live[row]]
            for array in buffer.obs.values():
                digest.update(array[rows].tobytes())
        return digest.hexdigest()

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return tuple(self.reach(index, access.apply, access.get_attr, name) for index in self.holders)

    def set_attr(self, name: str, values: Any) -> None:
        what = f"The value for {name}"
        count = len(self.copies)
        if not isinstance(values, list | tuple):
            payloads = [access.packed(values, what)] * count
        elif len(values) == count:
            payloads = [access.packed(value, what) for value in values]
        else:
            raise UsageError(
                f"set_attr({name!r}, ...) takes a list or tuple as one value for each of the {count} copies, "
                f"but got {len(values)}. To give all of them the same one, pass [value] * envs.num_envs."
            )
        for index, payload in enumerate(payloads):
            self.change(index, False, name, payload)

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        payload = access.packed((args, kwargs), f"An argument of {name}()")
        return tuple(self.change(index, True, name, payload) for index in self.holders)
