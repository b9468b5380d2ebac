"""A run's training time."""

import contextlib
import time
from collections.abc import Iterator


class Stopwatch:
    """Seconds of training over all starts of a run, less evaluation."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._mark = time.monotonic()

    def start(self) -> None:
        """Count from now."""
        self._mark = time.monotonic()

    def read(self) -> float:
        """The seconds so far."""
        now = time.monotonic()
        self.seconds += now - self._mark
        self._mark = now
        return self.seconds

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """A block whose time does not count."""
        self.read()
        try:
            yield
        finally:
            self.start()
