"""The asymmetric travelling salesman problem: the way from i to j may cost more than the way back."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.envs.instances import Instances, Stored
from rlrun.envs.routing.embedding import embed
from rlrun.envs.routing.instance import Instance
from rlrun.envs.routing.problem import RoutingProblem

TYPICAL_COST = 0.17  # about the median of a generated instance with 20 nodes
LARGEST_COST = 1e4  # beyond it, a weight can only mean that there is no road


class AtspState(NamedTuple):
    """Tours in progress."""

    costs: Tensor  # [B, N, N]
    unvisited: Tensor  # [B, S, N]
    first: Tensor  # [B, S]
    current: Tensor
    visited: int


class ATSP(RoutingProblem):
    """Its instances are those of MatNet (Kwon et al., 2021): uniform costs, closed under shortest paths."""

    file_kind = "atsp"

    def draw_instances(self, count: int, rng: Any) -> dict[str, np.ndarray]:
        """`edges` [count, N, N, 1] that obey the triangle inequality."""
        costs = rng.uniform(size=(count, self.num_nodes, self.num_nodes)) * (1 - np.eye(self.num_nodes))
        for via in range(self.num_nodes):
            np.minimum(costs, costs[:, :, via, None] + costs[:, None, via], out=costs)
        return {"edges": costs[..., None]}

    def standard(self, count: int, rng: np.random.RandomState) -> dict[str, np.ndarray]:
        """One array is drawn, so its beginning does not depend on its length."""
        return self.draw_instances(count, rng)

    def from_file(self, instance: Instance) -> Stored:
        """The file's matrix, scaled to the costs of training."""
        return _rescaled(instance.distances)

    def from_arrays(self, path: Path, arrays: Instances) -> list[Stored]:
        """A .npy file holds one matrix [N, N], or several."""
        if isinstance(arrays, np.ndarray):
            arrays = {"edges": arrays if arrays.ndim == 4 else arrays[..., None]}
        found = super().from_arrays(path, arrays)
        plain = all(each.instance.keys() == {"edges"} and each.instance["edges"].shape[-1] == 1 for each in found)
        return [_rescaled(each.instance["edges"][..., 0]) for each in found] if plain else found

    def draw(self, path: Path, nodes: Instances, solutions: list[list[int]], returns: np.ndarray) -> None:
        """Plot the tours on points whose distances approximate the costs."""
        from rlrun.envs.routing.plot import draw_tours

        points = [embed((costs + costs.T).astype(float)) for costs in nodes["edges"][..., 0]]
        draw_tours(path, points, solutions, [f"length {-value:.3f}" for value in returns], False, directed=True)

    def start(self, instances: dict[str, Tensor], starts: int) -> AtspState:
        """The state before the first decision, for `starts` solutions of each instance."""
        costs = instances["edges"][..., 0]
        none = torch.full((len(costs), starts), -1, device=costs.device)
        return AtspState(costs, costs.new_ones((len(costs), starts, costs.shape[1]), dtype=torch.bool), none, none, 0)

    def observe(self, state: AtspState) -> dict[str, Tensor]:
        """Any unvisited node may come next."""
        return {"action_mask": state.unvisited, "current": state.current, "first": state.first}

    def step(self, state: AtspState, action: Tensor) -> tuple[AtspState, Tensor, Tensor]:
        """Go to a node. The last step also pays for the way back to the first."""
        size = state.costs.shape[1]
        flat = state.costs.flatten(1)
        first = state.first if state.visited else action
        cost = flat.gather(1, state.current * size + action) if state.visited else flat.new_zeros(action.shape)
        done = state.visited + 1 == size
        if done:
            cost = cost + flat.gather(1, action * size + first)
        unvisited = state.unvisited.scatter(-1, action.unsqueeze(-1), False)
        following = AtspState(state.costs, unvisited, first, action, state.visited + 1)
        return following, -cost, torch.full_like(action, done, dtype=torch.bool)


def _rescaled(costs: np.ndarray) -> Stored:
    """A matrix [N, N] in the units of training, so that instances of all scales weigh alike."""
    costs = np.where(np.eye(len(costs), dtype=bool), 0, costs)
    positive = costs[(costs > 0) & np.isfinite(costs)]
    unit = float(np.median(positive)) / TYPICAL_COST if positive.size else 1.0
    return Stored({"edges": np.minimum(costs / unit, LARGEST_COST)[..., None]}, unit)
