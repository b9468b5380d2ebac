"""The travelling salesman problem."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.envs.instances import Stored
from rlrun.envs.routing.embedding import in_unit_square, plane_points
from rlrun.envs.routing.instance import Instance
from rlrun.envs.routing.problem import PlaneProblem, distance


class TspState(NamedTuple):
    """Tours in progress."""

    points: Tensor  # [B, N, 2]
    unvisited: Tensor  # [B, S, N]
    first: Tensor  # [B, S]
    current: Tensor
    visited: int


class TSP(PlaneProblem):
    """The shortest tour through points in the unit square."""

    file_kind = "tsp"

    def draw_instances(self, count: int, rng: Any) -> np.ndarray:
        """Uniform points [count, N, 2]."""
        return rng.uniform(size=(count, self.num_nodes, 2))

    def from_file(self, instance: Instance) -> Stored:
        """The points scaled into the unit square."""
        return Stored(*in_unit_square(plane_points(instance)))

    def start(self, nodes: Tensor, starts: int) -> TspState:
        """The state before the first decision, for `starts` solutions of each instance."""
        none = torch.full((len(nodes), starts), -1, device=nodes.device)
        return TspState(
            nodes[..., :2], nodes.new_ones((len(nodes), starts, nodes.shape[1]), dtype=torch.bool), none, none, 0
        )

    def observe(self, state: TspState) -> dict[str, Tensor]:
        """Any unvisited node may come next."""
        return {"action_mask": state.unvisited, "current": state.current, "first": state.first}

    def step(self, state: TspState, action: Tensor) -> tuple[TspState, Tensor, Tensor]:
        """Go to a node. The last step also pays for the way back to the first."""
        first, current = (state.first, state.current) if state.visited else (action, action)
        length = distance(state.points, current, action)
        done = state.visited + 1 == state.points.shape[1]
        if done:
            length = length + distance(state.points, action, first)
        unvisited = state.unvisited.scatter(-1, action.unsqueeze(-1), False)
        following = TspState(state.points, unvisited, first, action, state.visited + 1)
        return following, -length, torch.full_like(action, done, dtype=torch.bool)
