"""Updating on many large observations, such as frames, in little more memory than the frames take as bytes."""

import numpy as np
import torch

from rlrun.algos.backend import Backend
from rlrun.algos.objectives import OVERFLOWS
from rlrun.algos.terms import Losses
from rlrun.collect.rollout import Batch
from rlrun.collect.rollout_builder import LARGE_BYTES
from rlrun.optim.parameters import FlatParameters

WIDE_ELEMENTS = 4096  # of one observation
# Observation elements scored at once. A minibatch of 256 Atari frames is one part.
CPU_ELEMENTS, GPU_ELEMENTS = 7_500_000, 120_000_000


def is_large(batch: Batch) -> bool:
    size = sum(array.nbytes for array in batch.obs.values())
    return batch.valid is None and size >= LARGE_BYTES and _elements(batch) >= WIDE_ELEMENTS


def gradients_in_parts(backend: Backend, flat: FlatParameters, batch: Batch, index: np.ndarray) -> Losses:
    """For an objective that is a mean over transitions. Only one part at a time is turned into floats."""
    budget = CPU_ELEMENTS if flat.gradients.device.type == "cpu" else GPU_ELEMENTS
    parts = np.array_split(index, min(len(index), -(-len(index) * _elements(batch) // budget)))
    if len(parts) == 1:
        return backend.gradients(batch, index)
    total, sums = torch.zeros_like(flat.gradients), Losses()
    for part in parts:
        share = len(part) / len(index)
        for name, value in backend.gradients(batch, part).items():
            sums[name] = sums.get(name, 0.0) + value * (1 if name == OVERFLOWS else share)
        total.add_(flat.gradients, alpha=share)
    flat.gradients.copy_(total)
    return sums


def sample_of(batch: Batch) -> Batch:
    """Transitions from all over the batch, few enough to keep as evidence while the next one is collected."""
    return batch.take(np.arange(0, len(batch), -(-len(batch) * _elements(batch) // CPU_ELEMENTS)))


def _elements(batch: Batch) -> int:
    return sum(array[0].size for array in batch.obs.values())
