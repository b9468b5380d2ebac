"""Grafting (Agarwal et al., 2020): each tensor's direction from Lion, its step length from AdamW."""

from collections.abc import Iterable
from typing import Any

import torch

from rlrun.optim.lion import PerTensorOptimizer, lion_direction
from rlrun.optim.parameters import check_settings, listed


class Hybrid(PerTensorOptimizer):
    """`lr`, `betas` and `eps` are AdamW's, so AdamW's learning rates carry over."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        lion_betas: tuple[float, float] = (0.9, 0.99),
    ) -> None:
        check_settings(lr, weight_decay, betas, lion_betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "lion_betas": lion_betas,
        }
        super().__init__(listed(params), defaults)

    def direction(self, gradient: torch.Tensor, state: dict[str, Any], group: dict[str, Any]) -> torch.Tensor:
        """Lion's signs, scaled to the norm of Adam's step."""
        if not state:
            state.update({name: torch.zeros_like(gradient) for name in ("momentum", "exp_avg", "exp_avg_sq")}, step=0)
        state["step"] += 1
        beta1, beta2 = group["betas"]
        mean = state["exp_avg"].lerp_(gradient, 1 - beta1)
        square = state["exp_avg_sq"].mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        spread = (square / (1 - beta2 ** state["step"])).sqrt_().add_(group["eps"])
        length = (mean / spread).norm() / (1 - beta1 ** state["step"])
        signs = lion_direction(gradient, state["momentum"], group["lion_betas"])
        # A vector of signs has a norm of at least 1 unless it is all zero.
        return signs.mul_(length / signs.norm().clamp_(min=1))
