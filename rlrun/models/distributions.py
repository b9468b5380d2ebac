"""Action distributions that stay finite by construction. Actions are [..., width], as in ActionLayout."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rlrun.envs.spaces.actions import ActionLayout, ActionPart, NestedLayout

LOG_STD_MIN = -5.0
LOG_STD_MAX = 2.0
# Finite, so that probability × log-probability is 0 for a masked action, where -inf would give NaN.
MASKED = -1e30
HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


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
        """Summed over the groups."""
        return self.log_probs.gather(-1, actions.unsqueeze(-1)).sum((-2, -1))

    def entropy(self) -> Tensor:
        """Summed over the groups."""
        return -(self.log_probs.exp() * self.log_probs).sum((-2, -1))


class Gaussian:
    """A diagonal Gaussian, whose log deviation is kept within its bounds."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)

    def squeezed(self) -> Self:
        """The distribution over [B] that one over [B, 1] is."""
        self.mean = self.mean.squeeze(1)
        return self

    def sample(self, noise: Tensor | None) -> Tensor:
        """The mean plus scaled standard normal noise; without noise, the mean."""
        return self.mean if noise is None else torch.addcmul(self.mean, self.log_std.exp(), noise)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Summed over the action's elements."""
        z = (actions - self.mean) * (-self.log_std).exp()
        return -0.5 * z.square().sum(-1) - (self.log_std + HALF_LOG_TAU).sum()

    def entropy(self) -> Tensor:
        """Summed over the action's elements. It is the same for every row."""
        return (self.log_std + 0.5 + HALF_LOG_TAU).sum().expand(self.mean.shape[:-1])


class Joint:
    """Independent distributions, one for each part of an action that mixes kinds."""

    def __init__(self, parts: Sequence[ActionPart], distributions: Sequence[Categorical | Gaussian]) -> None:
        self.parts = list(zip(parts, distributions, strict=True))

    def squeezed(self) -> Self:
        """The distribution over [B] that one over [B, 1] is."""
        self.parts = [(part, own.squeezed()) for part, own in self.parts]
        return self

    def sample(self, noise: Tensor | None) -> Tensor:
        """The parts' samples side by side, as floats; without noise, their modes."""
        drawn = [own.sample(None if noise is None else noise[..., part.noise]) for part, own in self.parts]
        return torch.cat([values.float() for values in drawn], -1)

    def log_prob(self, actions: Tensor) -> Tensor:
        """Summed over the parts."""
        terms = []
        for part, own in self.parts:
            values = actions[..., part.columns]
            terms.append(own.log_prob(values if isinstance(own, Gaussian) else values.long()))
        return torch.stack(terms).sum(0)

    def entropy(self) -> Tensor:
        """Summed over the parts."""
        return torch.stack([own.entropy() for _, own in self.parts]).sum(0)


Distribution = Categorical | Gaussian | Joint


def unbounded(layout: ActionLayout) -> np.ndarray:
    """For each element of the action's Boxes, whether it lacks the two bounds that would give it a unit."""
    layouts = [part.layout for part in layout.parts] if isinstance(layout, NestedLayout) else [layout]
    boxes = [own for own in layouts if own.kind == "gaussian"]
    return np.concatenate([np.zeros(0, bool), *(box.high / 2 - box.low / 2 > box.radius for box in boxes)])


class ActionHead(nn.Module):
    """Turns a network's outputs into a distribution, always in float32."""

    # Where some Box elements are unbounded: each element's center and scale, [2, elements], which cloning sets.
    units: Tensor | None

    def __init__(self, layout: ActionLayout, init_log_std: float) -> None:
        super().__init__()
        self.layout = layout
        amounts = layout.width - len(layout.sizes)
        self.log_std = nn.Parameter(torch.full((amounts,), init_log_std)) if amounts else None
        units = torch.stack([torch.zeros(amounts), torch.ones(amounts)]) if unbounded(layout).any() else None
        self.register_buffer("units", units)
        self.register_load_state_dict_pre_hook(_default_units)

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        """The distribution of logits or action means [..., n], over the choices that `mask` allows."""
        outputs = outputs.float()
        if self.layout.kind == "mixed":
            return self._joint(outputs, mask)
        if self.log_std is not None:
            return self._gaussian(outputs, self.log_std, slice(None))
        return self._choices(self.layout, outputs, mask)

    def _gaussian(self, means: Tensor, log_std: Tensor, elements: slice) -> Gaussian:
        gaussian = Gaussian(means, log_std)
        if self.units is not None:
            center, scale = self.units[:, elements]
            gaussian.mean = center + scale * means
            gaussian.log_std = gaussian.log_std + scale.log()
        return gaussian

    def _choices(self, layout: ActionLayout, logits: Tensor, mask: Tensor | None) -> Categorical:
        if layout.kind == "binary":
            logits = torch.stack([torch.zeros_like(logits), logits], -1).flatten(-2)
        return Categorical(logits, layout.sizes, mask)

    def _joint(self, outputs: Tensor, mask: Tensor | None) -> Joint:
        assert isinstance(self.layout, NestedLayout)
        distributions: list[Categorical | Gaussian] = []
        amounts = 0
        for part in self.layout.parts:
            own = outputs[..., part.outputs]
            if part.layout.kind == "gaussian":
                assert self.log_std is not None
                elements = slice(amounts, amounts + part.layout.width)
                distributions.append(self._gaussian(own, self.log_std[elements], elements))
                amounts = elements.stop
            else:
                distributions.append(self._choices(part.layout, own, None if mask is None else mask[..., part.choices]))
        return Joint(self.layout.parts, distributions)

    def bound(self) -> None:
        """Pull log-std back inside its bounds; beyond them it would get no gradient, and never return."""
        if self.log_std is not None:
            self.log_std.data.clamp_(LOG_STD_MIN, LOG_STD_MAX)


def _default_units(head: ActionHead, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Checkpoints of formats 1 and 2 hold none."""
    if head.units is not None:
        state.setdefault(f"{prefix}units", head.units)
