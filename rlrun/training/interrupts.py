"""Turning SIGINT, SIGTERM and SIGHUP into a flag, so that the iteration can finish and be saved."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

from rlrun.errors import to_stderr
from rlrun.processes import stop_signals

_ANSWER_SECONDS = 2.0
_STUCK = (
    "The run did not answer, since it was inside machine code. If a compiled env may loop forever, "
    "set NUMBA_DISABLE_JIT=1: it then runs as plain Python, where a debugger can find the place."
)


class Interrupts:
    """While it is entered, a signal to stop only sets `received`."""

    def __init__(self, leave: Callable[[], None] | None = None) -> None:
        """`leave` is called at a second SIGINT. Without it, signals are only noted."""
        self.leave = leave
        self.received = 0  # the first signal, as SIGINT or SIGTERM
        self._sigints = 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self._previous = {number: signal.getsignal(number) for number in stop_signals()}
        self.install()
        return self

    def install(self) -> None:
        """Take over the signals, which only the main thread can."""
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals():
                signal.signal(number, self._handle)

    def _handle(self, number: int, _: object) -> None:
        self.received = self.received or (number if number == signal.SIGINT else signal.SIGTERM)
        self._sigints += number == signal.SIGINT
        if self._sigints > 1 and self.leave:
            self.leave()

    def __exit__(self, *_: object) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, handler in self._previous.items():
                signal.signal(number, handler or signal.SIG_DFL)


@contextlib.contextmanager
def leaving_when_stuck(leave: Callable[[], None]) -> Iterator[None]:
    """Have a thread call `leave` at a second SIGINT, since no Python handler runs while machine code does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    heard, waker = socket.socketpair()
    over = threading.Event()

    def watch() -> None:
        with heard:
            sigints = 0
            while sigints < 2 and (numbers := heard.recv(64)):
                sigints += numbers.count(signal.SIGINT)
            if not over.wait(_ANSWER_SECONDS):
                to_stderr(_STUCK)
                leave()

    waker.setblocking(False)
    previous = signal.set_wakeup_fd(waker.fileno())
    if hasattr(os, "register_at_fork"):  # a forked process would have one Ctrl-C count twice
        os.register_at_fork(after_in_child=lambda: over.is_set() or signal.set_wakeup_fd(-1))
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
        signal.set_wakeup_fd(previous)
        waker.close()
