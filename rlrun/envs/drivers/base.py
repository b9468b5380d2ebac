"""What all drivers share: building and restarting envs, placing their faults, and reaching into them."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.envs.carried import CarriedState
from rlrun.envs.episode_log import EpisodeLog, SubEnv
from rlrun.envs.history import BEFORE_FIRST_RESET, Change
from rlrun.envs.reader import MakeReader
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic, EnvError, Fault, Warn
from rlrun.guards.values import ENV_FAILURES, as_env_error, trend

# So many good steps in a row show, like a finished episode, that a copy has recovered.
RECOVERY_STEPS = 20

Make = Callable[[], Any]  # builds one env


@dataclass(frozen=True)
class FaultPolicy:
    """Whether an env's values are checked, and what is done about its faults."""

    check: bool = True
    max_resets: int = 0  # faults in a row that a copy survives by restarting
    warn: Warn | None = None


class Driver(ABC):
    """Builds the copies of an EpisodeLog and steps them. One whose episode ends is restarted within the same step."""

    batched = False  # one env object holds all copies, which can neither pause nor restart alone
    parallel = False  # the copies run in other processes
    delayed_rewards = False
    time_limit: int | None = None
    ignores_seeds = False

    def __init__(self, make: Make, count: int, log: EpisodeLog, faults: FaultPolicy, reader: MakeReader) -> None:
        self.make = make
        self.log = log
        self.copies = log.copies
        self.faults = faults
        self.resets = 0  # faults survived
        self.idle_steps = 0  # those that an active copy of a vector env has spent on a reset, which are no env steps
        try:
            self._build(count)
            self.carried = [self._track(self.copies[index].env) for index in self.holders]
            self.reader = reader(log, faults.check)
        except BaseException as error:
            self.close()
            if isinstance(error, EnvError):  # a worker that died or hung while building its env
                raise Fault(error.record()) from None
            raise

    @abstractmethod
    def _build(self, count: int) -> None:
        """Fill `copies`."""

    @abstractmethod
    def _rebuild(self, index: int) -> None:
        """Give a copy a new env."""

    @abstractmethod
    def step(self, actions: Mapping[str, np.ndarray], active: Sequence[int]) -> None:
        """Step the `active` copies."""

    @abstractmethod
    def repeat(self, index: int, logged: Any) -> None:
        """Step a copy's env with an entry of its log of actions."""

    @abstractmethod
    def reset(self, index: int, seed: int) -> None:
        """Reset a copy's env. Raises whatever that does."""

    @abstractmethod
    def end_episode(self, index: int) -> None:
        """Report a copy's episode as it stands, and let another begin."""

    @abstractmethod
    def logged_actions(self, index: int) -> Any:
        """The actions since the last seeded reset of a copy's env, or None if they were too many to keep."""

    @abstractmethod
    def fingerprint(self, index: int) -> str:
        """A digest of what a copy's env shows and has paid, by which a replay is verified."""

    @abstractmethod
    def get_attr(self, name: str) -> tuple[Any, ...]:
        """As `EnvGroup.get_attr`."""

    @abstractmethod
    def set_attr(self, name: str, values: Any) -> None:
        """As `EnvGroup.set_attr`."""

    @abstractmethod
    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """As `EnvGroup.call`."""

    @property
    def holders(self) -> range:
        """The index of one copy of each env object."""
        return range(len(self.copies))[: 1 if self.batched else None]

    def copies_of(self, index: int) -> list[SubEnv]:
        """The copies that share an env object with this one."""
        return self.copies if self.batched else [self.copies[index]]

    def position(self, index: int) -> int:
        """The steps that a copy's env has taken since its last seeded reset."""
        return self.copies[index].length

    def update(self, index: int) -> None:  # noqa: B027 - optional
        """Give the log a copy's latest info, where steps leave that for later."""

    def restart(self, index: int) -> None:
        """Reset a copy's env with its next seed, as often as the fault policy allows."""
        while True:
            try:
                return self.reset(index, self._next_seed(index))
            except ENV_FAILURES as error:
                self.blame(index, error, "reset")
                self.rebuild(index)

    def _next_seed(self, index: int) -> int:
        return self.log.next_seed(index)

    def rebuild(self, index: int) -> None:
        """Give a copy a new env, which catches up with its history when it is next used."""
        self._close(index)
        self._rebuild(index)
        self.carried[index] = self._track(self.copies[index].env)
        self.copies[index].history.behind = True

    def _track(self, env: Any) -> Any:
        return CarriedState(env)

    def _reset_env(self, index: int, seed: int) -> Any:
        copy = self.copies[index]
        copy.history.catch_up(copy.env)
        self.carried[index].note_reset()
        return copy.history.reset(copy.env, seed)

    def _made(self) -> Any:
        try:
            return self.make()
        except EnvError as error:
            raise Fault(error.record()) from None

    def blame(self, index: int, error: BaseException, call: str) -> None:
        """Raise the fault of an env's `call`, unless the run may survive it."""
        fault = self.locate(index, as_env_error(error, call).record())
        self._survive(index, fault)

    def _survive(self, index: int, fault: Fault) -> None:
        copy = self.copies[index]
        copy.strikes = 1 if copy.length >= RECOVERY_STEPS else copy.strikes + 1
        if copy.strikes > self.faults.max_resets:
            if self.faults.max_resets:
                fault.record.before = f"this copy failed {copy.strikes} times in a row (guards.max_env_resets)"
            raise fault
        self.resets += 1
        record = fault.record
        record.code = "env_restarted"
        record.message += " The copy was restarted."
        record.hint = "guards/env_resets counts these. Set guards.on_env_fault=stop to stop and explain one."
        self.warn(record)

    def warn(self, record: Diagnostic) -> None:
        """Pass a warning on, if anyone listens."""
        if self.faults.warn:
            self.faults.warn(record)

    def locate(self, index: int, record: Diagnostic) -> Fault:
        """A fault at the current step of a copy, with what replays its episode."""
        copy = self.copies[index]
        record.env_index = index
        record.env_step = copy.steps
        record.episode = copy.episodes
        if copy.actions and len(copy.actions) == copy.length:
            record.last_action = self.reader.shown(copy.actions[-1])
        recent: list[float] = []
        for buffer in self.reader.buffers.values():
            if record.agent is None or record.agent in buffer.spec.agents:
                slot = buffer.spec.agents.index(record.agent) if record.agent else 0
                recent = recent or buffer.recent(index * buffer.spec.slots + slot, record.field, copy.length)
        record.before = trend(record.field or "", recent)
        return Fault(record, {"episode": self.replay_data(index), "recent": recent})

    def replay_data(self, index: int) -> dict[str, Any]:
        """What brings a new env to where a copy's stands."""
        copy = self.copies[index]
        data = {"seed": copy.seed, "actions": self.logged_actions(index) if copy.history.whole else None}
        if self.batched:
            data["copies"] = len(self.copies)
        return data | ({"history": copy.history.state_dict()} if copy.history else {})

    def reach(self, index: int, function: Callable[..., Any], *args: Any) -> Any:
        """`function(env, *args)` for a copy's env, which is rebuilt if its process has gone and faults allow that."""
        copy = self.copies[index]
        while True:
            try:
                copy.history.catch_up(copy.env)
                return function(copy.env, *args)
            except UsageError:
                raise
            except ENV_FAILURES as error:
                if not self._is_broken(index):  # the same request would fail again
                    raise self.locate(index, as_env_error(error, "reset").record()) from None
                self.blame(index, error, "reset")
                self.rebuild(index)
                if copy.history.begun:
                    self.restart(index)

    def _is_broken(self, index: int) -> bool:
        """Whether a copy's env can answer no more."""
        return False

    def change(self, index: int, is_call: bool, name: str, payload: bytes) -> Any:
        """Set an attribute of a copy's env or call a method, and note that in its history."""
        history = self.copies[index].history

        def make_change(env: Any) -> Any:
            change = Change(self.position(index) if history.begun else BEFORE_FIRST_RESET, is_call, name, payload)
            result = change.apply(env)
            if warning := history.add(change, env):
                self.warn(warning)
            return result

        return self.reach(index, make_change)

    def render(self) -> Any:
        """The first copy's frame."""
        return self.copies[0].env.render()

    def close(self) -> None:
        """Close every env, whatever state it is in."""
        for index in self.holders:
            self._close(index)

    def _close(self, index: int) -> None:
        with contextlib.suppress(Exception):
            self.copies[index].env.close()
