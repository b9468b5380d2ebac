"""The capacitated vehicle routing problem. Node 0 is the depot."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.envs.instances import Stored
from rlrun.envs.routing.embedding import in_unit_square, plane_points
from rlrun.envs.routing.instance import Instance
from rlrun.envs.routing.problem import PlaneProblem, distance
from rlrun.errors import UsageError

MAX_DEMAND = 9
STANDARD_CAPACITIES = {10: 20, 20: 30, 50: 40, 100: 50}
# Demands are shares of the capacity, so one that exactly fills the vehicle may exceed it by rounding.
ROUNDING_ERRORS = 100


class CvrpState(NamedTuple):
    """Routes in progress."""

    nodes: Tensor  # [B, N, 4]: x, y, demand as a share of the capacity, 1 for the depot
    unserved: Tensor  # [B, S, N]
    current: Tensor  # [B, S]
    room: Tensor


def cvrp_nodes(points: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """[..., N, 4] from points [..., N, 2] and the customers' shares of the capacity [..., N - 1]."""
    nodes = np.zeros((*points.shape[:-1], 4))
    nodes[..., :2] = points
    nodes[..., 1:, 2] = shares
    nodes[..., 0, 3] = 1
    return nodes


class CVRP(PlaneProblem):
    """Serve every customer at the least length, with any number of vehicles of one capacity."""

    file_kind = "cvrp"
    has_depot = True

    def __init__(self, num_nodes: int, capacity: float | None = None) -> None:
        super().__init__(num_nodes)
        standard = np.interp(num_nodes, list(STANDARD_CAPACITIES), list(STANDARD_CAPACITIES.values()))
        self.capacity = round(float(standard)) if capacity is None else capacity
        if not (isinstance(self.capacity, int | float) and self.capacity >= MAX_DEMAND):
            raise UsageError(f"env.kwargs.capacity must be at least {MAX_DEMAND}, the largest demand, not {capacity}.")

    def draw_instances(self, count: int, rng: Any) -> np.ndarray:
        """Uniform points, with whole demands from 1 to MAX_DEMAND."""
        depots = rng.uniform(size=(count, 1, 2))
        customers = rng.uniform(size=(count, self.num_nodes, 2))
        integers = rng.integers if isinstance(rng, np.random.Generator) else rng.randint
        demands = integers(1, MAX_DEMAND + 1, size=(count, self.num_nodes))
        return cvrp_nodes(np.concatenate([depots, customers], 1), demands / self.capacity)

    def from_file(self, instance: Instance) -> Stored:
        """The points scaled into the unit square, and the demands as shares of the capacity."""
        assert instance.demands is not None
        points, side = in_unit_square(plane_points(instance))
        return Stored(cvrp_nodes(points, instance.demands[1:] / instance.capacity), side)

    def start(self, nodes: Tensor, starts: int) -> CvrpState:
        """The state before the first decision, for `starts` solutions of each instance."""
        unserved = nodes.new_ones((len(nodes), starts, nodes.shape[1]), dtype=torch.bool)
        unserved[..., 0] = False
        room = nodes.new_ones((len(nodes), starts))
        return CvrpState(nodes, unserved, torch.zeros_like(room, dtype=torch.long), room)

    def observe(self, state: CvrpState) -> dict[str, Tensor]:
        """A customer must fit the remaining capacity, and the depot may not follow itself."""
        room = state.room.unsqueeze(-1)
        slack = ROUNDING_ERRORS * torch.finfo(room.dtype).eps
        mask = state.unserved & (state.nodes[:, None, :, 2] <= room + slack)
        mask[..., 0] = (state.current != 0) | ~state.unserved.any(-1)
        return {"action_mask": mask, "current": state.current, "context": room}

    def step(self, state: CvrpState, action: Tensor) -> tuple[CvrpState, Tensor, Tensor]:
        """Go to a customer, or to the depot, which starts a new route."""
        points = state.nodes[..., :2]
        unserved = state.unserved.scatter(-1, action.unsqueeze(-1), False)
        done = ~unserved.any(-1)
        # The last customer takes the vehicle home, which is no decision.
        current = torch.where(done, 0, action)
        length = distance(points, state.current, action) + distance(points, action, current)
        room = torch.where(current == 0, 1.0, state.room - state.nodes[..., 2].gather(1, action))
        return CvrpState(state.nodes, unserved, current, room), -length, done
