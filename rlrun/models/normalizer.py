"""Running means and variances."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

CLIP = 10.0
EPSILON = 1e-8
# Sums an array over all ranks.
Total = Callable[[np.ndarray], np.ndarray]


def merge_moments(moments: np.ndarray, samples: np.ndarray, total: Total) -> np.ndarray:
    """[count, mean, variance] as [3, F] float64, after also seeing `samples` [n, F] from every rank."""
    count, mean, variance = moments
    offsets = samples - mean
    added, first, second = total(np.array([np.full_like(mean, len(samples)), offsets.sum(0), (offsets**2).sum(0)]))
    if not added.any():
        return moments
    shift = first / (count + added)
    return np.array(
        [count + added, mean + shift, np.maximum((count * variance + second) / (count + added) - shift**2, 0)]
    )


class Normalizer(nn.Module):
    """Standardises the trailing `shape` of its input. It changes only in `update`, between iterations."""

    moments: Tensor
    mean: Tensor
    inverse_std: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("inverse_std", torch.ones(shape))
        self.register_buffer("moments", torch.zeros(3, self.mean.numel(), dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        """Standardised, and clipped to ±CLIP."""
        return ((values - self.mean) * self.inverse_std).clamp(-CLIP, CLIP)

    def update(self, samples: np.ndarray, total: Total) -> None:
        """Take in every rank's `samples`."""
        moments = merge_moments(self.moments.cpu().numpy(), samples.reshape(-1, self.mean.numel()), total)
        self.moments.copy_(torch.from_numpy(moments))
        if moments[0, 0] > 1:
            self.mean.view(-1).copy_(torch.from_numpy(moments[1]))
            self.inverse_std.view(-1).copy_(torch.from_numpy(1 / np.sqrt(moments[2] + EPSILON)))
