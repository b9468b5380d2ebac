"""Nearest-neighbour tours: the baseline that a learned policy has to beat."""

import numpy as np

from rlrun.domains.routing.instance import Instance


def nearest_neighbour_tours(instance: Instance, firsts: np.ndarray) -> np.ndarray:
    """[S, T] cycles of node indices, one from each of the first nodes [S].

    A CVRP's vehicle goes home when no customer fits, and its cycles are padded with the depot.
    """
    count = len(instance.ids)
    rows = np.arange(len(firsts))
    demands = np.zeros(count) if instance.demands is None else instance.demands
    waiting = np.ones((len(firsts), count), dtype=bool)
    steps = []
    if instance.kind == "cvrp":
        waiting[:, 0] = False
        steps.append(np.zeros_like(firsts))
    current, load = firsts, np.zeros(len(firsts))
    while True:
        steps.append(current)
        waiting[rows, current] = False
        if not waiting.any():
            return np.stack(steps, axis=1)
        load = np.where(current == 0, 0.0, load + demands[current])
        fits = waiting & (load[:, None] + demands <= instance.capacity)
        # With nothing in reach, argmin gives node 0: the depot.
        current = np.where(fits, instance.distances[current], np.inf).argmin(1)
