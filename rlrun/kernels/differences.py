"""A convolution and its ReLU as the background's result, plus the share of each input that differs from it.

An input at [y, x] reaches `taps` rows of `taps` neighbouring outputs. With channels last, each such row is one run
of numbers in `sums`, a frame's outputs with a margin for the taps that fall outside. Weights are laid out to match:
[stride, stride, channels, taps, taps, features]. All float arrays are flat, and offsets unsigned, so that loops
are vectorised. `geometry` is (stride, padding, taps, features, and the height and width of `sums`).
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from rlrun.kernels.compiler import build, inlined, kernel
from rlrun.kernels.runs import add, dot

Array = np.ndarray
Geometry = tuple[int, int, int, int, int, int]
offset = np.uint64
ZERO = np.float32(0)


@inlined
def _divided(number: int, by: int) -> tuple[Any, Any]:
    """A quick divmod, for numbers that are small and not negative."""
    whole = np.int64(np.uint32(number) // np.uint32(by))
    return whole, number - whole * by


@inlined
def _reach(y: int, x: int, channels: int, geometry: Geometry) -> tuple[int, int]:
    """The first position in `sums` that an input reaches, and where the weights of its first channel start."""
    stride, padding, taps, features, _, width = geometry
    row, row_phase = _divided(y + padding, stride)
    column, column_phase = _divided(x + padding, stride)
    return row * width + column, (row_phase * stride + column_phase) * channels * taps * taps * features


@inlined
def _mark(reached: Array, position: int, geometry: Geometry) -> None:
    _, _, taps, _, _, width = geometry
    for row in range(taps):
        for column in range(taps):
            reached[offset(position + row * width + column)] = True


@inlined
def _spread(
    sums: Array, position: int, weights: Array, start: int, change: float, geometry: Geometry, back: bool
) -> None:
    """One input's share goes from `weights` into `sums`, or `back` the other way."""
    _, _, taps, features, _, width = geometry
    run = taps * features
    for row in range(taps):
        if back:
            add(weights, start + row * run, sums, (position + row * width) * features, change, run)
        else:
            add(sums, (position + row * width) * features, weights, start + row * run, change, run)


@kernel
def _pixels(
    frame: Array, background: Array, sums: Array, reached: Array, weights: Array, geometry: Geometry, back: bool
) -> None:
    channels, height, width = frame.shape
    block = geometry[2] * geometry[2] * geometry[3]
    flat, still = frame.ravel(), background.ravel()
    # Eight pixels are compared at once.
    whole = len(flat) // 8 * 8
    words, still_words = flat[:whole].view(np.uint64), still[:whole].view(np.uint64)
    for word in range(len(words) + 1):
        if word < len(words) and words[word] == still_words[word]:
            continue
        for place in range(8 * word, min(8 * word + 8, len(flat))):
            if flat[place] != still[place]:
                line, x = _divided(place, width)
                channel, y = _divided(line, height)
                position, start = _reach(y, x, channels, geometry)
                change = np.float32(flat[place]) - np.float32(still[place])
                _spread(sums, position, weights, start + channel * block, change, geometry, back)
                _mark(reached, position, geometry)


@kernel
def _finish(
    sums: Array, reached: Array, base: Array, outputs: Array, moved: Array, everywhere: bool, geometry: Geometry
) -> None:
    _, _, taps, features, _, width = geometry
    for y in range(moved.shape[0]):
        for x in range(moved.shape[1]):
            position = (y + taps - 1) * width + x + taps - 1
            moved[y, x] = everywhere or reached[position]
            if moved[y, x]:
                at = (y * moved.shape[1] + x) * features
                for feature in range(features):
                    value = base[offset(at + feature)] + sums[offset(position * features + feature)]
                    outputs[offset(at + feature)] = ZERO if value < 0 else value  # a NaN stays
    sums[:] = 0
    reached[:] = False


@kernel
def _begin_back(sums: Array, base: Array, outputs: Array, gradients: Array, moved: Array, geometry: Geometry) -> None:
    """Put the gradients that pass the ReLU into `sums`, and add them to `base`."""
    _, _, taps, features, _, width = geometry
    sums[:] = 0
    for y in range(moved.shape[0]):
        for x in range(moved.shape[1]):
            if moved[y, x]:
                at, start = (y * moved.shape[1] + x) * features, ((y + taps - 1) * width + x + taps - 1) * features
                for feature in range(features):
                    gradient = gradients[offset(at + feature)]
                    sums[offset(start + feature)] = ZERO if outputs[offset(at + feature)] <= 0 else gradient
                add(base, at, sums, start, np.float32(1), features)


@kernel
def _scratch(geometry: Geometry) -> tuple[Array, Array]:
    _, _, _, features, height, width = geometry
    return np.zeros(height * width * features, np.float32), np.zeros(height * width, np.bool_)


def pixels_forward(
    frames: Array,
    outputs: Array,
    moved: Array,
    background: Array,
    base: Array,
    weights: Array,
    geometry: Geometry,
    everywhere: bool,
) -> None:
    """From bytes [N, C, H, W]. `outputs` are written where they differ, or `everywhere`, and `moved` says where."""
    sums, reached = _scratch(geometry)
    for index in range(len(frames)):
        _pixels(frames[index], background, sums, reached, weights, geometry, False)
        _finish(sums, reached, base, outputs[index], moved[index], everywhere, geometry)


def pixels_backward(
    frames: Array,
    outputs: Array,
    moved: Array,
    gradients: Array,
    background: Array,
    to_base: Array,
    to_weights: Array,
    geometry: Geometry,
) -> None:
    sums, reached = _scratch(geometry)
    for index in range(len(frames)):
        _begin_back(sums, to_base, outputs[index], gradients[index], moved[index], geometry)
        _pixels(frames[index], background, sums, reached, to_weights, geometry, True)


def features_forward(
    inputs: Array,
    given: Array,
    outputs: Array,
    moved: Array,
    background: Array,
    base: Array,
    weights: Array,
    geometry: Geometry,
    everywhere: bool,
) -> None:
    """`inputs` are the layer before's outputs, which are read only where they are `given`."""
    sums, reached = _scratch(geometry)
    _, height, width = given.shape
    channels, block = len(background) // (height * width), geometry[2] * geometry[2] * geometry[3]
    for index in range(len(inputs)):
        for y in range(height):
            for x in range(width):
                if given[index, y, x]:
                    position, start = _reach(y, x, channels, geometry)
                    _mark(reached, position, geometry)
                    at = (y * width + x) * channels
                    for channel in range(channels):
                        change = inputs[index, at + channel] - background[at + channel]
                        if change != 0:
                            _spread(sums, position, weights, start + channel * block, change, geometry, False)
        _finish(sums, reached, base, outputs[index], moved[index], everywhere, geometry)


def features_backward(
    inputs: Array,
    given: Array,
    outputs: Array,
    moved: Array,
    gradients: Array,
    to_inputs: Array,
    background: Array,
    weights: Array,
    to_background: Array,
    to_base: Array,
    to_weights: Array,
    geometry: Geometry,
) -> None:
    sums, _ = _scratch(geometry)
    _, height, width = given.shape
    _, _, taps, features, _, line = geometry
    channels, run = len(background) // (height * width), taps * features
    for index in range(len(inputs)):
        _begin_back(sums, to_base, outputs[index], gradients[index], moved[index], geometry)
        for y in range(height):
            for x in range(width):
                if not given[index, y, x]:
                    continue
                position, start = _reach(y, x, channels, geometry)
                at = (y * width + x) * channels
                for channel in range(channels):
                    value, still, total = inputs[index, at + channel], background[at + channel], ZERO
                    if value != 0 or still != 0:  # or else the ReLU before lets neither gradient pass
                        own = start + channel * taps * run
                        _spread(sums, position, to_weights, own, value - still, geometry, True)
                        for row in range(taps):
                            total += dot(weights, own + row * run, sums, (position + row * line) * features, run)
                    to_inputs[index, at + channel] = total
                    to_background[at + channel] -= total


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    frames, frame, marks = numba.uint8[:, :, :, ::1], numba.uint8[:, :, ::1], numba.boolean[:, :, ::1]
    rows, flat, geometry = numba.float32[:, ::1], numba.float32[::1], numba.types.UniTuple(numba.int64, 6)
    signatures: dict[object, tuple[Any, ...]] = {
        pixels_forward: (frames, rows, marks, frame, flat, flat, geometry, numba.boolean),
        pixels_backward: (frames, rows, marks, rows, frame, flat, flat, geometry),
        features_forward: (rows, marks, rows, marks, flat, flat, flat, geometry, numba.boolean),
        features_backward: (rows, marks, rows, marks, rows, rows, flat, flat, flat, flat, flat, geometry),
    }
    return build(function, signatures[function], (), nogil=True)
