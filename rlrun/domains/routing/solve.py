"""Solving one TSPLIB, CVRPLIB or CSV instance with a trained routing policy."""

from dataclasses import dataclass

import numpy as np
import torch

from rlrun.collect.decoding import decode
from rlrun.domains.routing.checker import verify
from rlrun.domains.routing.cvrp import CVRP, cvrp_nodes
from rlrun.domains.routing.embedding import policy_points
from rlrun.domains.routing.instance import Instance, Solution
from rlrun.domains.routing.tsp import TSP
from rlrun.envs.problem import Problem
from rlrun.models.graph_policy import DISTANCES, GraphPolicy
from rlrun.models.policy import Policy

WORK = 50_000_000
"""Solutions × nodes², for each symmetry. Past about 370 nodes, it leaves time for only some first nodes."""


@dataclass(frozen=True)
class Solved:
    solution: Solution
    policy_cost: float  # Before any polish
    tour: np.ndarray  # The solution as a cycle of node indices


def policy_tours(policy: Policy, instance: Instance, mode: str) -> np.ndarray:
    """[S, T]: every cycle of node indices that the decode mode builds."""
    nodes, count = policy_points(instance), len(instance.ids)
    problem: Problem = TSP(count)
    if instance.demands is not None:
        nodes, problem = cvrp_nodes(nodes, instance.demands[1:] / instance.capacity), CVRP(count - 1)
    # The problem's state stays in float64, so that a large capacity is kept to the unit.
    device = next(policy.parameters()).device
    batch = torch.as_tensor(nodes, dtype=torch.float64, device=device)[None]
    rng = torch.Generator(device).manual_seed(0)
    # Points in the plane only approximate some metrics, and the graph model can be told the true one.
    known = None
    if isinstance(policy, GraphPolicy):
        known = {DISTANCES: torch.as_tensor(instance.distances, device=device)[None]}
    tours = decode(policy, problem, batch, mode, rng, max(1, WORK // count**2), known).actions[0]
    return tours if instance.demands is None else np.pad(tours.clip(min=0), ((0, 0), (1, 0)))


def solve(policy: Policy, instance: Instance, mode: str, polished: bool) -> Solved:
    """The best solution by the file's own metric. Raises InvalidSolution rather than return a wrong one."""
    tours = policy_tours(policy, instance, mode)
    tour = tours[instance.costs(tours).argmin()]
    own = solution = instance.solution(tour)
    verify(instance, own)
    if polished:
        from rlrun.domains.routing.polish import polish  # numba is slow to import

        tour = polish(instance, tours)
        solution = instance.solution(tour)
        verify(instance, solution)
    return Solved(solution, own.cost, tour)
