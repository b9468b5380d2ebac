"""Convolutions over an observation's images, joined with its other features."""

from collections.abc import Callable, Sequence

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlrun.envs.spaces.observations import Leaf
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.models.mlp import HIDDEN_GAIN, POLICY_GAIN, VALUE_GAIN, features, hidden_layers, initialized
from rlrun.models.policy import Tensors

MIN_SIDE = 3


def channels_first(images: Tensor) -> Tensor:
    """[B, H, W], [B, H, W, C], [B, C, H, W] or a stack of either, as [B, channels, H, W]."""
    if images.ndim == 3:
        return images.unsqueeze(1)
    # Of the two ends, the shorter one holds the channels.
    if images.shape[-1] < images.shape[-3]:
        images = images.movedim(-1, -3)
    return images.flatten(1, -3)


def is_image(leaf: Leaf) -> bool:
    """Whether a leaf is a grid that is large enough to convolve."""
    if leaf.kind == "index" or not 2 <= len(leaf.shape) <= 4:
        return False
    grid = isinstance(leaf.space, spaces.Box | spaces.MultiBinary)
    return grid and min(channels_first(torch.empty(1, *leaf.shape)).shape[-2:]) >= MIN_SIDE


class ImageEncoder(nn.Module):
    """The strides of Mnih et al. (2015), used only while the image is large enough for them.

    It takes images in [0, 1], or bytes, which it scales once they are in the layout that convolutions run fastest on.
    """

    # Set by a backend for the time of a call: `layers` on bytes, or None if it declines.
    shortcut: Callable[[Tensor], Tensor | None] | None = None

    def __init__(self, shape: tuple[int, ...], channels: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        sample = channels_first(torch.zeros(1, *shape))
        for width in channels:
            side = min(sample.shape[-2:])
            kernel, stride, padding = (8, 4, 2) if side >= 48 else (4, 2, 1) if side >= 12 else (3, 1, 1)
            convolution = initialized(nn.Conv2d(sample.shape[1], width, kernel, stride, padding), HIDDEN_GAIN)
            self.layers.extend([convolution, nn.ReLU()])
            sample = convolution(sample).detach()
        self.width = sample.numel()

    def forward(self, images: Tensor) -> Tensor:
        """The last feature maps, flattened to [B, width]."""
        images = channels_first(images)
        is_bytes = images.dtype == torch.uint8
        if is_bytes and self.shortcut and (seen := self.shortcut(images)) is not None:
            return seen.flatten(1)
        images = images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        return self.layers(images.float().div_(255) if is_bytes else images).flatten(1)


class Cnn(nn.Module):
    """An encoder for each image, then dense layers that the actor and the critic share."""

    def __init__(self, spec: PolicySpec, channels: Sequence[int], hidden_sizes: Sequence[int], critic: bool) -> None:
        super().__init__()
        leaves = spec.observations.leaves.values()
        self.images = [leaf for leaf in leaves if is_image(leaf)]
        self.others = [leaf for leaf in leaves if not is_image(leaf)]
        if not self.images:
            found = ", ".join(f"{leaf.name} has shape {leaf.shape}" for leaf in leaves)
            raise UsageError(f"model=cnn needs an image, [H, W], [H, W, C] or [C, H, W], but {found}. Use model=mlp.")
        self.scaled_here = frozenset(leaf.name for leaf in self.images if leaf.kind == "pixels")
        encoders = [ImageEncoder(leaf.shape, channels) for leaf in self.images]
        sizes = [sum(e.width for e in encoders) + sum(leaf.width for leaf in self.others), *hidden_sizes]
        self.width = sizes[-1]  # of the features that both heads read
        self.encoders = nn.ModuleList(encoders)
        self.trunk = nn.Sequential(*hidden_layers(sizes, "relu"))
        self.actor = initialized(nn.Linear(sizes[-1], spec.actions.num_outputs), POLICY_GAIN)
        self.critic = initialized(nn.Linear(sizes[-1], 1), VALUE_GAIN) if critic else None

    def forward(self, obs: Tensors) -> tuple[Tensor, Tensor | None]:
        """Logits or action means [B, n], and values [B] if there is a critic."""
        seen = [encoder(obs[leaf.name]) for encoder, leaf in zip(self.encoders, self.images, strict=True)]
        seen += features(self.others, obs)
        hidden = self.trunk(torch.cat(seen, -1) if len(seen) > 1 else seen[0])
        return self.actor(hidden), None if self.critic is None else self.critic(hidden).squeeze(-1)
