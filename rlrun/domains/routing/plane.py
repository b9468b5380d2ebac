"""What routing problems in the unit square share."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlrun.envs.problem import Problem
from rlrun.errors import UsageError

# The sets of Kool et al. (2019) are drawn whole from NumPy's legacy generator with these seeds.
STANDARD_SIZE, TEST_SEED, VALIDATION_SEED = 10_000, 1234, 4321


class PlaneProblem(Problem):
    """The first two features of a node are its coordinates, and a return is minus a length."""

    coordinates = 2
    has_depot = False
    file_kind: str  # of the instance files that `rlrun solve` gives it

    @abstractmethod
    def draw_instances(self, count: int, rng: Any) -> np.ndarray:
        """[count, N, F], from a Generator or a RandomState."""

    def generate(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.draw_instances(count, rng)

    def test_set(self, count: int) -> np.ndarray:
        return self._standard(count, TEST_SEED)

    def validation_set(self, count: int) -> np.ndarray:
        return self._standard(count, VALIDATION_SEED)

    def _standard(self, count: int, seed: int) -> np.ndarray:
        if count > STANDARD_SIZE:
            raise UsageError(f"The standard sets have {STANDARD_SIZE:,} instances, not {count:,}.")
        return self.draw_instances(STANDARD_SIZE, np.random.RandomState(seed))[:count]

    def symmetries(self, nodes: Tensor) -> list[Tensor]:
        """The 8 symmetries of the square."""
        x, y, rest = nodes[..., :1], nodes[..., 1:2], nodes[..., 2:]
        flips = [(a, b) for a in (x, 1 - x) for b in (y, 1 - y)]
        return [torch.cat([*pair, rest], -1) for a, b in flips for pair in ((a, b), (b, a))]

    def figures(self, returns: np.ndarray) -> dict[str, Any]:
        return {"mean_length": float(-returns.mean()), "lengths": (-returns).tolist()}

    def draw(self, path: Path, nodes: np.ndarray, solutions: list[list[int]], returns: np.ndarray) -> None:
        from rlrun.domains.routing.plot import draw_tours

        tours = [[0, *tour, 0] if self.has_depot else [*tour, tour[0]] for tour in solutions]
        draw_tours(path, list(nodes[..., :2]), tours, [f"length {-r:.3f}" for r in returns], self.has_depot)

    def node_space(self, nodes: np.ndarray) -> spaces.Box:
        return spaces.Box(0, 1, nodes.shape[1:], np.float32)


def distance(points: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Between nodes `a` and `b` [B, S] of `points` [B, N, 2]."""
    start, end = (points.gather(1, index.unsqueeze(-1).expand(-1, -1, 2)) for index in (a, b))
    return (start - end).norm(dim=-1)
