"""A child process that began as a copy of another, on Linux."""

import contextlib
import ctypes
import os
import signal
import subprocess
import time

_SET_NAME, _SET_CHILD_SUBREAPER = 15, 36  # of prctl(2)
POLL_SECONDS = 0.005


class Forked:
    """What subprocess.Popen offers, for a child of this process that it did not start."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if ended else None
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        started = time.monotonic()
        while (code := self.poll()) is None:
            if timeout is not None and time.monotonic() - started >= timeout:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(POLL_SECONDS)
        return code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:  # once it is collected, the pid may be another's
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def name_process(name: str) -> None:
    """What `top` shows, up to 15 bytes. A copy has the command line of its original."""
    ctypes.CDLL(None).prctl(_SET_NAME, name.encode(), 0, 0, 0)


def adopt_orphans(adopting: bool) -> bool:
    """Have descendants whose parent ends become children of this process. Returns whether the system allows it."""
    return ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(adopting), 0, 0, 0) == 0
