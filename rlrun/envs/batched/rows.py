"""The copies of a batch: their counts lie in arrays, and each Row shows one of them as a Copy."""

from typing import Any

import numpy as np

from rlrun.envs.copies import Copy
from rlrun.envs.info import EpisodeInfo


class Counts:
    """The fields of Copy that a step changes, as [copies] arrays."""

    def __init__(self, count: int) -> None:
        self.steps = np.zeros(count, np.int64)
        self.episodes = np.zeros(count, np.int64)
        self.length = np.zeros(count, np.int64)
        self.total = np.zeros(count)


def _counted(name: str) -> Any:
    def write(row: "Row", value: Any) -> None:
        getattr(row.counts, name)[row.index] = value

    return property(lambda row: getattr(row.counts, name).item(row.index), write)


def _shared(name: str) -> Any:
    return property(lambda row: getattr(row.batch, name), lambda row, value: setattr(row.batch, name, value))


class Row(Copy):
    """`batch` stands for the vector env as a whole, whose episode runs from one reset of all copies to the next."""

    steps = _counted("steps")
    episodes = _counted("episodes")
    length = _counted("length")
    total = _counted("total")
    env = _shared("env")
    seed = _shared("seed")
    history = _shared("history")

    def __init__(self, batch: Copy, counts: Counts, index: int) -> None:
        self.batch = batch
        self.counts = counts
        self.index = index
        self.actions = []
        self.strikes = 0
        self.info = EpisodeInfo()
