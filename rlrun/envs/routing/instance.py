"""One routing problem as a file states it, and a solution in that file's node ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from rlrun.envs.routing.metrics import METRICS

MAX_NODES = 5000
"""Solving holds the full distance matrix, which takes 200 MB at this size."""
MAX_DIRECTED_NODES = 1000
"""A model that reads edges holds some fifty numbers for each, and a CSV matrix is read cell by cell."""
MAX_MAGNITUDE = 1e12
"""Beyond this, a tour's cost is no longer exact in float64."""


@dataclass(frozen=True)
class Solution:
    """Routes in the file's node ids. A TSP has one route; a CVRP's routes leave out the depot."""

    routes: list[list[int]]
    cost: float


@dataclass(frozen=True, eq=False)
class Instance:
    """Arrays are in the order of `ids`, and a CVRP's depot comes first."""

    name: str
    ids: tuple[int, ...]
    metric: str  # A key of METRICS, or EXPLICIT
    coordinates: np.ndarray | None = None  # [N, 2 or 3]; for EXPLICIT, only for pictures
    matrix: np.ndarray | None = None  # [N, N], for EXPLICIT: from the row to the column
    demands: np.ndarray | None = None  # [N], for a CVRP
    capacity: float = float("inf")
    labels: tuple[str, ...] | None = None  # The names that a CSV gives its points
    notes: tuple[str, ...] = ()  # What the file says and the solver does not use
    ignored: tuple[str, ...] = ()  # The columns or keys that were left out on request

    @property
    def kind(self) -> str:
        """`tsp`, `atsp` or `cvrp`."""
        return "cvrp" if self.demands is not None else "atsp" if self.directed else "tsp"

    @cached_property
    def directed(self) -> bool:
        """Whether some edge costs more in one direction."""
        return self.matrix is not None and bool((self.matrix != self.matrix.T).any())

    @property
    def names(self) -> list[str]:
        """Each node's label, or its id where it has none."""
        return [label or str(node) for node, label in zip(self.ids, self.labels or [""] * len(self.ids), strict=True)]

    def misfit(self, kind: str) -> str | None:
        """Why a policy for `kind` cannot solve it, to follow the file's name."""
        if kind == "atsp" and self.demands is None:
            limit = f"has {len(self.ids):,} nodes, over the {MAX_DIRECTED_NODES:,} that a model of edges takes"
            return limit if len(self.ids) > MAX_DIRECTED_NODES else None
        what = {"tsp": "a TSP", "atsp": "an asymmetric TSP", "cvrp": "a CVRP"}[self.kind]
        return None if kind == self.kind else f"is {what}"

    def lengths(self, tails: np.ndarray, heads: np.ndarray) -> np.ndarray:
        """The file's own length of each edge, for node indices that broadcast."""
        if self.matrix is not None:
            lengths = self.matrix[tails, heads]
        else:
            assert self.coordinates is not None
            lengths = METRICS[self.metric].length(self.coordinates[tails], self.coordinates[heads])
        return np.where(tails == heads, 0.0, lengths)

    @cached_property
    def distances(self) -> np.ndarray:
        """[N, N], built by rows so that it needs little more memory than itself."""
        nodes = np.arange(len(self.ids))
        distances = np.empty((len(nodes), len(nodes)))
        for node in nodes:
            distances[node] = self.lengths(np.asarray(node), nodes)
        return distances

    def costs(self, tours: np.ndarray) -> np.ndarray:
        """[...] costs of cycles of node indices [..., T]."""
        return self.distances[tours, np.roll(tours, -1, axis=-1)].sum(-1)

    def solution(self, tour: Sequence[int] | np.ndarray) -> Solution:
        """A cycle of node indices, in which a CVRP returns to node 0 between routes."""
        cycle = np.asarray(tour)
        cycle = np.roll(cycle, -int(np.argmax(cycle == 0)))
        cost = float(self.costs(cycle))
        if self.demands is None:
            routes = [cycle.tolist()]
        else:
            routes = [list(nodes) for away, nodes in groupby(cycle.tolist(), key=bool) if away]
        return Solution(
            [[self.ids[node] for node in route] for route in routes],
            int(cost) if cost.is_integer() else cost,
        )
