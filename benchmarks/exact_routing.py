"""Asymmetric TSP and orienteering against exact optima, and TSPLIB's asymmetric files.

python -m rlrun env=atsp trainer.threads=1 hydra.run.dir=outputs/atsp
python benchmarks/exact_routing.py outputs/atsp --instances 10000
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
from numba import njit
from scipy.optimize import linear_sum_assignment

from rlrun.collect.decoding import best_solutions
from rlrun.domains.routing.checker import verify
from rlrun.domains.routing.polish import polish
from rlrun.domains.routing.solve import solve
from rlrun.envs.routing.atsp import ATSP
from rlrun.envs.routing.files import read_instance
from rlrun.envs.routing.orienteering import Orienteering
from rlrun.models.policy import Policy
from rlrun.training.saved import SavedRun
from tests.domains.routing.truth import nearest_neighbour_tours

FORBIDDEN = 1e6


def shortest_tour(costs: np.ndarray, known: float) -> float:
    """Branch and bound on the assignment problem, which breaks its shortest subtour. `known` is some tour's cost."""
    count, best = len(costs), known
    waiting = [costs + FORBIDDEN * np.eye(count)]
    while waiting:
        matrix = waiting.pop()
        tails, heads = linear_sum_assignment(matrix)
        bound = matrix[tails, heads].sum()
        if bound >= best - 1e-9:
            continue
        following, cycles = dict(enumerate(heads.tolist())), []
        while following:
            cycles.append([next(iter(following))])
            while (node := following.pop(cycles[-1][-1])) != cycles[-1][0]:
                cycles[-1].append(node)
        if len(cycles) == 1:
            best = bound
            continue
        # Each branch says which node is the first to leave the subtour.
        cycle = min(cycles, key=len)
        outside = np.full(count, FORBIDDEN)
        outside[cycle] = 0
        for node in cycle:
            waiting.append(matrix.copy())
            waiting[-1][node, cycle] = FORBIDDEN
            matrix[node] += outside
    return best


@njit
def greatest_prize(distances: np.ndarray, prizes: np.ndarray, limit: float, known: float) -> float:
    """Keeps the shortest way to each set of nodes and last node, while it could still beat the best prize."""
    best, ways = known, {0: 0.0}
    while len(ways):
        longer = {0: 0.0}
        longer.clear()
        for state, length in ways.items():
            visited, last = state >> 5, state & 31
            prize = reachable = 0.0
            for node in range(1, len(prizes)):
                if visited >> node & 1:
                    prize += prizes[node]
                elif length + distances[last, node] + distances[node, 0] <= limit:
                    reachable += prizes[node]
            best = max(best, prize)
            for node in range(1, len(prizes) if prize + reachable > best else 0):
                onward, key = length + distances[last, node], (visited | 1 << node) << 5 | node
                if (
                    not visited >> node & 1
                    and onward + distances[node, 0] <= limit
                    and onward < longer.get(key, np.inf)
                ):
                    longer[key] = onward
        ways = longer
    return best


def test_set(policy: Policy, name: str, count: int, modes: list[str]) -> None:
    problem = ATSP(20) if name == "atsp" else Orienteering(20)
    instances = problem.test_set(count)
    found = {mode: np.abs(best_solutions(policy, problem, instances, mode, 0)[0]) for mode in modes}
    # The policy's figures only bound the search, and with room for their rounding.
    if name == "atsp":
        optima = [
            shortest_tour(*each) for each in zip(instances["edges"][..., 0], found[modes[-1]] + 1e-3, strict=True)
        ]
    else:
        optima = [
            greatest_prize(np.linalg.norm(nodes[:, None, :2] - nodes[:, :2], axis=-1), nodes[:, 2], 2.0, prize - 0.005)
            for nodes, prize in zip(instances, found[modes[-1]], strict=True)
        ]
    optimum = np.mean(optima)
    for mode, values in found.items():
        gaps = np.abs(values - optima) / optimum
        error = gaps.std() / np.sqrt(count)
        print(
            f"{name} {mode}: {values.mean():.4f} against {optimum:.4f}, a gap of {gaps.mean():.2%} ± {error:.2%}",
            flush=True,
        )


def library(policy: Policy, folder: Path) -> None:
    print("\n| File | Policy | Polished | Nearest neighbour | Polished |\n|---|---|---|---|---|")
    gaps = {}
    for entry in csv.DictReader((folder / "optima.csv").read_text().splitlines()):
        instance = read_instance(folder / f"{entry['name']}.atsp")
        solved = solve(policy, ATSP, instance, "augment", polished=True)
        tours = nearest_neighbour_tours(instance, np.arange(len(instance.ids)))
        polished = instance.solution(polish(instance, tours))
        verify(instance, polished)
        costs = [solved.policy_cost, solved.solution.cost, instance.costs(tours).min(), polished.cost]
        gaps[entry["name"]] = np.array(costs) / float(entry["optimum"]) - 1
    for name, row in (gaps | {"Mean": np.mean(list(gaps.values()), 0)}).items():
        print(f"| {name} | " + " | ".join(f"{gap:.2%}" for gap in row) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="of env=atsp or env=op")
    parser.add_argument("--instances", type=int, default=10_000)
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    saved = SavedRun(arguments.run)
    (policy,), name = saved.policies().values(), saved.config.env.name
    test_set(policy, name, arguments.instances, ["greedy", saved.config.env.decode])
    if name == "atsp":
        library(policy, arguments.data / "atsp")


if __name__ == "__main__":
    main()
