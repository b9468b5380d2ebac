"""What a Task is given to pretrain with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rlrun.algos.algorithm import Algorithm


class Interrupted(BaseException):
    """A signal has ended pretraining, which a resumed run begins again."""


@dataclass(frozen=True)
class Pretraining:
    """The argument of `Task.pretrain`."""

    algorithms: Mapping[str, Algorithm]  # by policy name
    say: Callable[[str], None]  # a line for the terminal and the log
    heed_signals: Callable[[], None]  # raises Interrupted after Ctrl-C. All ranks must call it equally often
