"""The asymmetric travelling salesman problem: the way from i to j may cost more than the way back."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.domains.routing.problem import RoutingProblem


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
        costs = rng.uniform(size=(count, self.num_nodes, self.num_nodes)) * (1 - np.eye(self.num_nodes))
        for via in range(self.num_nodes):
            np.minimum(costs, costs[:, :, via, None] + costs[:, None, via], out=costs)
        return {"edges": costs[..., None]}

    def standard(self, count: int, rng: np.random.RandomState) -> dict[str, np.ndarray]:
        """One array is drawn, so its beginning does not depend on its length."""
        return self.draw_instances(count, rng)

    def start(self, instances: dict[str, Tensor], starts: int) -> AtspState:
        costs = instances["edges"][..., 0]
        none = torch.full((len(costs), starts), -1, device=costs.device)
        return AtspState(costs, costs.new_ones((len(costs), starts, costs.shape[1]), dtype=torch.bool), none, none, 0)

    def observe(self, state: AtspState) -> dict[str, Tensor]:
        return {"action_mask": state.unvisited, "current": state.current, "first": state.first}

    def step(self, state: AtspState, action: Tensor) -> tuple[AtspState, Tensor, Tensor]:
        size, flat = state.costs.shape[1], state.costs.flatten(1)
        first = state.first if state.visited else action
        cost = flat.gather(1, state.current * size + action) if state.visited else flat.new_zeros(action.shape)
        done = state.visited + 1 == size
        if done:
            cost = cost + flat.gather(1, action * size + first)
        unvisited = state.unvisited.scatter(-1, action.unsqueeze(-1), False)
        following = AtspState(state.costs, unvisited, first, action, state.visited + 1)
        return following, -cost, torch.full_like(action, done, dtype=torch.bool)
