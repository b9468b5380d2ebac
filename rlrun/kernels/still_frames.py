"""A CNN's first convolution on frames that share a background, as those of most Atari games do.

A convolution is linear, so it is that of the background, taken once, plus that of the few pixels that differ.
The result is the same for any background; only the time depends on it.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from rlrun.algos.backend import TorchBackend
from rlrun.algos.objectives import Objective
from rlrun.collect.actor import Acted
from rlrun.collect.rollout import Batch
from rlrun.envs.observations import Arrays
from rlrun.kernels.compiler import build, kernel
from rlrun.models.cnn import ImageEncoder
from rlrun.models.policy import Decision, Policy
from rlrun.optim.parameters import FlatParameters

Array = np.ndarray
# The share of differing pixels up to which one thread of the kernels beats one of torch's.
MOST_MOVING = 0.12
LEAST_FRAMES = 6


class StillFramesBackend(TorchBackend):
    """Torch, except for the first layer of each image encoder while this backend runs the policy."""

    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        super().__init__(policy, flat, objective)
        self._encoders = [module for module in policy.modules() if type(module) is ImageEncoder]

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        with self._shortcuts():
            return super().act(obs, mask, noise)

    def decide(self, batch: Batch) -> Decision:
        with self._shortcuts():
            return super().decide(batch)

    @contextlib.contextmanager
    def _shortcuts(self) -> Iterator[None]:
        for encoder in self._encoders:
            encoder.shortcut = first_layer
        try:
            yield
        finally:
            for encoder in self._encoders:
                encoder.shortcut = None


def first_layer(convolution: nn.Conv2d, frames: Tensor) -> Tensor | None:
    """`relu(convolution(frames / 255))` for bytes [N, C, H, W], or None where torch is quicker."""
    count = len(frames)
    # A stride of 1 would touch nine outputs for each pixel, and a hook must see the layer's own call.
    if count < LEAST_FRAMES or convolution.stride[0] == 1 or convolution._forward_hooks:
        return None
    pixels = frames.numpy()
    first, second, third = pixels[0], pixels[count // 3], pixels[2 * count // 3]
    background = np.ascontiguousarray(np.where(first == second, first, third))
    tried = pixels[[count // 6, count // 2, -1]]
    if np.count_nonzero(tried != background) * torch.get_num_threads() > MOST_MOVING * tried.size:
        return None
    base = convolution(torch.from_numpy(background)[None] / 255)[0].permute(1, 2, 0).contiguous()
    weights = (convolution.weight / 255).permute(1, 2, 3, 0).contiguous()
    geometry = np.ascontiguousarray(pixels), background, convolution.stride[0], convolution.padding[0]
    outputs: Tensor = _Differences.apply(base, weights, geometry)
    return outputs.permute(0, 3, 1, 2)


class _Differences(torch.autograd.Function):
    """From `base` [H', W', C'] and `weights` [C, K, K, C'] to outputs [N, H', W', C']."""

    @staticmethod
    def forward(ctx: Any, base: Tensor, weights: Tensor, geometry: tuple[Any, ...]) -> Tensor:
        outputs = base.new_empty(len(geometry[0]), *base.shape)
        _compiled(add_differences)(*geometry, base.detach().numpy(), weights.detach().numpy(), outputs.numpy())
        ctx.save_for_backward(outputs)
        ctx.geometry = geometry
        ctx.weights_shape = weights.shape
        return outputs

    @staticmethod
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        outputs = ctx.saved_tensors[0].detach()
        base, weights = outputs.new_zeros(outputs.shape[1:]), outputs.new_zeros(ctx.weights_shape)
        arrays = base.numpy(), weights.numpy(), outputs.numpy(), gradients.contiguous().numpy()
        _compiled(difference_gradients)(*ctx.geometry, *arrays)
        return base, weights, None


@kernel
def _spread(
    frame: Array, background: Array, stride: int, padding: int, weights: Array, outputs: Array, backward: bool
) -> None:
    """Each differing pixel's share goes from `weights` into `outputs` [H', W', C'], or the other way."""
    size, width = weights.shape[1], weights.shape[3]
    for channel in range(frame.shape[0]):
        for y in range(frame.shape[1]):
            row, still = frame[channel, y], background[channel, y]
            differing = np.uint8(0)
            for x in range(len(row)):
                differing = np.uint8(differing | (row[x] ^ still[x]))
            if not differing:
                continue
            top, bottom = max((y + padding - size) // stride + 1, 0), min((y + padding) // stride + 1, len(outputs))
            for x in range(len(row)):
                if row[x] == still[x]:
                    continue
                change = np.float32(row[x]) - np.float32(still[x])
                left = max((x + padding - size) // stride + 1, 0)
                right = min((x + padding) // stride + 1, outputs.shape[1])
                for out_y in range(top, bottom):
                    for out_x in range(left, right):
                        weight = weights[channel, y + padding - out_y * stride, x + padding - out_x * stride]
                        output = outputs[out_y, out_x]
                        source, target = (output, weight) if backward else (weight, output)
                        for feature in range(width):
                            target[feature] += change * source[feature]


def add_differences(
    frames: Array, background: Array, stride: int, padding: int, base: Array, weights: Array, outputs: Array
) -> None:
    flat_base = base.ravel()
    for index in range(len(frames)):
        flat = outputs[index].ravel()
        for place in range(len(flat)):
            flat[place] = flat_base[place]
        _spread(frames[index], background, stride, padding, weights, outputs[index], False)
        for place in range(len(flat)):
            flat[place] = np.float32(0) if flat[place] < 0 else flat[place]  # a NaN stays


def difference_gradients(
    frames: Array,
    background: Array,
    stride: int,
    padding: int,
    base: Array,
    weights: Array,
    outputs: Array,
    gradients: Array,
) -> None:
    """Adds to `base` and `weights` their gradients."""
    passed = np.empty_like(base)
    flat_base, flat_passed = base.ravel(), passed.ravel()
    for index in range(len(frames)):
        output, gradient = outputs[index].ravel(), gradients[index].ravel()
        for place in range(len(output)):
            own = gradient[place]
            own = np.float32(0) if output[place] <= 0 else own
            flat_passed[place] = own
            flat_base[place] += own
        _spread(frames[index], background, stride, padding, weights, passed, True)


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    batch = numba.float32[:, :, :, ::1]
    shared = (
        numba.uint8[:, :, :, ::1],
        numba.uint8[:, :, ::1],
        numba.int64,
        numba.int64,
        numba.float32[:, :, ::1],
        batch,
    )
    return build(function, (*shared, batch) if function is add_differences else (*shared, batch, batch), ())
