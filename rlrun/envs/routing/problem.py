"""The base classes of routing problems: their standard sets and files, and points in the unit square."""

import json
import shlex
from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlrun.envs.instances import NUMPY_SUFFIXES, Instances, Stored, by_key, load_arrays, singles, taken
from rlrun.envs.problem import Problem
from rlrun.envs.routing.embedding import in_unit_square
from rlrun.envs.routing.instance import Instance
from rlrun.errors import UsageError

# The sets of Kool et al. (2019) are drawn whole from NumPy's legacy generator with these seeds.
STANDARD_SIZE = 10_000
TEST_SEED = 1234
VALIDATION_SEED = 4321


class RoutingProblem(Problem):
    """Its fixed sets are the literature's, and a return is minus a length."""

    has_depot = False
    file_kind: str | None = None  # of the instance files that it takes

    @abstractmethod
    def draw_instances(self, count: int, rng: Any) -> Instances:
        """`count` random instances, from a Generator or a RandomState."""

    def generate(self, count: int, rng: np.random.Generator) -> Instances:
        """Random instances for training."""
        return self.draw_instances(count, rng)

    def test_set(self, count: int) -> Instances:
        """The first `count` instances of the standard test set."""
        return self._fixed(count, TEST_SEED)

    def validation_set(self, count: int) -> Instances:
        """The first `count` instances of the standard validation set."""
        return self._fixed(count, VALIDATION_SEED)

    def standard(self, count: int, rng: np.random.RandomState) -> Instances:
        """The beginning of a standard set, which is drawn whole so that it matches the published one."""
        return taken(self.draw_instances(STANDARD_SIZE, rng), slice(count))

    def _fixed(self, count: int, seed: int) -> Instances:
        if type(self).generate is not RoutingProblem.generate:
            # A subclass with instances of its own is judged on those.
            return self.generate(count, np.random.default_rng(seed))
        if count > STANDARD_SIZE:
            raise UsageError(f"The standard sets have {STANDARD_SIZE:,} instances, not {count:,}.")
        return self.standard(count, np.random.RandomState(seed))

    def from_file(self, instance: Instance) -> Stored:
        """A file's instance as the policy sees it, without a batch axis."""
        raise NotImplementedError

    def from_arrays(self, path: Path, arrays: Instances) -> list[Stored]:
        """The instances in a NumPy file's arrays."""
        return [Stored(single) for single in singles(path, arrays)]

    def read(self, path: Path) -> list[Stored]:
        """The instances in a NumPy, TSPLIB, CVRPLIB or CSV file."""
        if self.file_kind is None or path.suffix.lower() in NUMPY_SUFFIXES:
            return self.from_arrays(path, load_arrays(path))
        from rlrun.envs.routing.files import read_instance
        from rlrun.envs.routing.files.constraints import UnreadConstraints

        try:
            instance = read_instance(path, demands=self.file_kind == "cvrp", ignore=self.ignored_columns)
        except UnreadConstraints as error:
            names = json.dumps([*self.ignored_columns, *error.names], ensure_ascii=False, separators=(",", ":"))
            raise UsageError(f"{error.without_fix} set {shlex.quote(f'env.ignore={names}')}") from None
        if misfit := instance.misfit(self.file_kind):
            raise UsageError(f"{path} {misfit}, but this run trains on {self.file_kind.upper()}.")
        return [self.from_file(instance)]

    def figures(self, returns: np.ndarray) -> dict[str, Any]:
        """Returns are negated lengths."""
        return {"mean_length": float(-returns.mean()), "lengths": (-returns).tolist()}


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
        x = nodes[..., :1]
        y = nodes[..., 1:2]
        rest = nodes[..., 2:]
        flips = [(a, b) for a in (x, 1 - x) for b in (y, 1 - y)]
        return [torch.cat([*pair, rest], -1) for a, b in flips for pair in ((a, b), (b, a))]

    def title(self, value: float) -> str:
        """The title of the picture of a solution with this return."""
        return f"length {-value:.3f}"

    def draw(self, path: Path, nodes: np.ndarray, solutions: list[list[int]], returns: np.ndarray) -> None:
        """Plot the solutions, one to a panel."""
        from rlrun.envs.routing.plot import draw_tours

        tours = [[0, *tour, 0] if self.has_depot else [*tour, tour[0]] for tour in solutions]
        draw_tours(path, list(by_key(nodes)["nodes"][..., :2]), tours, list(map(self.title, returns)), self.has_depot)

    def node_space(self, nodes: np.ndarray) -> spaces.Box:
        """All features lie between 0 and 1."""
        return spaces.Box(0, 1, nodes.shape[1:], np.float32)


def distance(points: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Between nodes `a` and `b` [B, S] of `points` [B, N, 2]."""
    start, end = (points.gather(1, index.unsqueeze(-1).expand(-1, -1, 2)) for index in (a, b))
    return (start - end).norm(dim=-1)
