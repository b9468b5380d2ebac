"""Action distributions that stay finite by construction. Actions are [..., width], as in ActionLayout."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rlrun.envs.actions import ActionLayout

LOG_STD_MIN, LOG_STD_MAX = -5.0, 2.0
# Finite, so that probability × log-probability is 0 for a masked action, where -inf would give NaN.
MASKED = -1e30
_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


class Categorical:
    """Independent choices, one from each group of logits."""

    def __init__(self, logits: Tensor, sizes: Sequence[int], mask: Tensor | None = None) -> None:
        """`logits` and `mask` are [..., sum(sizes)]."""
        self.sizes = sizes
        logits = logits.clamp(min=MASKED / 2)  # even a logit of -inf must beat a masked one
        if mask is not None:
            logits = torch.where(mask, logits, MASKED)
        self.log_probs = self._grouped(logits, MASKED).log_softmax(-1)  # [..., groups, largest size]

    def _grouped(self, values: Tensor, filler: float) -> Tensor:
        largest = max(self.sizes)
        if min(self.sizes) == largest:
            return values.unflatten(-1, (len(self.sizes), largest))
        groups = values.split(list(self.sizes), -1)
        return torch.stack([F.pad(group, (0, largest - group.shape[-1]), value=filler) for group in groups], -2)

    def squeezed(self) -> Self:
        """The distribution over [B] that one over [B, 1] is."""
        self.log_probs = self.log_probs.squeeze(1)
        return self

    def sample(self, noise: Tensor | None) -> Tensor:
        """The Gumbel-max trick; without noise, the mode."""
        return (self.log_probs if noise is None else self.log_probs + self._grouped(noise, 0.0)).argmax(-1)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(-1, actions.unsqueeze(-1)).sum((-2, -1))

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum((-2, -1))


class Gaussian:
    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)

    def squeezed(self) -> Self:
        self.mean = self.mean.squeeze(1)
        return self

    def sample(self, noise: Tensor | None) -> Tensor:
        """The mean plus scaled standard normal noise; without noise, the mean."""
        return self.mean if noise is None else torch.addcmul(self.mean, self.log_std.exp(), noise)

    def log_prob(self, actions: Tensor) -> Tensor:
        z = (actions - self.mean) * (-self.log_std).exp()
        return -0.5 * z.square().sum(-1) - (self.log_std + _HALF_LOG_TAU).sum()

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + _HALF_LOG_TAU).sum().expand(self.mean.shape[:-1])


Distribution = Categorical | Gaussian


class ActionHead(nn.Module):
    """Turns a network's outputs into a distribution, always in float32."""

    def __init__(self, layout: ActionLayout, init_log_std: float) -> None:
        super().__init__()
        self.layout = layout
        self.log_std = nn.Parameter(torch.full((layout.width,), init_log_std)) if layout.kind == "gaussian" else None

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        outputs = outputs.float()
        if self.log_std is not None:
            return Gaussian(outputs, self.log_std)
        if self.layout.kind == "binary":
            outputs = torch.stack([torch.zeros_like(outputs), outputs], -1).flatten(-2)
        return Categorical(outputs, self.layout.sizes, mask)

    def bound(self) -> None:
        """Pull log-std back inside its bounds; beyond them it would get no gradient, and never return."""
        if self.log_std is not None:
            self.log_std.data.clamp_(LOG_STD_MIN, LOG_STD_MAX)
