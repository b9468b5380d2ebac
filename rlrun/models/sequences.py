"""The two entries that a recurrent policy gets beside an observation's leaves, and the sequences that they define."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

MEMORY = "memory"  # float32 [n, memory_size]: the state before the step
# int64 [n]: a row goes on from the one whose place is 1 less. Where that one is absent, it starts from its own MEMORY.
PLACE = "place"

T = TypeVar("T")


def single_steps(obs: Mapping[str, T]) -> dict[str, T]:
    """The same rows, each on its own."""
    return {name: value for name, value in obs.items() if name != PLACE}


def runs(places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows in the order of their places, where in that order each sequence begins, and its length."""
    order = places.argsort(kind="stable")
    breaks = np.flatnonzero(np.diff(places[order]) != 1) + 1
    edges = np.concatenate([[0], breaks, [len(places)]])
    return order, edges[:-1], np.diff(edges)


def shuffled_sequences(places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All rows, one sequence after another."""
    order, begins, lengths = runs(places)
    drawn = rng.permutation(len(begins))
    lengths = lengths[drawn]
    return order[np.arange(len(order)) + np.repeat(begins[drawn] - (lengths.cumsum() - lengths), lengths)]


class Sequences:
    """Any n rows laid out as [time, sequences], the longest sequence first."""

    def __init__(self, places: np.ndarray) -> None:
        order, begins, lengths = runs(places)
        longest_first = (-lengths).argsort(kind="stable")
        begins = begins[longest_first]
        lengths = lengths[longest_first]
        times = np.arange(lengths[0])[:, None]
        self.present = times < lengths  # [time, sequences]
        self.rows = order[begins + np.minimum(times, lengths - 1)]  # [time, sequences], padded with each one's last
        self.counts = self.present.sum(1)  # [time], of the sequences that last so long
        self.packed = self.rows[self.present]  # [n], the rows by time

    def padded_positions(self) -> np.ndarray:
        """Where each row lies in the flattened `rows`."""
        return np.flatnonzero(self.present)[self.packed.argsort()]
