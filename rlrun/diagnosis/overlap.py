"""Does an evaluation replay the data of training? An env that reads a data set may, whatever its seed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlrun.envs.group import EnvGroup, Episode
from rlrun.envs.spaces.observations import Arrays

# A run remembers the hashes of its first observations, which takes 128 kB of each checkpoint.
REMEMBERED = 32_768
HASHED_ELEMENTS = 1_024  # of one leaf, evenly spaced
# A smaller share of repeats may be chance: float32 has few enough values for that.
LEAST_SHARE = 0.15
# Copies that begin alike so many times do not do so by chance.
LEAST_AGREEMENTS = 8
# A position on a grid of up to this size is no row of a data set.
GRID_SIZES = np.arange(1, 33)[:, None]
# Whole numbers are a row of a data set too, if an episode is one decision on one of so many observations, in which so
# many elements stand out, as in an image.
LEAST_ROWS = 100
LEAST_DETAIL = 16
_WEIGHTS = np.cumprod(np.full(HASHED_ELEMENTS + 1, 0x9E3779B97F4A7C15, np.uint64))


class Start(NamedTuple):
    """An episode's first observations, one for each agent that has to act."""

    hashes: tuple[int, ...]
    is_data: bool  # it holds real numbers that are not round, which only a table or a constant repeats
    is_detailed: bool  # see LEAST_DETAIL

    @classmethod
    def of(cls, envs: EnvGroup, index: int) -> "Start":
        """Of a copy that has just been reset."""
        hashes: list[int] = []
        is_data = False
        detail = 0
        for buffer in envs.buffers.values():
            rows = index * buffer.spec.slots + np.arange(buffer.spec.slots)
            leaves = [_sampled(buffer.obs[name][rows[buffer.live[rows]]]) for name in buffer.spec.observations.leaves]
            hashes += _hashes(leaves).tolist()
            for values in leaves:
                multiples = GRID_SIZES * values.ravel().astype(np.float64)
                is_round = np.isclose(multiples, multiples.round(), rtol=2e-7, atol=0).any(0)
                is_data = is_data or not is_round.all()
                detail += values.size - np.unique(values, return_counts=True)[1].max(initial=0)
        return cls(tuple(hashes), is_data, bool(detail >= LEAST_DETAIL))


class SeenObservations:
    """Hashes of training's first observations, and of those with which validation episodes began."""

    def __init__(self) -> None:
        self.training: set[int] = set()
        self.validation: set[int] = set()

    def add_training(self, obs: Arrays) -> None:
        """Remember observations [rows, ...] of training."""
        self.training.update(_hashes([_sampled(values[:REMEMBERED]) for values in obs.values()]).tolist())

    def add_validation(self, starts: Sequence[Start]) -> None:
        """Remember how the episodes of an evaluation during training began."""
        if len(self.validation) < REMEMBERED:
            self.validation.update(value for start in starts for value in start.hashes)

    def overlap(self, starts: Sequence[Start], episodes: Sequence[Episode], in_order: bool) -> dict[str, int]:
        """How many of an evaluation's episodes training or validation has played, under run.json's names.

        A start that comes again says nothing in a small state space, or where chance enters later. So it counts only
        if the env goes through its episodes `in_order`, or else if it is data, and varies or always ends alike.
        """
        varies = len({start.hashes for start in starts}) > 1
        ends_alike = len({(episode.total, episode.length) for episode in episodes}) == 1
        classifies = len(self.training) >= LEAST_ROWS and all(episode.length == 1 for episode in episodes)
        is_data = any(start.is_data or (start.is_detailed and classifies) for start in starts)
        if not (in_order or (is_data and (varies or ends_alike))):
            return {}
        for name, seen in (("training_episodes", self.training), ("validation_episodes", self.validation)):
            count = sum(seen.issuperset(start.hashes) for start in starts)
            if count >= LEAST_SHARE * len(starts):
                return {name: count}
        return {}

    def state_dict(self) -> dict[str, Any]:
        """For a checkpoint."""
        sets = {"training": self.training, "validation": self.validation}
        return {name: np.sort(np.fromiter(seen, np.uint32)).view(np.int32) for name, seen in sets.items()}

    def update(self, state: Mapping[str, Any]) -> None:
        """Add what the weights of a checkpoint have seen."""
        for name, seen in (("training", self.training), ("validation", self.validation)):
            if name in state:
                seen.update(np.asarray(state[name]).view(np.uint32).tolist())


def walks_in_order(starts: Sequence[Start], copies: int) -> bool:
    """Whether every copy goes through the same series of different episodes, although their seeds differ."""
    rounds = [set(starts[first : first + copies]) for first in range(0, len(starts), copies)]
    unanimous = all(len(alike) == 1 for alike in rounds)
    return unanimous and len(set(starts)) > 1 and len(starts) - len(rounds) >= LEAST_AGREEMENTS


def _sampled(leaf: np.ndarray) -> np.ndarray:
    """[rows, ...] as float32 [rows, elements]."""
    flat = leaf.reshape(len(leaf), math.prod(leaf.shape[1:]))
    return flat[:, :: flat.shape[1] // HASHED_ELEMENTS + 1].astype(np.float32)


def _hashes(leaves: Sequence[np.ndarray]) -> np.ndarray:
    """32 bits for each row. Integer arithmetic gives the same on every machine and in every batch."""
    mixed = np.zeros(len(leaves[0]), np.uint64)
    for values in leaves:
        mixed = mixed * _WEIGHTS[-1] + values.view(np.uint32).astype(np.uint64) @ _WEIGHTS[: values.shape[1]]
    return (mixed >> np.uint64(32)).astype(np.uint32)
