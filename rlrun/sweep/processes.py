"""Child processes that cannot outlive their parent, and the signals that ask the parent to stop them."""

import contextlib
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rlrun.config.resources import confine
from rlrun.processes import stop_signals
from rlrun.runs.forked import Forked
from rlrun.runs.wandb_tracker import workers_of
from rlrun.sweep import watchdog

POLL_SECONDS = 0.02
# How long a job has to save its checkpoint before it is killed.
GRACE_SECONDS = 120.0
# `timeout` and `make` pass one Ctrl-C on twice. That must not count as a second one.
ECHO_SECONDS = 0.5
# How long the wandb clients of killed jobs have after a second Ctrl-C.
HURRIED_SECONDS = 10.0

Process = subprocess.Popen[bytes] | Forked


class Children:
    """Starts processes, each in a session of its own: the terminal's Ctrl-C reaches the parent alone."""

    def __init__(self, stop: "Stop | None" = None) -> None:
        self._alive: list[Process] = []
        self._ended: list[int] = []
        self._stop = stop or Stop()
        command = [sys.executable, "-I", "-S", watchdog.__file__, str(GRACE_SECONDS)]
        quiet = subprocess.DEVNULL
        self._watchdog = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, bufsize=0, start_new_session=True
        )

    def start(
        self,
        command: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        log: Path,
        cores: Sequence[int] = (),
        files: Sequence[int] = (),
    ) -> Process:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                pass_fds=files,
            )
        self.adopt(process)
        confine(process.pid, cores)
        return process

    def adopt(self, process: Process) -> Process:
        """Take charge of a child that leads a session."""
        self._alive.append(process)
        self._tell_watchdog(f"+{process.pid}")
        return process

    def reap(self, process: Process) -> int:
        """Kill what is left of a process and of those it started, and give its exit code."""
        watchdog.kill_group(process.pid)
        code = process.wait()
        self._alive.remove(process)
        self._ended.append(process.pid)
        self._tell_watchdog(f"-{process.pid}")
        return code

    def end(self, *processes: Process) -> None:
        """Let processes save their work, then reap them."""
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
            self.reap(process)

    def close(self) -> None:
        self.end(*self._alive)
        self._watchdog.communicate()
        self._await_wandb()

    def _await_wandb(self) -> None:
        """A killed job's wandb client is still writing the run that the user is about to sync or resume."""
        workers, since = workers_of(self._ended), time.monotonic()
        while workers := list(filter(watchdog.is_running, workers)):
            if time.monotonic() - since > (HURRIED_SECONDS if self._stop.urgent else GRACE_SECONDS):
                for worker in workers:
                    watchdog.kill_group(worker)
                return
            time.sleep(POLL_SECONDS)

    def _tell_watchdog(self, line: str) -> None:
        assert self._watchdog.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._watchdog.stdin.write(f"{line}\n".encode())


class Stop:
    """A request to stop. It turns `urgent` with a second Ctrl-C, or when the grace period is over."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._since = 0.0
        self._repeated = False

    @property
    def requested(self) -> bool:
        return self.signal is not None

    @property
    def urgent(self) -> bool:
        return self.requested and (self._repeated or time.monotonic() - self._since > GRACE_SECONDS)

    def _handle(self, number: int, _frame: object) -> None:
        if self.signal is None:
            self.signal = number if number == signal.SIGINT else signal.SIGTERM
            self._since = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > ECHO_SECONDS:
            self._repeated = True


@contextlib.contextmanager
def catching_signals(outlive_terminal: bool = False) -> Iterator[Stop]:
    stop = Stop()
    numbers = stop_signals() if threading.current_thread() is threading.main_thread() else []
    previous = {number: signal.signal(number, stop._handle) for number in numbers}
    if outlive_terminal and signal.SIGHUP in previous:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
