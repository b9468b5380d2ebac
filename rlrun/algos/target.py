"""A copy of a network that trails it, to give steady targets."""

import copy
from typing import Any

import torch
from torch import nn

from rlrun.optim.parameters import FlatParameters


class Target(nn.Module):
    """What `Updater.target` returns. Call it as you would the network, or reach the copy as `module`."""

    def __init__(self, source: nn.Module, flat: FlatParameters) -> None:
        super().__init__()
        self.module = copy.deepcopy(source).requires_grad_(False)
        self._leading = flat.weights.detach()
        self.weights = self._leading.clone()  # laid out as the source's, so that following is one operation
        own = dict(self.module.named_parameters())
        pieces = self.weights.split([parameter.numel() for parameter in flat.named.values()])
        for name, piece in zip(flat.named, pieces, strict=True):
            own[name].data = piece.view(own[name].shape)
            own[name].grad = None
        self._buffer_pairs = list(zip(self.module.buffers(), source.buffers(), strict=True))

    def forward(self, *inputs: Any) -> Any:
        return self.module(*inputs)

    def follow(self, share: float = 1.0) -> None:
        """Move the weights `share` of the way to the network's. Buffers, such as running statistics, are copied."""
        if share == 1:
            self.weights.copy_(self._leading)
        else:
            self.weights.lerp_(self._leading, share)
        if self._buffer_pairs:
            with torch.no_grad():
                for own, leading in self._buffer_pairs:
                    own.copy_(leading)
