"""What a Task is given to pretrain with."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from rlrun.algos.algorithm import Algorithm

PROGRESS_SECONDS = 10.0


class Interrupted(BaseException):
    """A signal has ended pretraining, which a resumed run begins again."""


@dataclass
class Pretraining:
    """The argument of `Task.pretrain`."""

    algorithms: Mapping[str, Algorithm]  # by policy name
    say: Callable[[str], None]  # a line for the terminal and the log
    heed_signals: Callable[[], None]  # raises Interrupted after Ctrl-C. All ranks must call it equally often
    _said_at: float = field(default_factory=time.monotonic, init=False)

    def progress(self, line: str) -> None:
        """Say it, if no progress has been said for some seconds."""
        if time.monotonic() - self._said_at > PROGRESS_SECONDS:
            self._said_at = time.monotonic()
            self.say(f"  {line}")
