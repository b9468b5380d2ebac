"""Lion (Chen et al., 2023): a step of fixed size along the sign of the momentum."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from rlrun.optim.parameters import check_settings, listed


def lion_direction(gradient: torch.Tensor, momentum: torch.Tensor, betas: tuple[float, float]) -> torch.Tensor:
    """The sign to step against. Advances `momentum` in place."""
    direction = momentum.lerp(gradient, 1 - betas[0]).sign_()
    momentum.lerp_(gradient, 1 - betas[1])
    return direction


class PerTensorOptimizer(torch.optim.Optimizer):
    """An optimizer with decoupled weight decay whose step treats each tensor alone."""

    def direction(self, gradient: torch.Tensor, state: dict[str, Any], group: dict[str, Any]) -> torch.Tensor:
        """What is subtracted from the parameter at a learning rate of 1."""
        raise NotImplementedError

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Decay each parameter that has a gradient, and move it against its `direction`."""
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                direction = self.direction(parameter.grad.to_dense(), self.state[parameter], group)
                if group["weight_decay"]:
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(direction, alpha=group["lr"])
        return loss


class Lion(PerTensorOptimizer):
    """Every weight moves by `lr` at each step, so it wants a rate 3 to 10 times below AdamW's."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
    ) -> None:
        check_settings(lr, weight_decay, betas)
        super().__init__(listed(params), {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    def direction(self, gradient: torch.Tensor, state: dict[str, Any], group: dict[str, Any]) -> torch.Tensor:
        """The sign of the momentum blended with the gradient."""
        if not state:
            state["momentum"] = torch.zeros_like(gradient)
        return lion_direction(gradient, state["momentum"], group["betas"])
