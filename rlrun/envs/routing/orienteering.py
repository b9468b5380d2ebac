"""Orienteering: collect the most prize on one route of limited length, from the depot and back. Node 0 is the depot."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.envs.routing.problem import PlaneProblem
from rlrun.errors import UsageError

STANDARD_LENGTHS = {20: 2.0, 50: 3.0, 100: 4.0}


class OrienteeringState(NamedTuple):
    """Routes in progress."""

    prizes: Tensor  # [B, N]
    distances: Tensor  # [B, N, N]
    nearness: Tensor  # [B, N, 2 N]: 1 for a node in the same place and 0 for a far one, at two ranges
    open: Tensor  # [B, S, N]: not yet visited, and near enough to get home from
    current: Tensor  # [B, S]
    left: Tensor  # of the length


class Orienteering(PlaneProblem):
    """A node is x, y, its prize, and 1 for the depot. Prizes grow with the distance, as in Kool et al. (2019)."""

    has_depot = True

    def __init__(self, num_nodes: int, max_length: float | None = None) -> None:
        super().__init__(num_nodes)
        standard = float(np.interp(num_nodes, list(STANDARD_LENGTHS), list(STANDARD_LENGTHS.values())))
        self.max_length = standard if max_length is None else max_length
        if not (isinstance(self.max_length, int | float) and 0 < self.max_length < 1e6):
            raise UsageError(f"env.kwargs.max_length must be a number above 0 and below a million, not {max_length}.")

    def draw_instances(self, count: int, rng: Any) -> np.ndarray:
        """Uniform points, with prizes from 0.01 to 1."""
        nodes = np.zeros((count, self.num_nodes + 1, 4))
        nodes[:, :1, :2] = rng.uniform(size=(count, 1, 2))
        nodes[:, 1:, :2] = rng.uniform(size=(count, self.num_nodes, 2))
        far = np.linalg.norm(nodes[:, 1:, :2] - nodes[:, :1, :2], axis=-1)
        nodes[:, 1:, 2] = (1 + np.floor(99 * (far / far.max(1, keepdims=True)))) / 100
        nodes[:, 0, 3] = 1
        return nodes

    def start(self, nodes: Tensor, starts: int) -> OrienteeringState:
        """The state before the first decision, for `starts` solutions of each instance."""
        distances = (nodes[:, :, None, :2] - nodes[:, None, :, :2]).norm(dim=-1)
        near = (2 * distances[:, :1] <= self.max_length).repeat(1, starts, 1)
        near[..., 0] = False
        left = nodes.new_full((len(nodes), starts), self.max_length)
        nearness = torch.cat([(-distances / reach).exp() for reach in (0.1, 0.3)], -1)
        return OrienteeringState(
            nodes[..., 2], distances, nearness, near, torch.zeros_like(left, dtype=torch.long), left
        )

    def observe(self, state: OrienteeringState) -> dict[str, Tensor]:
        """A node is allowed if the depot stays in reach from it."""
        # Going on never loses a prize, so the way home is no decision.
        mask = state.open.clone()
        mask[..., 0] = ~state.open.any(-1)
        obs = {"action_mask": mask, "current": state.current, "first": torch.zeros_like(state.current)}
        return obs | {"context": state.left.unsqueeze(-1), "node_context": _outlook(state)}

    def step(self, state: OrienteeringState, action: Tensor) -> tuple[OrienteeringState, Tensor, Tensor]:
        """Go to a node and collect its prize. The route ends when no other is in reach."""
        distances = state.distances
        size = state.distances.shape[1]
        left = state.left - distances.flatten(1).gather(1, state.current * size + action)
        onward = distances.gather(1, action.unsqueeze(-1).expand(-1, -1, size))
        still = state.open.scatter(-1, action.unsqueeze(-1), False) & (onward + distances[:, :1] <= left.unsqueeze(-1))
        prize = torch.where(action == 0, 0, state.prizes.gather(1, action))
        return state._replace(open=still, current=action, left=left), prize, ~still.any(-1)

    def figures(self, returns: np.ndarray) -> dict[str, Any]:
        """Returns are prizes."""
        return {"mean_prize": float(returns.mean()), "prizes": returns.tolist()}

    def title(self, value: float) -> str:
        """The title of the picture of a route with this prize."""
        return f"prize {value:.2f}"


def _outlook(state: OrienteeringState) -> Tensor:
    """[B, S, N, 7] for each node: the detour and the length to spare if it is next, and the prizes around it."""
    distances = state.distances
    home = state.distances[:, :1]
    onward = distances.gather(1, state.current.unsqueeze(-1).expand(-1, -1, distances.shape[1]))
    left = state.left.unsqueeze(-1) - onward
    prizes = state.prizes.unsqueeze(1) * state.open
    detour = onward + home - onward[..., :1]
    # [B, S, next, later]: what would be left over after going home by way of a later node.
    spare = (left.unsqueeze(-1) - (distances + home).unsqueeze(1)).clamp_(0, 0.5)
    ample = spare @ prizes.unsqueeze(-1)
    reachable = spare.sign_() @ prizes.unsqueeze(-1)
    close, around = (prizes @ state.nearness).chunk(2, -1)
    columns = [4 * onward, 4 * detour, (left - home).clamp(min=0).sqrt(), close, around / 2]
    return torch.cat([torch.stack(columns, -1), ample, reachable / 2], -1)
