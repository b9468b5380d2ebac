"""Stepping a vector env in each of its autoreset modes, so that no transition spans two episodes."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array

from rlrun.envs import access
from rlrun.envs.drivers.base import Driver
from rlrun.envs.drivers.vector import results, traits
from rlrun.envs.drivers.vector.envpool import fixed_seed, is_pool
from rlrun.envs.drivers.vector.results import CopyError
from rlrun.envs.drivers.vector.score import Scores
from rlrun.envs.episode_log import SubEnv
from rlrun.envs.history import History
from rlrun.envs.info import NO_AGENT, EpisodeInfo, plain_data
from rlrun.envs.layers import bare
from rlrun.envs.reader import GymReader
from rlrun.envs.spaces.masks import given_mask
from rlrun.envs.spaces.spec import SOLE_POLICY
from rlrun.envs.step_buffer import EpisodeEnd, StepBuffer
from rlrun.envs.wrappers.score import OWN_SCORE
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, EnvError, Fault
from rlrun.guards.values import ENV_FAILURES, as_env_error

# Bound a checkpoint's size and the time of a resume: steps of all copies together, and the bytes of their actions.
MAX_LOGGED_STEPS = 1_000_000
MAX_LOGGED_BYTES = 32 << 20
# Copy i is commonly seeded with seed + i, and simulators in C take 32-bit integers.
SEED_RANGE = 2**31 - 2**20


def _entry_of(array: str) -> Any:
    def write(copy: "_BatchedSubEnv", value: Any) -> None:
        getattr(copy.driver, array)[copy.index] = value

    return property(lambda copy: getattr(copy.driver, array).item(copy.index), write)


class _BatchedSubEnv(SubEnv):
    """Its counts lie in the driver's arrays, so that a step runs no Python for each copy."""

    steps = _entry_of("steps")
    episodes = _entry_of("episodes")
    length = _entry_of("lengths")
    total = _entry_of("totals")

    def __init__(self, env: Any, history: History, driver: "VectorDriver", index: int) -> None:
        self.driver = driver
        self.index = index
        super().__init__(env, history)


class VectorDriver(Driver):
    """A vector env can neither pause nor restart one copy, so a row is `live` only while its steps count.

    It is not while a next-step env resets it, nor from when it is left out or cut short until its next episode.
    Once no live row is in mid-episode, all are reset rather than waited for. The seed of the latest such reset, and
    all actions since, restore or reproduce the env.
    """

    batched = True
    reader: GymReader

    def _build(self, count: int) -> None:
        """The env decides how many copies there are."""
        env = self._made()
        self.steps = np.zeros(env.num_envs, np.int64)
        self.episodes = np.zeros(env.num_envs, np.int64)
        self.lengths = np.zeros(env.num_envs, np.int64)
        self.totals = np.zeros(env.num_envs)
        history = History()
        self.copies.extend(_BatchedSubEnv(env, history, self, index) for index in range(env.num_envs))
        self._attach(env)
        self.resetting = np.zeros(env.num_envs, bool)  # the rows whose next step is a reset
        self.declared_mode = traits.autoreset_mode(env)
        self.mode = self.declared_mode or AutoresetMode.NEXT_STEP
        self.time_limit = traits.batch_time_limit(env)
        self.delayed_rewards = bool(traits.outermost(env, "delayed_rewards"))
        self.ignores_seeds = is_pool(bare(env.unwrapped))
        self._position = 0
        self._actions: bytearray | None = bytearray()  # None once they are too many
        self._latest_infos: Any = None
        if not self.declared_mode:
            message = "the vector env does not say how it resets, so it is taken to do so on the step after an end."
            self.warn(Diagnostic("autoreset_undeclared", message, traits.DECLARE_MODE, "env"))
        if self.ignores_seeds:
            self.warn(fixed_seed())

    def _rebuild(self, index: int) -> None:
        self._attach(self._made())

    def _attach(self, env: Any) -> None:
        self.env = env
        self.masks = traits.batch_masks(env)
        self.scores = Scores(env) if isinstance(env, VectorWrapper) else None
        for copy in self.copies:
            copy.env = env

    @cached_property
    def buffer(self) -> StepBuffer:
        """That of the one policy."""
        return self.reader.buffer

    def position(self, index: int) -> int:
        return self._position

    def _next_seed(self, index: int) -> int:
        self.episodes[1:] += 1
        return self.log.next_seed(0) % SEED_RANGE

    def reset(self, index: int, seed: int) -> None:
        everyone = np.ones(len(self.copies), bool)
        self._position = 0
        self._actions = bytearray()
        self.resetting = ~everyone
        for copy in self.copies:
            copy.seed = seed
        self._clear(everyone)
        obs, infos = results.unpacked(self._reset_env(0, seed), "reset")
        self._show(obs, infos, over=~everyone)
        self.buffer.live[:] = True

    def step(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> None:
        live = self.buffer.live
        wanted = None if len(active) == len(live) else self._rows_of(active)
        if wanted is not None:
            live &= wanted
        self.idle_steps += len(active) - int(np.count_nonzero(live))
        self.steps += live
        self.lengths += live
        self._log_actions(actions[SOLE_POLICY])
        try:
            self._advance(actions[SOLE_POLICY], wanted)
        except ENV_FAILURES as error:
            self._drop_step(error)
        else:
            self._restart_if_idle()

    def repeat(self, index: int, logged: Any) -> None:
        self.step({SOLE_POLICY: np.asarray(logged)}, range(len(self.copies)))

    def _advance(self, rows: np.ndarray, wanted: np.ndarray | None) -> None:
        """One step of the env. `wanted` are the rows that may go live again, if not all."""
        buffer = self.buffer
        count = len(rows)
        obs, reward, terminated, truncated, infos = results.unpacked(self.env.step(self._for_env(rows)), "step")
        terminated = results.read_flags(terminated, "terminated", count)
        ended = terminated | results.read_flags(truncated, "truncated", count)
        # The observation comes first: a bad reward beside a bad state is usually its echo.
        self._show(obs, infos, over=ended & (self.mode is not AutoresetMode.SAME_STEP))
        any_ended = ended.any()
        endings = self._endings(ended, terminated, infos) if any_ended else []
        rewards = results.read_rewards(reward, buffer.live, buffer.check)
        buffer.reward[:] = rewards
        self.totals += rewards
        if self.log.infos.reductions:
            for index in np.flatnonzero(buffer.live & ~ended).tolist():
                self.log.infos.tally(self.copies[index].info, NO_AGENT, results.info_of(infos, index, count))
        self._latest_infos = infos
        if buffer.infos is not None:
            last = {ending.row: info for ending, info in endings}
            buffer.infos = [plain_data(last.get(row, results.info_of(infos, row, count))) for row in range(count)]
        for ending, info in endings:
            self._finish(ending, info)
        if any_ended or self.resetting.any():
            self._turn_over(ended, wanted)

    def _for_env(self, rows: np.ndarray) -> Any:
        space = self.reader.layout.space
        if isinstance(space, spaces.Discrete):
            return (rows[:, 0] + space.start).astype(space.dtype, copy=False)
        actions = self.reader.layout.for_env(rows)
        if isinstance(actions, np.ndarray):
            return actions
        batch: Any = create_empty_array(space, len(rows))
        return concatenate(space, actions, batch)

    def _show(self, obs: Any, infos: Any, over: np.ndarray, chosen: np.ndarray | None = None) -> None:
        results.write_observations(self.buffer, obs, chosen)
        masks = results.observed_masks(obs, len(over))
        if masks is None:
            masks = results.info_masks(infos, len(over))
        if masks is None and self.masks:
            masks = self.masks()
        results.write_masks(self.buffer, masks, over, chosen)

    def _endings(
        self, ended: np.ndarray, terminated: np.ndarray, infos: Any
    ) -> list[tuple[EpisodeEnd, dict[Any, Any]]]:
        """Those of the live rows, each with its episode's last info."""
        endings = []
        for index in np.flatnonzero(ended).tolist():
            info = results.info_of(infos, index, len(ended))
            try:
                final, info = self._last_seen(index, info, bool(terminated[index]))
            except EnvError as error:
                raise CopyError(index, error) from None
            if self.buffer.live[index]:
                endings.append((EpisodeEnd(index, final, truncated=not terminated[index]), info))
        return endings

    def _last_seen(self, index: int, info: dict[Any, Any], terminated: bool) -> tuple[Any, dict[Any, Any]]:
        """An episode's last observation and mask, and its last info."""
        buffer = self.buffer
        obs = next((info[key] for key in results.FINAL_OBS if info.get(key) is not None), None) if info else None
        if self.mode is AutoresetMode.SAME_STEP:
            info = info.get(results.FINAL_INFO, info) or {}
            if obs is None and not terminated:
                raise EnvError(
                    "final_obs_missing",
                    'the vector env resets in the same step, but gave no info["final_obs"] at a time limit.',
                    "Put each ended copy's last observation there: the critic must value it, and not the next one.",
                    field="final_obs",
                )
            return None if obs is None else self.reader.final(SOLE_POLICY, obs, given_mask(obs, info)), info
        if self.resetting[index]:
            raise self._other_mode("ended an episode on the step that should have reset it")
        if obs is not None:
            raise self._other_mode('gave info["final_obs"], as an env does that has already been reset')
        last = {name: array[index : index + 1].copy() for name, array in buffer.obs.items()}
        return (last, None if buffer.mask is None else buffer.mask[index : index + 1].copy()), info

    def _other_mode(self, symptom: str) -> EnvError:
        said = "declares" if self.declared_mode else "is taken to have"
        message = f"the vector env {said} the autoreset mode {self.mode.name}, but {symptom}."
        return EnvError("autoreset_mismatch", message, traits.DECLARE_MODE, field="autoreset_mode")

    def _finish(self, ending: EpisodeEnd, info: Mapping[Any, Any]) -> None:
        index = ending.row
        copy = self.copies[index]
        if self.delayed_rewards:
            before = copy.total
            try:
                ending = ending._replace(rewards=self.reader.read_delayed_rewards(index, info))
            except EnvError as error:
                raise CopyError(index, error) from None
            if self.scores:
                self.scores.totals[:, index] += copy.total - before
        if self.log.infos.reductions:
            self.log.infos.tally(copy.info, NO_AGENT, info)
        self.buffer.endings.append(ending)
        self._note_info(index, info)
        self.log.finish(index)

    def update(self, index: int) -> None:
        self._note_info(index, results.info_of(self._latest_infos, index, len(self.copies)))

    def _note_info(self, index: int, info: Mapping[Any, Any]) -> None:
        copy = self.copies[index]
        if self.scores:
            info = {**info, OWN_SCORE: self.scores.of(index, copy.total, info.get(OWN_SCORE))}
        copy.info.last = info

    def _turn_over(self, ended: np.ndarray, wanted: np.ndarray | None) -> None:
        begun = ended
        if self.mode is AutoresetMode.NEXT_STEP:
            begun = self.resetting
            self.resetting = ended
        self._clear(ended | begun)
        self.episodes += begun
        if self.mode is AutoresetMode.DISABLED:
            # A new dict and array, since Gymnasium's envs take the mask out of it.
            obs, infos = results.unpacked(self.env.reset(options={"reset_mask": ended.copy()}), "reset")
            self._show(obs, infos, over=~ended, chosen=ended)
        self.buffer.live &= ~ended
        self.buffer.live |= begun if wanted is None else begun & wanted

    def _clear(self, rows: np.ndarray) -> None:
        self.lengths[rows] = 0
        self.totals[rows] = 0
        if self.scores:
            self.scores.totals[:, rows] = 0
        if self.log.infos.reductions:
            for index in np.flatnonzero(rows).tolist():
                self.copies[index].info = EpisodeInfo()

    def _rows_of(self, active: Sequence[int]) -> np.ndarray:
        rows = np.zeros(len(self.copies), bool)
        rows[list(active)] = True
        return rows

    def end_episode(self, index: int) -> None:
        self.update(index)
        self.log.finish(index)
        self._clear(self._rows_of([index]))
        self.buffer.live[index] = False
        self._restart_if_idle()

    def _restart_if_idle(self) -> None:
        if not self.lengths.any() and not self.buffer.live.all():
            self.restart(0)

    def _drop_step(self, error: BaseException) -> None:
        """Stop the run, or leave out the step of every copy and restart them all."""
        self.blame(0, error, "step")
        culprit = self._culprit(error)
        for index, copy in enumerate(self.copies):
            if copy.length and culprit in (None, index):
                copy.info.last = None  # it is an earlier episode's
                self.log.drop(index)
        self.buffer.endings[:] = [EpisodeEnd(row, dropped=True) for row in range(len(self.copies))]
        if not isinstance(error, CopyError):  # it may have been left halfway through a step
            self.rebuild(0)
        self.restart(0)

    def _culprit(self, error: BaseException) -> int | None:
        return error.index if isinstance(error, CopyError) else traits.copy_that_raised(self.env, error)

    def blame(self, index: int, error: BaseException, call: str) -> None:
        culprit = self._culprit(error)
        record = (error.error if isinstance(error, CopyError) else as_env_error(error, call)).record()
        fault = self.locate(culprit or 0, record)
        if culprit is None:
            record.env_index = record.env_step = record.episode = record.last_action = None
            record.before = f"all {len(self.copies):,} copies had been reset {self._position:,} steps earlier"
        self._survive(culprit or 0, fault)

    def locate(self, index: int, record: Diagnostic) -> Fault:
        if self.copies[index].length:
            record.last_action = self.reader.shown(self._latest_actions[index].tolist())
        return super().locate(index, record)

    def _log_actions(self, rows: np.ndarray) -> None:
        self._latest_actions = rows
        self._position += 1
        if self._actions is not None:
            self._actions += rows.astype(self.reader.layout.dtype, copy=False).tobytes()
            if self._position * len(rows) > MAX_LOGGED_STEPS or len(self._actions) > MAX_LOGGED_BYTES:
                self._actions = None

    def logged_actions(self, index: int) -> Any:
        if self._actions is not None:
            layout = self.reader.layout
            shape = (self._position, len(self.copies), layout.width)
            return np.frombuffer(self._actions, layout.dtype).reshape(shape).copy()
        message = (
            "a vector env is restored by repeating all its steps since its copies were last reset together, "
            f"and {self._position * len(self.copies):,} are too many to keep. From here on, a resumed run begins "
            "fresh episodes and differs from an uninterrupted one, and explain cannot replay a fault."
        )
        hint = "Training is not affected. For exact resumes, give env.id a single env, with sync or async."
        self.warn(Diagnostic("env_not_replayable", message, hint, "env"))
        return None

    def fingerprint(self, index: int) -> str:
        arrays = (*self.buffer.obs.values(), self.buffer.live, self.lengths, self.totals)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each copy's own where the copies are envs, and else the vector env's, once for each."""
        if self.reach(0, traits.each_has, name):
            return tuple(self.reach(0, access.call, "get_attr", access.packed(((name,), {}), name)))
        return (self.reach(0, access.get_attr, name),) * len(self.copies)

    def set_attr(self, name: str, values: Any) -> None:
        what = f"The value for {name}"
        if self.reach(0, traits.each_has, name):
            self.change(0, True, "set_attr", access.packed(((name, values), {}), what))
            return
        if isinstance(values, list | tuple):
            if len(values) != len(self.copies) or len({access.packed(value, what) for value in values}) > 1:
                raise UsageError(
                    f"set_attr({name!r}, ...) takes a list or tuple as one value for each copy, but this vector env "
                    "has one attribute for them all. Pass an array, or [value] * envs.num_envs."
                )
            values = values[0]
        self.change(0, False, name, access.packed(values, what))

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        what = f"An argument of {name}()"
        if self.reach(0, traits.each_has, name):
            return tuple(self.change(0, True, "call", access.packed(((name, *args), kwargs), what)))
        return (self.change(0, True, name, access.packed((args, kwargs), what)),) * len(self.copies)

    def render(self) -> Any:
        frames = self.env.render()
        return frames[0] if isinstance(frames, list | tuple) or np.ndim(frames) == 4 else frames
