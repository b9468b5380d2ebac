"""A child process with pipes that never block past a deadline."""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlrun.compat import supervisor as script
from rlrun.errors import UsageError
from rlrun.processes import ChildProcess

REPORT_SECONDS = 10.0
LAST_LINES = 20
ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")


class LineTooLong(Exception):
    """The program wrote more than a line may hold."""


@dataclass(frozen=True)
class Exit:
    """How a program ended. `status` is negative for a signal, and None where rlrun had to kill it."""

    status: int | None = None
    output: str = ""
    unstarted: str | None = None

    @property
    def last_lines(self) -> str:
        """The end of its error output, without control characters."""
        lines = [ESCAPES.sub("", line)[:500] for line in self.output.splitlines() if line.strip()]
        return "\n".join(lines[-LAST_LINES:])

    def __str__(self) -> str:
        if self.status is None:
            return "closed its standard input or output"
        if self.status >= 0:
            return f"exited with status {self.status}"
        name = next((known.name for known in signal.Signals if known == -self.status), -self.status)
        return f"was killed by signal {name} ({signal.strsignal(-self.status)})"


def check_program(name: str) -> None:
    """Raise UsageError unless `name` can be executed."""
    if os.sep not in name:
        if shutil.which(name) is None:
            advice = f" For the file in this folder, write ./{name}." if os.path.isfile(name) else ""
            raise UsageError(f"env.command: there is no program {name!r} on the PATH.{advice}")
    elif not os.path.isfile(name):
        raise UsageError(f"env.command: there is no file {name}.")
    elif not os.access(name, os.X_OK):
        raise UsageError(
            f"env.command: {name} is not executable. Compile it, run chmod +x on it, or put its interpreter first."
        )


class Process:
    """A running program. Reads and writes raise TimeoutError at the deadline, and EOFError once it ends."""

    def __init__(self, words: Sequence[str], environment: Mapping[str, str], echo: bool) -> None:
        if os.name != "posix":
            raise UsageError("env=external needs Linux or macOS. On Windows, use WSL.")
        check_program(words[0])
        link, far_end = socket.socketpair()
        with far_end:
            supervisor = ChildProcess.start(
                [sys.executable, "-I", "-S", script.__file__, str(far_end.fileno()), str(int(echo)), *words],
                grace=REPORT_SECONDS,
                orphan_signal=script.ORPHAN_SIGNAL,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                env={**os.environ, **environment},
                pass_fds=[far_end.fileno()],
            )
        assert supervisor.stdin is not None and supervisor.stdout is not None
        self._input = supervisor.stdin.fileno()
        self._output = supervisor.stdout.fileno()
        os.set_blocking(self._input, False)
        self._readable = select.poll()
        self._writable = select.poll()
        self._readable.register(self._output, select.POLLIN)
        self._writable.register(self._input, select.POLLOUT)
        self._supervisor = supervisor
        self._link = link
        self._finish = weakref.finalize(self, _finish, supervisor, link, os.getpid())
        self._exit = Exit()
        self.unread = bytearray()

    def write(self, data: bytes, deadline: float) -> None:
        """Send all of `data`."""
        while data:
            try:
                data = data[os.write(self._input, data) :]
            except BlockingIOError:
                _wait(self._writable, deadline)
            except BrokenPipeError:
                return  # what the program said before it went comes first: the next read reports both

    def read_line(self, limit: int, deadline: float) -> bytes:
        """The next line without its end. Raises LineTooLong after `limit` bytes."""
        searched = 0
        while (end := self.unread.find(b"\n", searched, limit + 1)) < 0:
            searched = len(self.unread)
            if searched > limit:
                raise LineTooLong
            self._fill(deadline)
        return bytes(self.read(end + 1, deadline)[:-1])

    def read(self, size: int, deadline: float) -> bytearray:
        """The next `size` bytes."""
        while len(self.unread) < size:
            self._fill(deadline)
        data = self.unread[:size]
        del self.unread[:size]
        return data

    def stop(self, grace: float = 0.0) -> Exit:
        """End the program and all it started. With a grace, first close its input and let it leave."""
        if self._finish.alive:
            if grace:
                assert self._supervisor.stdin is not None
                self._supervisor.stdin.close()
                leaving = select.poll()
                leaving.register(self._link, select.POLLIN)
                leaving.poll(1000 * grace)
            self._exit = self._finish() or Exit()
        return self._exit

    def _fill(self, deadline: float) -> None:
        _wait(self._readable, deadline)
        chunk = os.read(self._output, 1 << 16)
        if not chunk:
            raise EOFError
        self.unread += chunk


def _wait(poller: "select.poll", deadline: float) -> None:
    # One look comes even after the deadline, in case it was rlrun that was suspended.
    while not poller.poll(1000 * min(max(deadline - time.monotonic(), 0.0), 3600.0)):
        if time.monotonic() >= deadline:
            raise TimeoutError


def _finish(supervisor: ChildProcess, link: socket.socket, owner: int) -> Exit:
    if os.getpid() != owner:  # a fork's copy of the object must not end the owner's program
        return Exit()
    ended = Exit()
    with link:
        with contextlib.suppress(OSError):
            link.shutdown(socket.SHUT_WR)
        link.settimeout(REPORT_SECONDS)
        with contextlib.suppress(OSError, ValueError), link.makefile("rb") as report:
            ended = Exit(**json.load(report))
    supervisor.close()
    return ended
