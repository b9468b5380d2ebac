"""Turning SIGINT and SIGTERM into a flag, so that the iteration can finish and be saved."""

import signal
import threading
from collections.abc import Callable
from typing import Any, Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupts:
    def __init__(self, leave: Callable[[], None] | None = None) -> None:
        """`leave` is called at a second SIGINT. Without it, signals are only noted."""
        self.leave = leave
        self.received = 0  # the first signal's number
        self._sigints = 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self._previous = {number: signal.getsignal(number) for number in _SIGNALS}
        self.install()
        return self

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                signal.signal(number, self._handle)

    def _handle(self, number: int, _: object) -> None:
        self.received = self.received or number
        self._sigints += number == signal.SIGINT
        if self._sigints > 1 and self.leave:
            self.leave()

    def __exit__(self, *_: object) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, handler in self._previous.items():
                signal.signal(number, handler or signal.SIG_DFL)
