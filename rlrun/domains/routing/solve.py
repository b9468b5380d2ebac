"""Solving one TSPLIB, CVRPLIB or CSV instance with a trained routing policy."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from rlrun.collect.decoding import decode
from rlrun.collect.problem_calls import calling
from rlrun.domains.routing.checker import verify
from rlrun.envs.instances import by_leaf, mapped
from rlrun.envs.routing.instance import Instance, Solution
from rlrun.envs.routing.problem import RoutingProblem
from rlrun.errors import UsageError
from rlrun.models.graph_convention import EDGES, NODES
from rlrun.models.graph_policy import DISTANCES, GraphPolicy
from rlrun.models.policy import Policy

WORK = 50_000_000
"""Solutions × nodes², for each symmetry. Past about 370 nodes, it leaves time for only some first nodes."""

ProblemOf = Callable[[int], RoutingProblem]  # the run's problem, built for a number of nodes


@dataclass(frozen=True)
class Solved:
    """The best solution that was found."""

    solution: Solution
    policy_cost: float  # Before any polish
    tour: np.ndarray  # The solution as a cycle of node indices


def policy_tours(policy: Policy, problem_of: ProblemOf, instance: Instance, mode: str) -> np.ndarray:
    """[S, T]: every cycle of node indices that the decode mode builds."""
    with calling("__init__"):
        problem = problem_of(len(instance.ids) - (instance.demands is not None))
    tours = _decoded(policy, problem, instance, mode)
    if mode == "augment" and problem.file_kind == "atsp" and instance.directed:
        # Its one symmetry: with every edge turned round, a tour costs the same backwards.
        turned = dataclasses.replace(instance, matrix=instance.distances.T)
        tours = np.concatenate([tours, _decoded(policy, problem, turned, mode)[:, ::-1]])
    return tours if instance.demands is None else np.pad(tours.clip(min=0), ((0, 0), (1, 0)))


def _decoded(policy: Policy, problem: RoutingProblem, instance: Instance, mode: str) -> np.ndarray:
    with calling("from_file"):
        single = problem.from_file(instance).instance
    leaves = policy.spec.observations.leaves
    given = by_leaf(single)
    for name in leaves.keys() & {NODES, EDGES}:
        if name not in given or given[name].shape[-1] != leaves[name].shape[-1]:
            raise UsageError(
                f"{type(problem).__name__} was trained on {name} with {leaves[name].shape[-1]} features, which a file "
                "does not give. Write its from_file(instance) to fill them in."
            )
    # A CVRP's state stays in float64, so that a large capacity is kept to the unit.
    device = next(policy.parameters()).device
    dtype = torch.float64 if problem.has_depot else torch.float32
    batch = mapped(lambda a: torch.as_tensor(a[None], dtype=None if a.dtype == bool else dtype, device=device), single)
    rng = torch.Generator(device).manual_seed(0)
    # Points in the plane only approximate some metrics, and the graph model can be told the true one.
    known = None
    if isinstance(policy, GraphPolicy):
        known = {DISTANCES: torch.as_tensor(instance.distances, device=device)[None]}
    return decode(policy, problem, batch, mode, rng, max(1, WORK // len(instance.ids) ** 2), known).actions[0]


def solve(policy: Policy, problem_of: ProblemOf, instance: Instance, mode: str, polished: bool) -> Solved:
    """The best solution by the file's own metric. Raises InvalidSolution rather than return a wrong one."""
    tours = policy_tours(policy, problem_of, instance, mode)
    tour = tours[instance.costs(tours).argmin()]
    own = solution = instance.solution(tour)
    verify(instance, own)
    if polished:
        from rlrun.domains.routing.polish import polish  # numba is slow to import

        tour = polish(instance, tours)
        solution = instance.solution(tour)
        verify(instance, solution)
    return Solved(solution, own.cost, tour)
