"""Copies of an env, stepped together: their episodes, seeds and faults."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.envs.access import attribute, time_limit
from rlrun.envs.control import EnvControl
from rlrun.envs.copies import Copy, Episode, FaultPolicy, Make, Seeds
from rlrun.envs.info import EpisodeInfo, InfoReader
from rlrun.envs.spec import PolicySpec
from rlrun.envs.step_buffer import Ending, StepBuffer
from rlrun.envs.wrappers.score import OWN_SCORE, Scoring
from rlrun.guards.records import EnvError, Fault, Record
from rlrun.guards.values import ENV_FAILURES, as_env_error, check_result, trend

# So many good steps in a row show, like a finished episode, that a copy has recovered.
RECOVERY_STEPS = 20


class SteppedCopies(EnvControl):
    """The part of an EnvGroup that steps its copies, checks what they return and restarts them.

    A copy whose episode ends is restarted within the same `step`, so no step is ever spent on a reset.
    """

    buffers: dict[str, StepBuffer]
    can_pause = True  # a copy that is left out of a step goes on later from where it was
    idle_steps = 0  # those that an active copy of a vector env has spent on a reset, which are no env steps

    def __init__(self, make: Make, count: int, seeds: Seeds, faults: FaultPolicy) -> None:
        self.make, self.seeds, self.faults = make, seeds, faults
        self.copies: list[Copy] = []
        self.finished: list[Episode] = []  # for the caller to drain
        self.on_drop: Callable[[Episode], None] | None = None  # told of each episode that a fault ends
        self.infos = InfoReader()
        self.scoring = Scoring()
        self.resets = 0
        try:
            self._fill(count)
            env = self.copies[0].env
            self.specs = self._specs(env)
            self.buffers = {
                name: StepBuffer(spec, self.num_envs * spec.slots, faults.check) for name, spec in self.specs.items()
            }
        except BaseException as error:
            self.close()
            if isinstance(error, EnvError):  # a worker that died or hung while building its env
                raise Fault(error.record()) from None
            raise
        self._finals = {name: StepBuffer(spec, 1, faults.check) for name, spec in self.specs.items()}
        self.parallel = hasattr(env, "step_async")
        self.delayed_rewards = bool(attribute(env, "delayed_rewards"))
        self.time_limit = time_limit(env)

    def _fill(self, count: int) -> None:
        self.copies.extend(Copy(self._made()) for _ in range(count))

    def built(self) -> list[Any]:
        """The env objects, each once."""
        return [copy.env for copy in self.copies]

    def render(self) -> Any:
        """The first copy's frame."""
        return self.copies[0].env.render()

    @abstractmethod
    def _specs(self, env: Any) -> dict[str, PolicySpec]: ...

    @abstractmethod
    def _begin(self, index: int, obs: Any, info: Any) -> None:
        """Write what reset returned into the buffers."""

    @abstractmethod
    def _step(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> None: ...

    @abstractmethod
    def _shown(self, logged: Any) -> Any:
        """An entry of the action log as the env got it, in plain lists."""

    def _episode(self, index: int, total: Any = None) -> Episode:
        """A copy's episode so far. `total` is that of an OwnScore, to stand for the wrapped rewards."""
        copy = self.copies[index]
        return Episode(index, float(copy.total if total is None else total), copy.length, {})

    def _ended(self, index: int) -> Episode:
        episode, info = self._episode(index), self.infos.read(self.copies[index].info)
        episode = episode._replace(info=info) if info else episode
        score = (self.copies[index].info.last or {}).get(OWN_SCORE)
        return self.scoring.reported(episode, self._episode(index, score.total), score) if score else episode

    def episode_so_far(self, index: int) -> Episode:
        """What `end_episode` would report of a copy now. The copy plays on."""
        return self._ended(index)

    def step(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> None:
        """Step the `active` copies. `actions` is [rows, width] for each policy and must not change later."""
        self._step(actions, active)
        if self.faults.check:
            for buffer in self.buffers.values():
                if not buffer.sound():
                    for row, error in buffer.bad_rows():
                        error.agent = buffer.spec.agents[row % buffer.spec.slots] if buffer.spec.agents else None
                        self._fail(row // buffer.spec.slots, error)

    def start(self) -> None:
        """Begin a new episode in every copy."""
        for index in range(len(self.copies)):
            self._restart(index)

    def end_episode(self, index: int) -> None:
        self.finished.append(self._ended(index))
        self.copies[index].strikes = 0
        self._restart(index)

    def _restart(self, index: int) -> None:
        copy = self.copies[index]
        while True:
            copy.episodes += 1
            try:
                return self.reset(index, self.seeds(index, copy.episodes - 1))
            except ENV_FAILURES as error:
                self._reset_failed(index, error)
                self._rebuild(copy)

    def _reset_failed(self, index: int, error: BaseException) -> None:
        self._survive(index, as_env_error(error, "reset"))

    def reset(self, index: int, seed: int) -> None:
        copy = self.copies[index]
        copy.seed, copy.actions, copy.length, copy.total = seed, [], 0, 0.0
        copy.info = EpisodeInfo()
        result = copy.history.reset(copy.env, seed)
        check_result(result, "reset")
        self._begin(index, *result)

    def _final(self, policy: str, obs: Any, mask: Any) -> Any:
        """A checked copy of an episode's last observation and mask."""
        buffer = self._finals[policy]
        buffer.write(0, obs, mask, live=False)
        if buffer.check:
            buffer.verify(0)
        return buffer.snapshot()

    def _fail(self, index: int, error: EnvError) -> None:
        """A step went wrong: stop the run, or drop the step and restart the copy."""
        if error.caused_by is not None and not self.faults.max_resets:
            return  # that copy's turn in this step is still to come, and stops the run
        self._survive(index, error)
        if self.on_drop and error.caused_by is None:
            self.on_drop(self._ended(index))
        for buffer in self.buffers.values():
            rows = range(index * buffer.spec.slots, (index + 1) * buffer.spec.slots)
            buffer.endings.extend(Ending(row, dropped=True) for row in rows)
        if attribute(self.copies[index].env, "broken"):
            self._rebuild(self.copies[index])
        self._restart(index)

    def _recover(self, index: int, error: EnvError) -> None:
        copy = self.copies[index]
        if not attribute(copy.env, "broken"):  # the same request would fail again
            raise self.locate(index, error.record())
        self._survive(index, error)
        self._rebuild(copy)
        if copy.history.begun:
            self._restart(index)

    def _survive(self, index: int, error: EnvError) -> None:
        if error.caused_by is not None:
            if self.faults.max_resets:
                return  # the copy that caused it answers for it
            index = next((at for at, copy in enumerate(self.copies) if copy.env.number == error.caused_by), index)
        copy = self.copies[index]
        fault = self.locate(index, error.record())
        copy.strikes = 1 if copy.length >= RECOVERY_STEPS else copy.strikes + 1
        if copy.strikes > self.faults.max_resets:
            if self.faults.max_resets:
                fault.record.before = f"this copy failed {copy.strikes} times in a row (guards.max_env_resets)"
            raise fault
        self.resets += 1
        if self.faults.warn:
            record = fault.record
            record.code, record.message = "env_restarted", f"{record.message} The copy was restarted."
            record.hint = "guards/env_resets counts these. Set guards.on_env_fault=stop to stop and explain one."
            self.faults.warn(record)

    def _rebuild(self, copy: Copy) -> None:
        with contextlib.suppress(Exception):
            copy.env.close()
        copy.env = self._made()
        copy.history.behind = True

    def _made(self) -> Any:
        try:
            return self.make()
        except EnvError as error:
            raise Fault(error.record()) from None

    def locate(self, index: int, record: Record) -> Fault:
        """A fault at the current step of a copy, with what replays its episode."""
        copy = self.copies[index]
        record.env_index, record.env_step, record.episode = index, copy.steps, copy.episodes
        if copy.actions and len(copy.actions) == copy.length:
            record.last_action = self._shown(copy.actions[-1])
        recent: list[float] = []
        for buffer in self.buffers.values():
            if record.agent is None or record.agent in buffer.spec.agents:
                slot = buffer.spec.agents.index(record.agent) if record.agent else 0
                recent = recent or buffer.recent(index * buffer.spec.slots + slot, record.field, copy.length)
        record.before = trend(record.field or "", recent)
        return Fault(record, {"episode": self._log(copy), "recent": recent})

    def _log(self, copy: Copy) -> dict[str, Any]:
        complete = len(copy.actions) == copy.length and copy.history.whole
        log = {"seed": copy.seed, "actions": self._packed(copy.actions) if complete else None}
        return log | ({"history": copy.history.state_dict()} if copy.history else {})

    def _packed(self, actions: list[Any]) -> Any:
        return list(actions)

    def close(self) -> None:
        for env in self.built():
            with contextlib.suppress(Exception):
                env.close()
