"""Compiled local search for TSP and CVRP: 2-opt, Or-opt, swap, 2-opt* and Or-3opt, with ruin and repair.

A solution is one array that starts and ends at node 0 and returns there between routes, so a TSP is
a CVRP with one route and no demands. Edge p joins places p and p + 1. All compiled code is in this
file because the cache notices only edits to it.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba import njit, typeof

from rlrun.compat.numba_options import search_options
from rlrun.kernels.compiler import cached, checksum

MAX_SEGMENT = 3
MAX_RUIN = 15

_OPTIONS = search_options()
_compiled = njit(**_OPTIONS)
_inlined = njit(forceinline=True, **_OPTIONS)


class TourSearch(NamedTuple):
    """An instance, the current and the best tour, and the prefix sums that price a move."""

    distances: np.ndarray  # [N, N]
    neighbours: np.ndarray  # [N, K], nearest first, without node 0
    demands: np.ndarray  # [N]
    capacity: float
    directed: bool  # The way back may have another length
    epsilon: float  # The least gain that is not rounding error
    tour: np.ndarray  # [T]
    best: np.ndarray  # [T] the tour to go back to
    place: np.ndarray  # [N] each node's place in the tour
    start: np.ndarray  # [T] the place at which each edge's route starts
    end: np.ndarray  # [T] and ends
    before: np.ndarray  # [T] the route's load before each edge
    after: np.ndarray  # [T] and after it
    turn: np.ndarray  # [T] how much longer the tour up to each place is backwards
    awake: np.ndarray  # [N] nodes whose edges changed since they were last tried


@_compiled
def _index(s: TourSearch) -> None:
    tour = s.tour
    start = 0
    load = 0.0
    for p in range(len(tour)):
        start, load = (p, 0.0) if tour[p] == 0 else (start, load + s.demands[tour[p]])
        s.place[tour[p]] = p
        s.start[p] = start
        s.before[p] = load
    end = 0
    load = 0.0
    for p in range(len(tour) - 1, 0, -1):
        end, load = (p, 0.0) if tour[p] == 0 else (end, load + s.demands[tour[p]])
        s.end[p - 1] = end
        s.after[p - 1] = load
    for p in range(len(tour) - 1 if s.directed else 0):
        s.turn[p + 1] = s.turn[p] + s.distances[tour[p + 1], tour[p]] - s.distances[tour[p], tour[p + 1]]


@_compiled
def _reverse(s: TourSearch, p: int, q: int) -> None:
    """Reverse the places between edges p and q, and wake the ends of both."""
    tour = s.tour
    low = min(p, q) + 1
    high = max(p, q)
    for place in (p, p + 1, q, q + 1):
        s.awake[tour[place]] = True
    while low < high:
        tour[low], tour[high] = tour[high], tour[low]
        low += 1
        high -= 1


@_compiled
def _exchange(s: TourSearch, p: int, q: int, u: int, v: int) -> None:
    """Exchange the places between edges p and q with those between the later u and v. Each keeps its direction."""
    _reverse(s, p, q)
    _reverse(s, q, u)
    _reverse(s, u, v)
    _reverse(s, p, v)


@_compiled
def _or_three_opt(s: TourSearch, p: int, q: int) -> bool:
    """Within a route, go from edge p's tail to edge q's head, and mend the tour without turning any of it round."""
    d = s.distances
    t = s.tour
    gain = d[t[p], t[p + 1]] - d[t[p], t[q + 1]]
    if gain <= 0 or s.start[p] != s.start[q]:
        return False
    for k in range(s.neighbours.shape[1] + 1):
        r = s.place[s.neighbours[t[q], k]] - 1 if k < s.neighbours.shape[1] else s.end[p] - 1
        if s.start[r] == s.start[p] and (p < q < r or q < r < p or r < p < q):
            saved = d[t[q], t[q + 1]] + d[t[r], t[r + 1]] - d[t[q], t[r + 1]] - d[t[r], t[p + 1]]
            if gain + saved > s.epsilon:
                low = min(p, q, r)
                high = max(p, q, r)
                _exchange(s, low, p + q + r - low - high, p + q + r - low - high, high)
                return True
    return False


@_inlined
def _two_opt(s: TourSearch, p: int, q: int) -> bool:
    """Join the tails of edges p and q, and their heads."""
    d = s.distances
    t = s.tour
    p, q = min(p, q), max(p, q)
    gain = d[t[p], t[p + 1]] + d[t[q], t[q + 1]] - d[t[p], t[q]] - d[t[p + 1], t[q + 1]]
    if gain - (s.turn[q] - s.turn[p + 1]) <= s.epsilon or p == q:
        return False
    if s.start[p] != s.start[q] and max(s.before[p] + s.before[q], s.after[p] + s.after[q]) > s.capacity:
        return False
    _reverse(s, p, q)
    return True


@_inlined
def _two_opt_star(s: TourSearch, p: int, q: int) -> bool:
    """Exchange what two routes do after edges p and q."""
    d = s.distances
    t = s.tour
    if s.start[p] == s.start[q] or max(s.before[p] + s.after[q], s.before[q] + s.after[p]) > s.capacity:
        return False
    if d[t[p], t[p + 1]] + d[t[q], t[q + 1]] - d[t[p], t[q + 1]] - d[t[q], t[p + 1]] <= s.epsilon:
        return False
    if s.directed:
        p, q = min(p, q), max(p, q)
        _exchange(s, p, s.end[p] - 1, q, s.end[q] - 1)
        return True
    # With the second route turned round, it is a plain 2-opt move.
    _reverse(s, s.start[q], s.end[q] - 1)
    _reverse(s, p, s.start[q] + s.end[q] - 1 - q)
    return True


@_inlined
def _or_opt(s: TourSearch, a: int, b: int, q: int) -> bool:
    """Move places a to b into edge q, whichever way round is shorter."""
    d = s.distances
    t = s.tour
    if a - 1 <= q <= b:
        return False
    if s.start[a] != s.start[q] and s.before[b] - s.before[a - 1] + s.before[q] + s.after[q] > s.capacity:
        return False
    saved = d[t[a - 1], t[a]] + d[t[b], t[b + 1]] - d[t[a - 1], t[b + 1]] + d[t[q], t[q + 1]]
    forward = d[t[q], t[a]] + d[t[b], t[q + 1]]
    backward = d[t[q], t[b]] + d[t[a], t[q + 1]]
    backward += s.turn[b] - s.turn[a]
    if saved - min(forward, backward) <= s.epsilon:
        return False
    size = b - a + 1
    if q > b:
        _reverse(s, a - 1, q)
        _reverse(s, a - 1, q - size)
    else:
        _reverse(s, q, b)
        _reverse(s, q + size, b)
    if forward < backward:
        _reverse(s, q, q - size if q > b else q + size)
    return True


@_inlined
def _swap(s: TourSearch, p: int, q: int) -> bool:
    """Exchange two customers of different routes."""
    d = s.distances
    t = s.tour
    u = t[p]
    v = t[q]
    if v == 0 or s.start[p] == s.start[q]:
        return False
    extra = s.demands[v] - s.demands[u]
    if max(s.before[p] + s.after[p] + extra, s.before[q] + s.after[q] - extra) > s.capacity:
        return False
    old = d[t[p - 1], u] + d[u, t[p + 1]] + d[t[q - 1], v] + d[v, t[q + 1]]
    if old - d[t[p - 1], v] - d[v, t[p + 1]] - d[t[q - 1], u] - d[u, t[q + 1]] <= s.epsilon:
        return False
    t[p] = v
    t[q] = u
    for place in (p - 1, p, p + 1, q - 1, q, q + 1):
        s.awake[t[place]] = True
    return True


@_compiled
def _improve_node(s: TourSearch, node: int) -> bool:
    """Make the first gainful move between the node's edges and those of a neighbour or of node 0."""
    p = s.place[node]
    near = s.neighbours.shape[1]
    for k in range(2 * near + 3):
        if k < 2 * near:
            q = s.place[s.neighbours[node, k // 2]] - k % 2
        else:
            # The route's first and last edges, and the array's last, where an empty route waits.
            q = (s.start[p], s.end[p] - 1, len(s.tour) - 2)[k - 2 * near]
        for own in (p - 1, p):
            if _two_opt(s, own, q) or _two_opt_star(s, own, q):
                return True
        if s.directed and _or_three_opt(s, p, q):
            return True
        for extra in range(2 * MAX_SEGMENT - 1):
            a, b = (p - (extra + 1) // 2, p) if extra % 2 else (p, p + extra // 2)
            if s.start[p] < a and b < s.end[p] and _or_opt(s, a, b, q):
                return True
        for other in (q, q + 1):
            if _swap(s, p, other):
                return True
    return False


@_compiled
def _descend(s: TourSearch) -> float:
    """Move until no awake node gains. Returns the cost."""
    _index(s)
    moved = True
    while moved:
        moved = False
        for node in range(1, len(s.awake)):
            while s.awake[node]:
                s.awake[node] = _improve_node(s, node)
                if s.awake[node]:
                    moved = True
                    _index(s)
    cost = 0.0
    for p in range(len(s.tour) - 1):
        cost += s.distances[s.tour[p], s.tour[p + 1]]
    return cost


@_compiled
def _ruin_and_repair(s: TourSearch, removed: np.ndarray) -> bool:
    """Take nodes out, and put each back where it costs least. Fails if one fits nowhere."""
    d = s.distances
    t = s.tour
    for node in removed:
        for place in range(s.place[node] - 1, s.place[node] + 2):
            s.awake[t[place]] = True
    for node in removed:
        t[s.place[node]] = -1
    size = 0
    for p in range(len(t)):
        if t[p] >= 0:
            t[size] = t[p]
            size += 1
    for p in range(size, len(t)):
        t[p] = 0
    for node in removed:
        _index(s)
        best = -1
        least = np.inf
        for q in range(size - 1):
            if s.before[q] + s.after[q] + s.demands[node] <= s.capacity:
                added = d[t[q], node] + d[node, t[q + 1]] - d[t[q], t[q + 1]]
                if added < least:
                    best = q
                    least = added
        if best < 0:
            return False
        for p in range(size, best + 1, -1):
            t[p] = t[p - 1]
        t[best + 1] = node
        size += 1
    return True


@_compiled
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    # A loop compiles far faster than slice assignment.
    for p in range(len(source)):
        target[p] = source[p]


def improve(s: TourSearch, ruins: np.ndarray, sizes: np.ndarray) -> float:
    """Descend, then ruin, repair and descend again, keeping what is no worse. Returns the cost.

    Round r removes the first `sizes[r]` nodes of `ruins[r]`, and repairs in that order.
    """
    return _machine_code(tuple(map(typeof, (s, ruins, sizes))))(s, ruins, sizes)


@functools.cache
def _machine_code(signature: tuple[Any, ...]) -> Callable[..., float]:
    source = checksum([Path(__file__)])
    return cached(lambda cache: njit([signature], cache=cache, **_OPTIONS)(_improve), "local_search", source)


def _improve(s: TourSearch, ruins: np.ndarray, sizes: np.ndarray) -> float:
    least = _descend(s)
    _copy(s.tour, s.best)
    for r in range(len(sizes)):
        cost = _descend(s) if _ruin_and_repair(s, ruins[r, : sizes[r]]) else np.inf
        if cost <= least:
            least = cost
            _copy(s.tour, s.best)
        else:
            _copy(s.best, s.tour)
            _index(s)
    return least
