"""Turning SIGINT, SIGTERM and SIGHUP into a flag, so that the iteration can finish and be saved."""

import signal
import threading
from collections.abc import Callable
from typing import Any, Self


def stop_signals() -> list[int]:
    """Those that ask for a stop. A hangup does unless `nohup` has it ignored, and counts as SIGTERM."""
    hangup = getattr(signal, "SIGHUP", None)
    heeded = [hangup] if hangup and signal.getsignal(hangup) != signal.SIG_IGN else []
    return [signal.SIGINT, signal.SIGTERM, *heeded]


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
