"""What solutions are checked against: nearest neighbour, and the routes in published files."""

import re

import numpy as np


def nearest_neighbour_tours(instance, firsts):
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
    current = firsts
    load = np.zeros(len(firsts))
    while True:
        steps.append(current)
        waiting[rows, current] = False
        if not waiting.any():
            return np.stack(steps, axis=1)
        load = np.where(current == 0, 0.0, load + demands[current])
        fits = waiting & (load[:, None] + demands <= instance.capacity)
        # With nothing in reach, argmin gives node 0: the depot.
        current = np.where(fits, instance.distances[current], np.inf).argmin(1)


def read_routes(path, instance):
    """The routes of a `.tour` or `.sol` file, in the instance's node ids."""
    text = path.read_text()
    if instance.demands is None:
        return [[int(word) for word in text.partition("TOUR_SECTION")[2].partition("-1")[0].split()]]
    offset = min(1, *instance.ids)
    return [[int(word) + offset for word in route.split()] for route in re.findall(r"Route\s*#\d+\s*:(.*)", text)]
