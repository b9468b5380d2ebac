"""A Gymnasium env whose episodes are played by another program."""

import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from rlrun.envs.external import protocol
from rlrun.envs.external.process import LineTooLong, Process
from rlrun.envs.external.protocol import Declaration, Violation
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import EnvError

GRACE_SECONDS = 2.0
MIN_START_SECONDS = 10.0

Observation = np.ndarray | dict[str, np.ndarray]
Step = tuple[Observation, float, bool, bool, dict[str, Any]]


class ExternalEnv(gym.Env):
    """Starts `command`, and speaks the protocol of docs/domains/external.md with it.

    The program owns its loop and cannot be told to drop an episode, so a reset in mid-episode restarts it.
    """

    def __init__(self, command: Sequence[str], timeout: float = 30.0, show_output: bool = False) -> None:
        self._words = command
        self._timeout = timeout
        self._show_output = show_output
        self._steps = 0
        self._declared = self._start()
        self.observation_space = self._declared.observation_space
        self.action_space = self._declared.action_space
        self.delayed_rewards = self._declared.delayed_rewards
        self._sizes = [b"%d" % array.nbytes for array in self._declared.arrays]
        self._obs: Observation = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Ask the program for an episode with this seed."""
        if seed is None:
            seed = int(self.np_random.integers(protocol.SEED_RANGE))
        else:
            super().reset(seed=seed)
        if self._state not in ("fresh", "between episodes"):
            self._restart()
        with self._faults():
            try:
                self._begin(seed)
            except EOFError:
                # A program may play some episodes and leave. One that played none would loop for ever.
                if self._state == "fresh" or self._process.stop(GRACE_SECONDS).status != 0:
                    raise
                self._restart()
                self._begin(seed)
        return self._obs, {}

    def step(self, action: Any) -> Step:
        """Send an action, and wait for its result."""
        self.step_async(action)
        return self.step_wait()

    def step_async(self, action: Any) -> None:
        """Send an action, so that several programs can work at once."""
        if self._state != "playing":
            raise gym.error.ResetNeeded("No episode is under way: call reset first.")
        self._steps += 1
        with self._faults():
            self._process.write(protocol.action_message(action), self._deadline)

    def step_wait(self) -> Step:
        """The result of the action that was sent."""
        with self._faults():
            word, values = self._message()
            reward = 0.0
            if not self.delayed_rewards:
                if word != b"reward" or len(values) != 1:
                    count = len(values) if word == b"reward" else 0
                    raise self._miscount(f"gave {count} rewards for action {self._steps} of the episode")
                (reward,) = protocol.parse_rewards(values)
                word, values = self._message()
            if word == b"obs":
                self._request(values)
                return self._obs, reward, False, False, {}
            truncated = word == b"final"
            if truncated:
                self._obs = self._observation(values)
                word, values = self._message()
            info = self._end(word, values)
        return self._obs, reward, not truncated, truncated, info

    def close(self) -> None:
        """End the program and all that it has started."""
        self._state = "stopped"
        self._process.stop(GRACE_SECONDS)

    def _start(self) -> Declaration:
        environment = {protocol.VERSION_VARIABLE: str(protocol.VERSION)}
        self._process = Process(self._words, environment, self._show_output)
        self._state = "starting"
        self._reading = ""  # the name of the array whose bytes are due
        with self._faults(max(self._timeout, MIN_START_SECONDS)):
            declared = protocol.parse_greeting(self._process.read_line(self._line_limit, self._deadline))
        self._state = "fresh"
        return declared

    def _restart(self) -> None:
        self.close()
        declared = self._start()
        if declared != self._declared:
            what = f"first declared {self._declared}, but after a restart {declared}"
            raise self._error("external_protocol", what)

    def _begin(self, seed: int) -> None:
        self._steps = 0
        self._deadline = time.monotonic() + self._timeout
        self._process.write(b"episode %d\n" % (seed % protocol.SEED_RANGE), self._deadline)
        word, values = self._message()
        if word != b"obs":
            what = f"began an episode with '{word.decode()}'; an episode needs at least one 'obs'"
            raise Violation("external_protocol", what)
        self._state = "playing"
        self._request(values)

    def _end(self, word: bytes, values: list[bytes]) -> dict[str, Any]:
        if word == b"reward":
            raise self._miscount(f"sent an extra 'reward' after action {self._steps} of the episode")
        if word != b"end":
            raise Violation("external_protocol", f"sent '{word.decode()}' after 'final', instead of 'end'")
        if len(values) != (self._steps if self.delayed_rewards else 0):
            raise self._miscount(f"ended an episode of {self._steps} actions with {len(values)} rewards")
        rewards = protocol.parse_rewards(values)
        self._state = "between episodes"
        return {"episode_rewards": rewards} if self.delayed_rewards else {}

    def _miscount(self, what: str) -> Violation:
        when = "all at the episode's end" if self.delayed_rewards else "one after each action"
        return Violation("external_reward_count", f"{what}, having declared that its rewards come {when}")

    def _message(self) -> tuple[bytes, list[bytes]]:
        line = self._process.read_line(self._line_limit, self._deadline)
        words = line.split()
        if not protocol.is_message(words):
            raise protocol.stray(line, "where a message was expected")
        return words[0], words[1:]

    def _request(self, values: list[bytes]) -> None:
        self._obs = self._observation(values)
        if self._process.unread:
            raise protocol.stray(self._process.unread, "after an observation, before it had its action")

    def _observation(self, sizes: list[bytes]) -> Observation:
        if sizes != self._sizes:
            protocol.check_sizes(sizes, self._declared.arrays)
        arrays = {}
        for array, size in zip(self._declared.arrays, sizes, strict=True):
            self._reading = array.name
            arrays[array.name] = np.ndarray(array.shape, array.dtype, self._process.read(int(size), self._deadline))
        self._reading = ""
        return arrays.get("", arrays)

    @property
    def _line_limit(self) -> int:
        return protocol.MAX_LINE_BYTES + protocol.BYTES_PER_REWARD * self._steps

    @contextmanager
    def _faults(self, seconds: float | None = None) -> Iterator[None]:
        """Give the program a deadline, and turn whatever it does wrong into an EnvError."""
        seconds = seconds or self._timeout
        self._deadline = time.monotonic() + seconds
        try:
            yield
        except Violation as violation:
            raise self._error(violation.code, violation.what) from None
        except LineTooLong:
            start = protocol.excerpt(self._process.unread, 40)
            what = f"wrote an oversized line, of more than {self._line_limit:,} bytes, that begins {start}"
            raise self._error("external_oversized", what) from None
        except TimeoutError:
            what = f"hung: no whole message came in {seconds:g} seconds {self._moment()}"
            raise self._error("external_hang", what) from None
        except EOFError:
            ending = self._process.stop(GRACE_SECONDS)
            if ending.unstarted:
                raise UsageError(
                    f"env.command: {self._words[0]} cannot be started: {ending.unstarted}. It must be "
                    "compiled for this machine, or be a script whose #! line names an installed interpreter."
                ) from None
            raise self._error("external_crash", f"{ending} {self._moment()}") from None

    def _moment(self) -> str:
        moment = f"after action {self._steps} of an episode" if self._steps else "at an episode's start"
        if self._state == "starting":
            moment = "before its greeting"
        unread = self._process.unread
        if self._reading:
            moment += f", with the data cut short {len(unread)} bytes into the array {self._reading}"
        elif unread:
            moment += f", with an unfinished message of {len(unread)} bytes, {protocol.excerpt(unread, 40)}"
        return moment

    def _error(self, code: str, what: str) -> EnvError:
        self._state = "stopped"
        lines = self._process.stop().last_lines
        message = f"the program {shlex.join(self._words)} {what}"
        return EnvError(code, message.removesuffix(".") + ".", protocol.HINTS[code], details=lines)
