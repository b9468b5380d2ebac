"""Clipping, and the steps of AdamW, Lion and the hybrid, on the flat buffers and the torch optimizer's own state."""

import math
from typing import Any

import numpy as np

from rlrun.kernels.compiler import kernel
from rlrun.kernels.matmul import Pointer, at, floats_at

ADAMW, LION, HYBRID = range(3)
SETTINGS = ["lr", "weight_decay", "eps", "beta1", "beta2", "lion_beta1", "lion_beta2"]
# One tensor as the optimizer knows it. Its state is given by address, since each part is a tensor of its own.
SEGMENT = np.dtype(
    [(name, np.intp) for name in ("rule", "start", "size", "steps", "exp_avg", "exp_avg_sq", "momentum")]
    + [(name, np.float64) for name in SETTINGS]
)
_ZERO, _ONE = np.float32(0), np.float32(1)
_TINY = np.finfo(np.float32).tiny


@kernel
def norm_of(values: Pointer, size: int) -> float:
    total = _ZERO
    for i in range(size):
        total += values[i] * values[i]
    return math.sqrt(float(total))


@kernel
def take_step(segment: Any, parameters: Pointer, gradients: Pointer, scale: float) -> None:
    """One step on the gradients times `scale`. They are used up."""
    weights, gradient, size = at(parameters, segment.start), at(gradients, segment.start), segment.size
    segment.steps += 1
    factor = np.float32(scale)
    for i in range(size):
        gradient[i] *= factor
    adam_norm = 0.0 if segment.rule == LION else _adam_direction(segment, gradient, segment.rule == ADAMW)
    if segment.rule != ADAMW:
        _lion_direction(segment, gradient)
    # A vector of signs has a norm of at least 1 unless it is all zero.
    length = adam_norm / max(norm_of(gradient, size), 1.0) if segment.rule == HYBRID else 1.0
    kept, rate = np.float32(1 - segment.lr * segment.weight_decay), np.float32(segment.lr * length)
    for i in range(size):
        weights[i] = weights[i] * kept - rate * gradient[i]


@kernel
def _adam_direction(segment: Any, gradient: Pointer, replace: bool) -> float:
    """Advances the moments. Returns the direction's norm; with `replace`, it takes the gradient's place."""
    mean, square = floats_at(segment.exp_avg), floats_at(segment.exp_avg_sq)
    rate1, rate2 = np.float32(1 - segment.beta1), np.float32(1 - segment.beta2)
    beta2, eps = np.float32(segment.beta2), np.float32(segment.eps)
    unbias1 = np.float32(1 / (1 - segment.beta1 ** float(segment.steps)))
    unbias2 = np.float32(1 / math.sqrt(1 - segment.beta2 ** float(segment.steps)))
    total = _ZERO
    for i in range(segment.size):
        given = gradient[i]
        first = mean[i] + rate1 * (given - mean[i])
        # A dead unit's mean would stay subnormal for ever, and many CPUs are slow on such numbers.
        first = _ZERO if abs(first) < _TINY else first
        second = beta2 * square[i] + rate2 * given * given
        direction = unbias1 * first / (np.sqrt(second) * unbias2 + eps)
        mean[i], square[i] = first, second
        gradient[i] = direction if replace else given
        total += direction * direction
    return math.sqrt(float(total))


@kernel
def _lion_direction(segment: Any, gradient: Pointer) -> None:
    """Advances the momentum, and puts the signs in the gradient's place."""
    momentum = floats_at(segment.momentum)
    rate1, rate2 = np.float32(1 - segment.lion_beta1), np.float32(1 - segment.lion_beta2)
    for i in range(segment.size):
        gap = gradient[i] - momentum[i]
        blend = momentum[i] + rate1 * gap
        momentum[i] += rate2 * gap
        gradient[i] = _ONE if blend > _ZERO else -_ONE if blend < _ZERO else _ZERO
