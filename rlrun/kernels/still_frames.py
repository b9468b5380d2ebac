"""A CNN's convolutions on frames that share a background, as those of most Atari games do.

A convolution is linear, so it is that of the background, taken once, plus that of the few inputs that differ. Its
outputs again differ in few places. The result is the same for any background; only the time depends on it.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.algos.objectives import Objective
from rlrun.algos.terms import Losses
from rlrun.collect.actor import Acted
from rlrun.collect.rollout import Batch
from rlrun.compat.torch_hooks import has_call_hooks
from rlrun.envs.spaces.observations import Arrays
from rlrun.kernels import convolutions
from rlrun.kernels.backend import HeadBackend
from rlrun.kernels.convolutions import Geometry, compiled
from rlrun.kernels.mlp import NotCompiled
from rlrun.models.cnn import ImageEncoder
from rlrun.models.policy import Policy
from rlrun.optim.parameters import FlatParameters

MOST_MOVING = 0.08  # the share of differing pixels up to which the kernels beat torch
LEAST_FRAMES = 6  # to tell a background from
FRAMES_PER_THREAD = 32


class StillFramesBackend(HeadBackend):
    """Kernels also stand in for the image encoders, while this backend runs the policy."""

    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        super().__init__(policy, flat, objective)
        self._encoders = {module: Shortcut(module) for module in policy.modules() if type(module) is ImageEncoder}

    def refresh(self) -> None:
        """See `Actor`."""
        super().refresh()
        for shortcut in self._encoders.values():
            shortcut.kept = None

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """See `Actor`."""
        with self._shortcuts():
            return super().act(obs, mask, noise)

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        """See `Backend`."""
        with self._shortcuts():
            return super().gradients(batch, index)

    @contextlib.contextmanager
    def _shortcuts(self) -> Iterator[None]:
        for encoder, shortcut in self._encoders.items():
            encoder.shortcut = shortcut
        try:
            yield
        finally:
            for encoder in self._encoders:
                encoder.shortcut = None


class BackgroundLayer(NamedTuple):
    """One convolution of the background. Its tensors are flat, with channels last."""

    background: Tensor  # its input
    base: Tensor  # its output, before the ReLU
    weights: Tensor
    geometry: Geometry
    size: tuple[int, int]  # of its output


class Shortcut:
    """Gives an encoder's last feature maps for bytes [N, C, H, W], or None where torch is quicker."""

    def __init__(self, encoder: ImageEncoder) -> None:
        modules: list[Any] = list(encoder.layers)
        for convolution, activation in zip(modules[::2], modules[1::2], strict=True):
            if (type(convolution), type(activation)) != (nn.Conv2d, nn.ReLU) or convolution.groups != 1:
                raise NotCompiled("the image encoder has other layers than plain convolutions and ReLUs")
        self.encoder = encoder
        self.kept: list[BackgroundLayer] | None = None  # while acting, from one step to the next

    def __call__(self, frames: Tensor) -> Tensor | None:
        modules = list(self.encoder.layers)
        # A small image is all in reach of any change, and a hook must see its layer's own call.
        if not modules or modules[0].stride == (1, 1) or any(map(has_call_hooks, modules)):
            return None
        pixels = frames.numpy()
        learning = torch.is_grad_enabled()
        convolve = _Convolution.apply if learning else _convolved
        layers = None if learning else self.kept
        if not (layers and _is_still(pixels, layers[0].background.numpy())):
            layers = _layers(modules[::2], pixels)
        self.kept = None if learning else layers
        if layers is None:
            return None
        values = frames.contiguous()
        moved = None
        for layer in layers:
            # The last layer's outputs are read whole.
            given = moved
            moved = np.full((len(frames), *layer.size), layer is layers[-1], np.uint8)
            values = convolve(values, *layer[:4], given, moved)
        return values.view(len(frames), *layers[-1].size, -1).permute(0, 3, 1, 2)


def _is_still(pixels: np.ndarray, background: np.ndarray) -> bool:
    tried = pixels[[len(pixels) // 6, len(pixels) // 2, -1]]
    return bool(np.count_nonzero(tried != background) <= MOST_MOVING * tried.size)


def _layers(modules: Sequence[Any], pixels: np.ndarray) -> list[BackgroundLayer] | None:
    if len(pixels) < LEAST_FRAMES:
        return None
    first = pixels[0]
    second = pixels[len(pixels) // 3]
    third = pixels[2 * len(pixels) // 3]
    background = torch.from_numpy(np.ascontiguousarray(np.where(first == second, first, third)))
    if not _is_still(pixels, background.numpy()):
        return None
    layers: list[BackgroundLayer] = []
    seen = background / 255
    for convolution in modules:
        base = convolution(seen[None])[0]
        weights, geometry = _arranged(convolution, seen.shape)
        flat = base.permute(1, 2, 0).flatten()
        layers.append(BackgroundLayer(background, flat, weights if layers else weights / 255, geometry, base.shape[1:]))
        seen = base.relu()
        background = flat.relu()
    return layers


def _arranged(convolution: nn.Conv2d, shape: Sequence[int]) -> tuple[Tensor, Geometry]:
    features, channels, size, _ = convolution.weight.shape
    stride = convolution.stride[0]
    padding = int(convolution.padding[0])
    taps = size // stride
    weights = convolution.weight.view(features, channels, taps, stride, taps, stride).flip(2, 4)
    height, width = ((side - 1 + padding) // stride + 1 for side in shape[1:])
    return weights.permute(3, 5, 1, 2, 4, 0).flatten(), (stride, padding, taps, features, height, width)


def _convolved(
    inputs: Tensor,
    background: Tensor,
    base: Tensor,
    weights: Tensor,
    geometry: Geometry,
    given: np.ndarray | None,
    moved: np.ndarray,
) -> Tensor:
    """Inputs hold values only where they are `given`, and outputs only where they have `moved`."""
    outputs = base.new_empty(len(inputs), len(base))
    shared = (*_arrays(background, base, weights), geometry)
    if given is None:
        _in_parts(convolutions.pixels_forward, _arrays(inputs, outputs, moved), lambda _: shared)
    else:
        _in_parts(convolutions.features_forward, _arrays(inputs, given, outputs, moved), lambda _: shared)
    return outputs


class _Convolution(torch.autograd.Function):
    """`_convolved`, with gradients. Those of the inputs hold values only where they are `given`."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        background: Tensor,
        base: Tensor,
        weights: Tensor,
        geometry: Geometry,
        given: np.ndarray | None,
        moved: np.ndarray,
    ) -> Tensor:
        outputs = _convolved(inputs, background, base, weights, geometry, given, moved)
        ctx.save_for_backward(inputs, background, weights, outputs)
        ctx.places = geometry, given, moved
        return outputs

    @staticmethod
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, background, weights, outputs = ctx.saved_tensors
        geometry, given, moved = ctx.places
        parts = _parts(len(inputs))
        to_base = weights.new_zeros(parts, outputs.shape[1])
        to_weights = weights.new_zeros(parts, len(weights))
        if given is None:
            rows = _arrays(inputs, outputs, moved, gradients.contiguous())
            _in_parts(
                convolutions.pixels_backward,
                rows,
                lambda at: (*_arrays(background, to_base[at], to_weights[at]), geometry),
            )
            return None, None, to_base.sum(0), to_weights.sum(0), None, None, None
        to_inputs = torch.empty_like(inputs)
        to_background = weights.new_zeros(parts, len(background))
        sums = to_background, to_base, to_weights
        transposed = weights.view(-1, geometry[2] ** 2 * geometry[3]).T.contiguous().flatten()
        _in_parts(
            convolutions.features_backward,
            _arrays(inputs, given, outputs, moved, gradients.contiguous(), to_inputs),
            lambda at: (*_arrays(background, transposed, *(own[at] for own in sums)), geometry),
        )
        return to_inputs, *(own.sum(0) for own in sums), None, None, None


def _arrays(*values: Any) -> list[np.ndarray]:
    return [value.detach().numpy() if isinstance(value, Tensor) else value for value in values]


def _parts(frames: int) -> int:
    return max(min(torch.get_num_threads(), frames // FRAMES_PER_THREAD), 1)


def _in_parts(function: Callable[..., Any], rows: Sequence[np.ndarray], rest: Callable[[int], Sequence[Any]]) -> None:
    """Each thread takes a fixed share of the frames, so the sums do not depend on their timing."""
    count = len(rows[0])
    run = compiled(function)
    parts = _parts(count)
    calls = [
        (*(array[count * at // parts : count * (at + 1) // parts] for array in rows), *rest(at)) for at in range(parts)
    ]
    others = [_threads().submit(run, *arguments) for arguments in calls[1:]]
    run(*calls[0])
    for other in others:
        other.result()


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor()
