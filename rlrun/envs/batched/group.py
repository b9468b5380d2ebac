"""A vector env as an EnvGroup: its restarts, its faults, and the log that brings it back."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.envs import access
from rlrun.envs.batched import results, traits
from rlrun.envs.batched.results import CopyError
from rlrun.envs.batched.stepping import SteppedBatch
from rlrun.envs.copies import Copy, Episode, FaultPolicy, Make, Seeds
from rlrun.envs.spec import SOLE_POLICY
from rlrun.envs.step_buffer import Ending
from rlrun.errors import UsageError
from rlrun.guards.records import Fault, Record
from rlrun.guards.values import ENV_FAILURES, as_env_error

# Bound a checkpoint's size and the time of a resume: steps of all copies together, and the bytes of their actions.
MAX_LOGGED_STEPS, MAX_LOGGED_BYTES = 1_000_000, 32 << 20
# Copy i is commonly seeded with seed + i, and simulators in C take 32-bit integers.
SEED_RANGE = 2**31 - 2**20


class BatchGroup(SteppedBatch):
    """The seed of the latest reset of all copies, and all actions since, restore or reproduce the batch."""

    can_pause = False

    def __init__(self, make: Make, seeds: Seeds, faults: FaultPolicy, evaluating: bool = False) -> None:
        super().__init__(make, 0, seeds, faults)
        self.evaluating = evaluating
        self.time_limit = traits.batch_time_limit(self.batch.env)
        self.delayed_rewards = bool(traits.outermost(self.batch.env, "delayed_rewards"))
        self.log: bytearray | None = bytearray()  # None once it has grown too long
        self._latest_infos: Any = None
        self._unplaced = False  # no copy is known to have caused the fault at hand

    def built(self) -> list[Any]:
        return [self.batch.env] if self.copies else []

    def render(self) -> Any:
        frames = self.batch.env.render()
        return frames[0] if isinstance(frames, list | tuple) or np.ndim(frames) == 4 else frames

    def start(self) -> None:
        self._restart(0)

    def _restart(self, index: int) -> None:
        """All copies begin a new episode."""
        while True:
            seed = self.seeds(0, self.copies[0].episodes) % SEED_RANGE
            self.counts.episodes += 1
            try:
                return self.reset(0, seed)
            except ENV_FAILURES as error:
                self._blame(error, "reset")
                self._rebuild(self.batch)

    def reset(self, index: int, seed: int) -> None:
        self.log = bytearray()
        self._reset_all(seed)

    def step(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> None:
        live, rows = self.buffer.live, actions[SOLE_POLICY]
        wanted = None if len(active) == len(live) else self._rows_of(active)
        if wanted is not None:
            live &= wanted
        self.idle_steps += len(active) - int(np.count_nonzero(live))
        self.counts.steps += live
        self.counts.length += live
        self._note(rows)
        try:
            self._advance(rows, wanted)
        except ENV_FAILURES as error:
            self._drop(error)
        else:
            self._restart_if_idle()

    def episode_so_far(self, index: int) -> Episode:
        self._note_info(index, results.info_of(self._latest_infos, index, len(self.copies)))
        return self._ended(index)

    def end_episode(self, index: int) -> None:
        self._report(index, results.info_of(self._latest_infos, index, len(self.copies)))
        self._clear(self._rows_of([index]))
        self.buffer.live[index] = False
        self._restart_if_idle()

    def _restart_if_idle(self) -> None:
        if not self.counts.length.any() and not self.buffer.live.all():
            self._restart(0)

    def _drop(self, error: BaseException) -> None:
        """Stop the run, or leave out the step of every copy and restart them all."""
        index = self._blame(error, "step")
        if self.on_drop:
            for blamed in np.flatnonzero(self.counts.length).tolist() if index is None else [index]:
                if self.counts.length[blamed]:
                    self.copies[blamed].info.last = None  # it is an earlier episode's
                    self.on_drop(self._ended(blamed))
        self.buffer.endings[:] = [Ending(row, dropped=True) for row in range(len(self.copies))]
        if not isinstance(error, CopyError):  # it may have been left halfway through a step
            self._rebuild(self.batch)
        self._restart(0)

    def _blame(self, error: BaseException, call: str) -> int | None:
        """Raise the fault, unless the run may survive it. Returns the copy, if that is known."""
        index = error.index if isinstance(error, CopyError) else traits.copy_that_raised(self.batch.env, error)
        self._unplaced = index is None
        try:
            self._survive(index or 0, error.error if isinstance(error, CopyError) else as_env_error(error, call))
        finally:
            self._unplaced = False
        return index

    def _reset_failed(self, index: int, error: BaseException) -> None:
        self._blame(error, "reset")

    def locate(self, index: int, record: Record) -> Fault:
        fault = super().locate(index, record)
        if self._unplaced:
            record.env_index = record.env_step = record.episode = None
            record.before = f"all {len(self.copies):,} copies had been reset {self.batch.length:,} steps earlier"
        elif self.counts.length[index]:
            record.last_action = self._shown(self._latest_actions[index].tolist())
        return fault

    def _note(self, rows: np.ndarray) -> None:
        self._latest_actions = rows
        self.batch.length += 1
        if self.log is None:
            return
        self.log += rows.astype(self.layout.dtype, copy=False).tobytes()
        if self.batch.length * len(rows) > MAX_LOGGED_STEPS or len(self.log) > MAX_LOGGED_BYTES:
            self.log = None
            if self.faults.warn and not self.evaluating:
                message = (
                    "a vector env is restored by repeating all its steps since its copies were last reset together, "
                    f"and {self.batch.length * len(rows):,} are too many to keep. From here on, a resumed run begins "
                    "fresh episodes and differs from an uninterrupted one, and explain cannot replay a fault."
                )
                hint = "Training is not affected. For exact resumes, give env.id a single env, with sync or async."
                self.faults.warn(Record("env_not_replayable", message, hint, "env"))

    def _log(self, copy: Copy) -> dict[str, Any]:
        batch = self.batch
        actions: np.ndarray | None = None
        if self.log is not None and batch.history.whole:
            shape = (batch.length, len(self.copies), self.layout.width)
            actions = np.frombuffer(self.log, self.layout.dtype).reshape(shape).copy()
        log = {"seed": batch.seed, "actions": actions, "copies": len(self.copies)}
        return log | ({"history": batch.history.state_dict()} if batch.history else {})

    def _holder(self, index: int) -> Copy:
        return self.batch

    def _repeat(self, index: int, logged: Any) -> None:
        self.step({SOLE_POLICY: np.asarray(logged)}, range(len(self.copies)))
        self.finished.clear()
        self.buffer.endings.clear()

    def _fingerprint(self, index: int) -> str:
        arrays = (*self.buffer.obs.values(), self.buffer.live, self.counts.length, self.counts.total)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def state_dict(self) -> dict[str, Any]:
        # In the form of ordinary copies that cannot be replayed, since a resume may change env.vectorization.
        copies = [
            {"steps": c.steps, "episodes": c.episodes, "strikes": c.strikes, "actions": None} for c in self.copies
        ]
        batch = self._log(self.batch) | {"fingerprint": self._fingerprint(0)}
        return {"copies": copies, "batch": batch, "resets": self.resets, "between_episodes": self.between_episodes()}

    def load_state_dict(self, state: dict[str, Any], replay: bool = True) -> int:
        stored = state.get("batch", {"actions": None})
        restored = replay and self._restored(0, stored)
        for copy, counts in zip(self.copies, state["copies"], strict=True):
            copy.steps = counts["steps"]
            copy.episodes = counts["episodes"]
            copy.strikes = counts["strikes"]
        if not restored:
            self._begin_afresh(0, stored, state, replay)
        self.resets = state["resets"]
        return 0 if restored else len(self.copies)

    def between_episodes(self) -> list[dict[str, Any]]:
        return [self.batch.history.present(self.batch.env)]

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each copy's own where the copies are envs, and else the vector env's, once for each."""
        if self._is_of_copies(name):
            return tuple(self._reach(0, access.call, "get_attr", access.packed(((name,), {}), name)))
        return (self._reach(0, access.get_attr, name),) * self.num_envs

    def set_attr(self, name: str, values: Any) -> None:
        what = f"The value for {name}"
        if self._is_of_copies(name):
            self._change(0, True, "set_attr", access.packed(((name, values), {}), what))
            return
        if isinstance(values, list | tuple):
            if len(values) != self.num_envs or len({access.packed(value, what) for value in values}) > 1:
                raise UsageError(
                    f"set_attr({name!r}, ...) takes a list or tuple as one value for each copy, but this vector env "
                    "has one attribute for them all. Pass an array, or [value] * envs.num_envs."
                )
            values = values[0]
        self._change(0, False, name, access.packed(values, what))

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        what = f"An argument of {name}()"
        if self._is_of_copies(name):
            return tuple(self._change(0, True, "call", access.packed(((name, *args), kwargs), what)))
        return (self._change(0, True, name, access.packed((args, kwargs), what)),) * self.num_envs

    def _is_of_copies(self, name: str) -> bool:
        return bool(self._reach(0, traits.each_has, name))
