"""Local search on the best few of many tours."""

import numpy as np

from rlrun.domains.routing.local_search import MAX_RUIN, TourSearch, improve
from rlrun.envs.routing.instance import Instance

CANDIDATES = 16
"""How many distinct tours descend to a local optimum."""
FINALISTS = 4
"""How many of those go on to rounds of ruin and repair."""
ROUNDS_PER_NODE = 25
MAX_ROUNDS = 5000
NEIGHBOURS = 12
SPARE_ROUTES = 3


def polish(instance: Instance, tours: np.ndarray, rounds_per_node: int = ROUNDS_PER_NODE) -> np.ndarray:
    """One cycle of node indices, no worse than the best of the cycles [S, T]. It depends on the input alone."""
    _, distinct = np.unique(instance.costs(tours), return_index=True)
    count = len(instance.ids)
    if count < 3:
        return tours[distinct[0]]
    rng = np.random.default_rng(0)
    distances = instance.distances
    nearest = _nearest_customers(np.minimum(distances, distances.T) if instance.directed else distances)
    searches = [_search(instance, nearest, tours[index]) for index in distinct[:CANDIDATES]]
    costs = [improve(search, *_ruins(nearest, 0, rng)) for search in searches]
    finalists = [searches[index] for index in np.argsort(costs, kind="stable")[:FINALISTS]]
    rounds = min(rounds_per_node * count, MAX_ROUNDS)
    costs = [improve(search, *_ruins(nearest, rounds, rng)) for search in finalists]
    return finalists[int(np.argmin(costs))].tour[:-1]


def _nearest_customers(distances: np.ndarray) -> np.ndarray:
    """[N, K], without node 0. Each other node is among its own nearest."""
    return np.stack([1 + np.argsort(row[1:], kind="stable")[: 2 * MAX_RUIN] for row in distances])


def _search(instance: Instance, nearest: np.ndarray, cycle: np.ndarray) -> TourSearch:
    count = len(instance.ids)
    cycle = np.roll(cycle, -int(np.argmax(cycle == 0)))
    cycle = cycle[(cycle != 0) | (np.roll(cycle, -1) != 0)]
    returns = 1 if instance.demands is None else 1 + SPARE_ROUTES
    tour = np.concatenate([cycle, np.zeros(returns)]).astype(np.int64)
    return TourSearch(
        distances=instance.distances,
        neighbours=np.ascontiguousarray(nearest[:, : NEIGHBOURS + 1]),
        demands=np.zeros(count) if instance.demands is None else np.ascontiguousarray(instance.demands, float),
        capacity=float(instance.capacity),
        directed=instance.directed,
        # The cost of turning a stretch round is a sum over many edges, and has more rounding error.
        epsilon=1e-14 * float(instance.distances.max()) * (count if instance.directed else 1),
        tour=tour,
        best=tour.copy(),
        place=np.zeros(count, np.int64),
        start=np.zeros_like(tour),
        end=np.zeros_like(tour),
        before=np.zeros(len(tour)),
        after=np.zeros(len(tour)),
        turn=np.zeros(len(tour)),
        awake=np.ones(count, bool),
    )


def _ruins(nearest: np.ndarray, rounds: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each round, a shuffle [R, K] of the nodes near a random one, and how many [R] to remove."""
    width = nearest.shape[1]
    sizes = rng.integers(2, min(width, MAX_RUIN) + 1, rounds)
    # Choosing among twice as many as are removed varies the shape of the hole.
    keys = rng.random((rounds, width)) + (np.arange(width) >= 2 * sizes[:, None])
    around = nearest[rng.integers(len(nearest), size=rounds)]
    return np.take_along_axis(around, keys.argsort(1), axis=1), sizes
