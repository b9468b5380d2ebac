"""Verifies a solution against its instance, using nothing that the policy or the search computed."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from rlrun.envs.routing.instance import Instance, Solution

LOAD_TOLERANCE = 1e-13
"""Relative. Decimal demands such as 0.1 and 0.2 overfill 0.3 in binary; whole ones are exact."""


class InvalidSolution(Exception):
    """A solution breaks a rule of its instance, or misstates its cost."""


def score(instance: Instance, routes: Sequence[Sequence[int]]) -> float:
    """The cost of routes in the file's node ids, if they obey every rule."""
    index = {node: place for place, node in enumerate(instance.ids)}
    depot = [] if instance.demands is None else [instance.ids[0]]
    if not depot and len(routes) != 1:
        raise InvalidSolution(f"a TSP has one tour, not {len(routes)}")
    visits = Counter(node for route in routes for node in route)
    for node in visits:
        if node not in index or node in depot:
            raise InvalidSolution(f"node {node} is not one to visit")
    for node in instance.ids[len(depot) :]:
        if visits[node] != 1:
            raise InvalidSolution(f"node {node} is visited {visits[node]} times")
    lengths: list[float] = []
    for number, route in enumerate(routes, start=1):
        cycle = np.array([index[node] for node in [*depot, *route]])
        if instance.demands is not None:
            load = math.fsum(instance.demands[cycle])
            if load > instance.capacity * (1 + LOAD_TOLERANCE):
                raise InvalidSolution(
                    f"route {number} carries {load:.15g}, above the capacity of {instance.capacity:.15g}"
                )
        lengths.extend(instance.lengths(cycle, np.roll(cycle, -1)))
    return math.fsum(lengths)


def verify(instance: Instance, solution: Solution) -> None:
    """Raise InvalidSolution unless the solution is feasible and has the cost that it states."""
    cost = score(instance, solution.routes)
    if not math.isclose(cost, solution.cost, rel_tol=1e-12):
        raise InvalidSolution(f"its cost is {cost:.15g}, not {solution.cost:.15g}")
