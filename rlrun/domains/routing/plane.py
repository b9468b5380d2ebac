"""What routing problems in the unit square share."""

from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlrun.domains.routing.embedding import in_unit_square
from rlrun.domains.routing.problem import RoutingProblem
from rlrun.envs.instance_files import Stored
from rlrun.envs.instances import Instances, by_key


class PlaneProblem(RoutingProblem):
    """The first two features of a node are its coordinates."""

    coordinates = 2

    def from_arrays(self, path: Path, arrays: Instances) -> list[Stored]:
        """Where returns are lengths, points beyond the unit square are scaled into it."""
        found = []
        for single, unit in super().from_arrays(path, arrays):
            points = by_key(single).get("nodes", np.zeros((1, 2)))[:, :2]
            if self.file_kind and np.isfinite(points).all() and (points.min() < 0 or points.max() > 1):
                points[:], unit = in_unit_square(points)
            found.append(Stored(single, unit))
        return found

    def symmetries(self, nodes: Tensor) -> list[Tensor]:
        """The 8 symmetries of the square."""
        x, y, rest = nodes[..., :1], nodes[..., 1:2], nodes[..., 2:]
        flips = [(a, b) for a in (x, 1 - x) for b in (y, 1 - y)]
        return [torch.cat([*pair, rest], -1) for a, b in flips for pair in ((a, b), (b, a))]

    def title(self, value: float) -> str:
        """Of the picture of a solution with this return."""
        return f"length {-value:.3f}"

    def draw(self, path: Path, nodes: np.ndarray, solutions: list[list[int]], returns: np.ndarray) -> None:
        from rlrun.domains.routing.plot import draw_tours

        tours = [[0, *tour, 0] if self.has_depot else [*tour, tour[0]] for tour in solutions]
        draw_tours(path, list(by_key(nodes)["nodes"][..., :2]), tours, list(map(self.title, returns)), self.has_depot)

    def node_space(self, nodes: np.ndarray) -> spaces.Box:
        return spaces.Box(0, 1, nodes.shape[1:], np.float32)


def distance(points: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Between nodes `a` and `b` [B, S] of `points` [B, N, 2]."""
    start, end = (points.gather(1, index.unsqueeze(-1).expand(-1, -1, 2)) for index in (a, b))
    return (start - end).norm(dim=-1)
