"""Stepping a vector env in each of its autoreset modes, so that no transition spans two episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array

from rlrun.envs.batched import results, traits
from rlrun.envs.batched.envpool import fixed_seed, is_pool
from rlrun.envs.batched.results import CopyError
from rlrun.envs.batched.rows import Counts, Row
from rlrun.envs.batched.score import Scores
from rlrun.envs.copies import Copy
from rlrun.envs.gym_group import GymGroup
from rlrun.envs.info import NO_AGENT, EpisodeInfo
from rlrun.envs.layers import bare
from rlrun.envs.masks import given_mask
from rlrun.envs.spec import SOLE_POLICY
from rlrun.envs.step_buffer import Ending
from rlrun.envs.wrappers.score import OWN_SCORE
from rlrun.guards.records import EnvError, Record
from rlrun.guards.values import check_result, summary


class SteppedBatch(GymGroup):
    """A batch can neither pause nor restart one copy, so a row is `live` only while its steps count.

    It is not while a next-step env resets it, nor from when it is left out or cut short until its next episode.
    Once no live row is in mid-episode, all are reset rather than waited for.
    """

    def _fill(self, count: int) -> None:
        """The env decides how many copies there are."""
        self.batch = Copy(self._made())
        count = self.batch.env.num_envs
        self.counts = Counts(count)
        self.copies.extend(Row(self.batch, self.counts, index) for index in range(count))
        self.resetting = np.zeros(count, bool)  # the rows whose next step is a reset
        self.declared = traits.autoreset_mode(self.batch.env)
        self.mode = self.declared or AutoresetMode.NEXT_STEP
        if not self.declared and self.faults.warn:
            message = "the vector env does not say how it resets, so it is taken to do so on the step after an end."
            self.faults.warn(Record("autoreset_undeclared", message, traits.DECLARE_MODE, "env"))
        self.ignores_seeds = is_pool(bare(self.batch.env.unwrapped))
        if self.ignores_seeds and self.faults.warn:
            self.faults.warn(fixed_seed())

    def _made(self) -> Any:
        env = super()._made()
        self.masks = traits.batch_masks(env)
        self.scores = Scores(env) if isinstance(env, VectorWrapper) else None
        return env

    def _spaces(self, env: Any) -> tuple[Any, Any]:
        return env.single_observation_space, env.single_action_space

    def _reset_all(self, seed: int) -> None:
        batch, everyone = self.batch, np.ones(len(self.copies), bool)
        batch.seed = seed
        batch.length = 0
        self.resetting = ~everyone
        self._clear(everyone)
        obs, infos = _unpacked(batch.history.reset(batch.env, seed), "reset")
        self._show(obs, infos, over=~everyone)
        self.buffer.live[:] = True

    def _advance(self, rows: np.ndarray, wanted: np.ndarray | None) -> None:
        """One step of the env. `wanted` are the rows that may go live again, if not all."""
        buffer, counts, count = self.buffer, self.counts, len(rows)
        obs, reward, terminated, truncated, infos = _unpacked(self.batch.env.step(self._for_env(rows)), "step")
        terminated = results.read_flags(terminated, "terminated", count)
        ended = terminated | results.read_flags(truncated, "truncated", count)
        same_step = self.mode is AutoresetMode.SAME_STEP
        # The observation comes first: a bad reward beside a bad state is usually its echo.
        self._show(obs, infos, over=ended & (not same_step))
        endings = self._endings(ended, terminated, infos) if ended.any() else []
        rewards = results.read_rewards(reward, buffer.live, buffer.check)
        buffer.reward[:] = rewards
        counts.total += rewards
        if self.infos.reductions:
            for index in np.flatnonzero(buffer.live & ~ended).tolist():
                self.infos.tally(self.copies[index].info, NO_AGENT, results.info_of(infos, index, count))
        self._latest_infos = infos
        for ending, info in endings:
            self._finish(ending, info)
        if ended.any() or self.resetting.any():
            self._turn_over(ended, wanted)

    def _turn_over(self, ended: np.ndarray, wanted: np.ndarray | None) -> None:
        begun = ended
        if self.mode is AutoresetMode.NEXT_STEP:
            begun, self.resetting = self.resetting, ended
        self._clear(ended | begun)
        self.counts.episodes += begun
        if self.mode is AutoresetMode.DISABLED:
            # A new dict and array, since Gymnasium's envs take the mask out of it.
            obs, infos = _unpacked(self.batch.env.reset(options={"reset_mask": ended.copy()}), "reset")
            self._show(obs, infos, over=~ended, chosen=ended)
        self.buffer.live &= ~ended
        self.buffer.live |= begun if wanted is None else begun & wanted

    def _clear(self, rows: np.ndarray) -> None:
        self.counts.length[rows] = 0
        self.counts.total[rows] = 0
        if self.scores:
            self.scores.totals[:, rows] = 0
        if self.infos.reductions:
            for index in np.flatnonzero(rows).tolist():
                self.copies[index].info = EpisodeInfo()

    def _for_env(self, rows: np.ndarray) -> Any:
        space = self.layout.space
        if isinstance(space, spaces.Discrete):
            return (rows[:, 0] + space.start).astype(space.dtype, copy=False)
        actions = self.layout.for_env(rows)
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

    def _endings(self, ended: np.ndarray, terminated: np.ndarray, infos: Any) -> list[tuple[Ending, dict[Any, Any]]]:
        """Those of the live rows, each with its episode's last info."""
        endings = []
        for index in np.flatnonzero(ended).tolist():
            info = results.info_of(infos, index, len(ended))
            try:
                final, info = self._last_seen(index, info, bool(terminated[index]))
            except EnvError as error:
                raise CopyError(index, error) from None
            if self.buffer.live[index]:
                endings.append((Ending(index, final, truncated=not terminated[index]), info))
        return endings

    def _last_seen(self, index: int, info: dict[Any, Any], terminated: bool) -> tuple[Any, dict[Any, Any]]:
        """An episode's last observation and mask, and its last info."""
        buffer = self.buffer
        obs = next((info[key] for key in results.FINAL_OBS if info.get(key) is not None), None)
        if self.mode is AutoresetMode.SAME_STEP:
            info = info.get(results.FINAL_INFO, info) or {}
            if obs is None and not terminated:
                raise EnvError(
                    "final_obs_missing",
                    'the vector env resets in the same step, but gave no info["final_obs"] at a time limit.',
                    "Put each ended copy's last observation there: the critic must value it, and not the next one.",
                    field="final_obs",
                )
            return None if obs is None else self._final(SOLE_POLICY, obs, given_mask(obs, info)), info
        if self.resetting[index]:
            raise self._other_mode("ended an episode on the step that should have reset it")
        if obs is not None:
            raise self._other_mode('gave info["final_obs"], as an env does that has already been reset')
        last = {name: array[index : index + 1].copy() for name, array in buffer.obs.items()}
        return (last, None if buffer.mask is None else buffer.mask[index : index + 1].copy()), info

    def _other_mode(self, symptom: str) -> EnvError:
        said = "declares" if self.declared else "is taken to have"
        message = f"the vector env {said} the autoreset mode {self.mode.name}, but {symptom}."
        return EnvError("autoreset_mismatch", message, traits.DECLARE_MODE, field="autoreset_mode")

    def _finish(self, ending: Ending, info: Mapping[Any, Any]) -> None:
        index = ending.row
        if self.delayed_rewards:
            try:
                ending = ending._replace(rewards=self._delayed(index, info))
                if self.scores:
                    self.scores.totals[:, index] += np.sum(ending.rewards, dtype=np.float64)
            except EnvError as error:
                raise CopyError(index, error) from None
        self.infos.tally(self.copies[index].info, NO_AGENT, info)
        self.buffer.endings.append(ending)
        self._report(index, info)

    def _note_info(self, index: int, info: Mapping[Any, Any]) -> None:
        copy = self.copies[index]
        if self.scores:
            info = {**info, OWN_SCORE: self.scores.of(index, copy.total, info.get(OWN_SCORE))}
        copy.info.last = info

    def _report(self, index: int, info: Mapping[Any, Any]) -> None:
        self._note_info(index, info)
        self.finished.append(self._ended(index))
        self.copies[index].strikes = 0

    def _rows_of(self, active: Sequence[int]) -> np.ndarray:
        rows = np.zeros(len(self.copies), bool)
        rows[list(active)] = True
        return rows


def _unpacked(result: Any, call: str) -> Any:
    """DictInfoToList gives a list of infos, which an ordinary env may not."""
    listed = isinstance(result, tuple) and len(result) in (2, 5) and isinstance(result[-1], list)
    if listed and not all(isinstance(info, dict | None) for info in result[-1]):
        raise EnvError("step_invalid", f"{call}() returned {summary(result[-1])} as its infos.", "Return a dict.")
    check_result((*result[:-1], None) if listed else result, call)
    return result
