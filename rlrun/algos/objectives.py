"""The loss that every algorithm minimises."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# exp(20) leaves room in float32 for any advantage that it multiplies.
MAX_LOG_RATIO = 20.0


class Losses(NamedTuple):
    """Means over a minibatch, but for the count of log-ratios that had to be clamped."""

    policy: float
    value: float
    entropy: float
    kl: float
    clip_fraction: float
    overflows: float


@dataclass(frozen=True)
class Objective:
    """The plain policy gradient, or with `clip_range` PPO's clipped one (Schulman et al., 2017)."""

    clip_range: float | None
    value_coef: float
    entropy_coef: float

    def __call__(
        self,
        log_probs: Tensor,
        entropies: Tensor,
        values: Tensor | None,
        old_log_probs: Tensor,
        advantages: Tensor,
        targets: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """The loss, and the fields of Losses as a tensor. Every argument is [n]."""
        unbounded = log_probs - old_log_probs
        log_ratio = unbounded.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        ratio = log_ratio.exp()
        if self.clip_range is None:
            clipped = ratio
            policy = -(log_probs * advantages).mean()
        else:
            clipped = ratio.clamp(1 - self.clip_range, 1 + self.clip_range)
            policy = -torch.minimum(ratio * advantages, clipped * advantages).mean()
        loss, value, entropy = policy, torch.zeros_like(policy), entropies.mean()
        if values is not None and targets is not None:
            value = torch.nn.functional.mse_loss(values, targets)
            loss = loss + self.value_coef * value
        if self.entropy_coef:
            loss = loss - self.entropy_coef * entropy
        with torch.no_grad():
            kl = (ratio - 1 - log_ratio).mean()
            overflows = (unbounded > MAX_LOG_RATIO).sum()
            return loss, torch.stack([policy, value, entropy, kl, (clipped != ratio).float().mean(), overflows])

    def total(self, losses: Losses) -> float:
        return losses.policy + self.value_coef * losses.value - self.entropy_coef * losses.entropy
