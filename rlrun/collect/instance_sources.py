"""Where a batched problem's instances come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from rlrun.collect.problem_calls import Group, generate, instances_from
from rlrun.envs.problem import Problem

EVALUATED_SIZES = 5


class InstanceSource(ABC):
    """Gives instances in groups of one size. It keeps no state: all chance comes from the caller's generator."""

    @abstractmethod
    def example(self) -> Group:
        """One instance, from which the spaces are read."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> list[Group]:
        """Instances to train on."""

    @abstractmethod
    def fixed(self, count: int, final: bool) -> list[Group]:
        """Up to `count` instances of the test set if `final`, and otherwise of the validation set."""

    def judged(self, returns: np.ndarray, final: bool, places: Iterable[int]) -> tuple[np.ndarray, dict[str, Any]]:
        """The returns on those `places` of a fixed set as they are reported, and what else there is to say."""
        return returns, {}


class Generated(InstanceSource):
    """The problem's own random instances. Each draw takes one of `sizes`, and the problem built for it."""

    def __init__(self, problem_of: Callable[[int], Problem], sizes: Sequence[int]) -> None:
        self.problem_of, self.sizes = problem_of, sizes

    @classmethod
    def by(cls, problem: Problem) -> "Generated":
        return cls(lambda _: problem, [problem.num_nodes])

    def example(self) -> Group:
        return generate(self.problem_of(self.sizes[-1]), 1, np.random.default_rng(0))[0]

    def draw(self, count: int, rng: np.random.Generator) -> list[Group]:
        size = self.sizes[int(rng.integers(len(self.sizes))) if len(self.sizes) > 1 else 0]
        return generate(self.problem_of(size), count, rng)

    def fixed(self, count: int, final: bool) -> list[Group]:
        """Equal shares of a few evenly spaced sizes, from the largest to the smallest."""
        spaced = np.linspace(len(self.sizes) - 1, 0, min(EVALUATED_SIZES, len(self.sizes), count)).round().astype(int)
        groups: list[Group] = []
        for index, share in zip(spaced, np.array_split(range(count), len(spaced)), strict=True):
            before = sum(len(group.places) for group in groups)
            found = instances_from(
                self.problem_of(self.sizes[index]), "test_set" if final else "validation_set", len(share)
            )
            groups += [group._replace(places=group.places + before) for group in found]
        return groups
