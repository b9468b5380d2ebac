"""Running means and variances."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

CLIP = 10.0
EPSILON = 1e-8
ROUNDING = 2e-7  # of a float32, relative to its size: a smaller deviation is no variation
SMALLEST_STD = 1e-37  # its inverse still fits a float32
# Sums an array over all ranks.
Total = Callable[[np.ndarray], np.ndarray]


def merge_moments(moments: np.ndarray, samples: np.ndarray, total: Total) -> np.ndarray:
    """[count, mean, variance] as [3, F] float64, after also seeing `samples` [n, F] from every rank."""
    count, mean, variance = moments
    offsets = samples - mean
    sums = [np.full_like(mean, len(samples)), offsets.sum(0), np.square(offsets, out=offsets).sum(0)]
    added, first, second = total(np.array(sums))
    if not added.any():
        return moments
    shift = first / (count + added)
    return np.array(
        [count + added, mean + shift, np.maximum((count * variance + second) / (count + added) - shift**2, 0)]
    )


class Normalizer(nn.Module):
    """Standardises the trailing `shape` of its input. It changes only in `update`, between iterations.

    A feature that has not varied so far gives 0, since any other value would depend on its unit.
    """

    moments: Tensor
    mean: Tensor
    inverse_std: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.epsilon: float | None = None
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("inverse_std", torch.zeros(shape))
        self.register_buffer("moments", torch.zeros(3, self.mean.numel(), dtype=torch.float64))

    def use_epsilon(self, epsilon: float | None) -> None:
        """Unless it is None, add it to each variance, and pass inputs on unscaled until there are statistics."""
        self.epsilon = epsilon
        self.inverse_std.fill_(epsilon is not None)

    @property
    def is_blind(self) -> bool:
        """Whether it gives nothing but zeros, for lack of statistics."""
        return self.epsilon is None and not self.moments[0].any()

    def forward(self, values: Tensor) -> Tensor:
        """Standardised, and clipped to ±CLIP."""
        return ((values - self.mean) * self.inverse_std).clamp(-CLIP, CLIP)

    def update(self, samples: np.ndarray, total: Total) -> None:
        """Take in every rank's `samples`."""
        samples = samples.reshape(-1, self.mean.numel())
        moments = self.moments.cpu().numpy()
        if self.is_blind:  # a first pass finds the mean, since squares around 0 would lose a small spread
            moments[1] = merge_moments(moments, samples, total)[1]
        _, mean, variance = moments = merge_moments(moments, samples, total)
        self.moments.copy_(torch.from_numpy(moments))
        if self.epsilon is None:
            std = np.sqrt(variance)
            std[std <= ROUNDING * np.abs(mean) + SMALLEST_STD] = np.inf
        elif moments[0, 0] > 1:
            std = np.sqrt(variance + self.epsilon)
        else:
            return
        self.mean.view(-1).copy_(torch.from_numpy(mean))
        self.inverse_std.view(-1).copy_(torch.from_numpy(1 / std))
