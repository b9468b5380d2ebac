"""Copies of an env, stepped together: their episodes, seeds, faults and replay."""

import contextlib
import hashlib
import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rlrun.envs.control import EnvControl
from rlrun.envs.history import History
from rlrun.envs.info import EpisodeInfo, InfoReader
from rlrun.envs.masks import KeptMask
from rlrun.envs.spec import PolicySpec
from rlrun.envs.step_buffer import Ending, StepBuffer
from rlrun.guards.records import EnvError, Fault, Record, Warn
from rlrun.guards.values import ENV_FAILURES, as_env_error, check_result, trend

# Bounds the memory and the resume time of an episode that never ends.
MAX_REPLAY_STEPS = 100_000
# So many good steps in a row show, like a finished episode, that a copy has recovered.
RECOVERY_STEPS = 20


@dataclass(frozen=True)
class FaultPolicy:
    check: bool = True
    max_resets: int = 0  # faults in a row that a copy survives by restarting
    warn: Warn | None = None


class Episode(NamedTuple):
    copy: int
    total: float
    length: int
    by_agent: Mapping[str, float]
    info: Mapping[str, float] = {}  # the numbers of its last info, and those of env.log_info


@dataclass(slots=True)
class Copy:
    env: Any
    steps: int = 0  # step calls received
    episodes: int = 0  # episodes begun
    seed: int = 0  # this and the next three describe the current episode
    actions: list[Any] = field(default_factory=list)
    length: int = 0
    total: float = 0.0
    strikes: int = 0
    info: EpisodeInfo = field(default_factory=EpisodeInfo)  # of the current episode
    history: History = field(default_factory=History)


class EnvGroup(EnvControl):
    """Every episode starts from a recorded seed, so that seed and its actions restore or reproduce it.

    A copy whose episode ends is restarted within the same `step`, so no step is ever spent on a reset.
    """

    buffers: dict[str, StepBuffer]

    def __init__(
        self, make: Callable[[], Any], count: int, seeds: Callable[[int, int], int], faults: FaultPolicy
    ) -> None:
        """`seeds(copy, episode)` gives each episode's seed."""
        self.make, self.seeds, self.faults = make, seeds, faults
        self.copies: list[Copy] = []
        self.finished: list[Episode] = []  # for the caller to drain
        self.on_drop: Callable[[Episode], None] | None = None  # told of each episode that a fault ends
        self.infos = InfoReader()
        self.resets = 0
        try:
            self.copies.extend(Copy(self._made()) for _ in range(count))
            env = self.copies[0].env
            self.specs = self._specs(env)
            self.buffers = {
                name: StepBuffer(spec, count * spec.slots, faults.check) for name, spec in self.specs.items()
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

    @abstractmethod
    def _specs(self, env: Any) -> dict[str, PolicySpec]: ...

    @abstractmethod
    def _begin(self, index: int, obs: Any, info: Any) -> None:
        """Write what reset returned into the buffers."""

    @abstractmethod
    def _step(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> None: ...

    @abstractmethod
    def _rows(self, index: int, logged: Any) -> dict[str, np.ndarray]:
        """An entry of a copy's action log as the arrays that `step` takes."""

    @abstractmethod
    def _shown(self, logged: Any) -> Any:
        """An entry of the action log as the env got it, in plain lists."""

    def _episode(self, index: int) -> Episode:
        return Episode(index, float(self.copies[index].total), self.copies[index].length, {})

    def _ended(self, index: int) -> Episode:
        episode, info = self._episode(index), self.infos.read(self.copies[index].info)
        return episode._replace(info=info) if info else episode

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
                self._survive(index, as_env_error(error, "reset"))
                self._rebuild(copy)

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
        self._survive(index, error)
        if self.on_drop:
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

    def replay(self, index: int, seed: int, actions: Sequence[Any], history: Mapping[str, Any] | None = None) -> None:
        """Repeat an episode on one copy, as far as it lasts. Any fault is raised."""
        faults, self.faults = self.faults, FaultPolicy(self.faults.check)
        copy = self.copies[index]
        if history:
            self._adopt(copy, history)
        changes = copy.history.rewind() if history else {}
        try:
            try:
                self.reset(index, seed)
            except ENV_FAILURES as error:
                self._survive(index, as_env_error(error, "reset"))
            for step in range(len(actions) + 1):
                for change in changes.get(step, ()):
                    self._change(index, change.is_call, change.name, change.payload)
                if step < len(actions):
                    self.step(self._rows(index, actions[step]), [index])
                    if not copy.length:
                        break
        finally:
            self.faults = faults
            self.finished.clear()
            for buffer in self.buffers.values():
                buffer.endings.clear()

    def _adopt(self, copy: Copy, history: Mapping[str, Any]) -> None:
        """Give a copy a stored history, which its env catches up with when it is next used."""
        if copy.history:
            self._rebuild(copy)
        copy.history = History.stored(history)

    def _fingerprint(self, index: int) -> str:
        _, total, length, by_agent, _ = self._episode(index)
        # Stored checkpoints hold digests of this very text.
        digest = hashlib.sha256(f"Episode(copy={index}, {total=}, {length=}, {by_agent=})".encode())
        for buffer in self.buffers.values():
            rows = index * buffer.spec.slots + np.arange(buffer.spec.slots)
            rows = rows[buffer.live[rows]]
            for array in buffer.obs.values():
                digest.update(array[rows].tobytes())
        return digest.hexdigest()

    def state_dict(self) -> dict[str, Any]:
        copies = [
            {
                "steps": c.steps,
                "episodes": c.episodes,
                "strikes": c.strikes,
                "fingerprint": self._fingerprint(i),
            }
            | self._log(c)
            for i, c in enumerate(self.copies)
        ]
        return {"copies": copies, "resets": self.resets, "between_episodes": self.between_episodes()}

    def between_episodes(self) -> list[dict[str, Any]]:
        """What each copy would take into a new episode, were it to begin one now."""
        return [copy.history.present(copy.env) for copy in self.copies]

    def load_between_episodes(self, histories: Sequence[Mapping[str, Any]]) -> None:
        for copy, history in zip(self.copies, histories, strict=False):
            if history:
                self._adopt(copy, history)

    def load_state_dict(self, state: dict[str, Any], replay: bool = True) -> int:
        """Bring each copy back to mid-episode. Returns how many had to begin a fresh episode instead."""
        fresh = 0
        for index, (copy, stored) in enumerate(zip(self.copies, state["copies"], strict=True)):
            restored = False
            if replay and stored["actions"] is not None:
                try:
                    self.replay(index, stored["seed"], stored["actions"], stored.get("history"))
                    restored = self._fingerprint(index) == stored["fingerprint"]
                except Fault:
                    self._rebuild(copy)
            copy.steps, copy.episodes, copy.strikes = stored["steps"], stored["episodes"], stored["strikes"]
            if not restored:
                fresh += 1
                if "history" in stored:
                    # After a fault, the env's latest state may be what is wrong with it.
                    self._adopt(copy, state["between_episodes"][index] if replay else stored["history"])
                self._restart(index)
        self.resets = state["resets"]
        return fresh

    def close(self) -> None:
        for copy in self.copies:
            with contextlib.suppress(Exception):
                copy.env.close()


def attribute(env: Any, name: str) -> Any:
    """An attribute of an env or of any wrapper inside it, or None."""
    try:
        return env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)
    except AttributeError:
        return None


def mask_method(env: Any) -> Callable[[], Any] | None:
    """An env's `action_masks`. Where it takes an agent, a function that maps the present agents to masks."""
    method = attribute(env, "action_masks")
    if not callable(method):
        return None
    if hasattr(env, "possible_agents") and inspect.signature(method).parameters:
        return lambda: {agent: method(agent) for agent in env.agents}
    return method


def given_mask(obs: Any, info: Any) -> Any:
    mask = info.get("action_mask") if info else None
    if type(mask) is KeptMask:
        return mask.mask
    return obs["action_mask"] if isinstance(obs, Mapping) and "action_mask" in obs else mask


def shown_action(action: Any) -> Any:
    if isinstance(action, dict):
        return {str(key): shown_action(part) for key, part in action.items()}
    if isinstance(action, tuple):
        return [shown_action(part) for part in action]
    array = np.asarray(action)
    return (array.astype(np.float64).round(4) if array.dtype.kind == "f" else array).tolist()


def time_limit(env: Any) -> int | None:
    """The episode length at which Gymnasium's TimeLimit wrapper truncates this env, if it has one."""
    return attribute(env, "max_episode_steps") or attribute(env, "_max_episode_steps")
