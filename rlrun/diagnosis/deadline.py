"""The bound on how long a diagnosis may take, and on what it may do to a run."""

import contextlib
import time
import warnings
from collections.abc import Iterator

from rlrun.config.user_code import describe
from rlrun.guards.diagnostics import Fault


class OutOfTime(Exception):
    """An experiment's time is up. What it has not shown by then is not reported."""


class Deadline:
    """A moment on the wall clock, since a slow simulator may wait rather than compute."""

    def __init__(self, seconds: float) -> None:
        self.end = time.monotonic() + seconds

    def check(self) -> None:
        """Raise OutOfTime once it has passed."""
        if time.monotonic() > self.end:
            raise OutOfTime


@contextlib.contextmanager
def harmless(what: str) -> Iterator[None]:
    """A diagnosis never ends a run. An env's fault is left to training, which can place and replay it."""
    try:
        yield
    except (OutOfTime, Fault):
        pass
    except Exception as error:
        warnings.warn(f"{what} stopped at {describe(error)}", RuntimeWarning, stacklevel=1)
