"""A convolution and its ReLU as the background's result, plus the share of each input that differs from it.

The padded input is cut into cells of stride × stride places. A cell reaches `taps` rows of `taps` outputs, always by
the same weights: [stride, stride, channels] × [taps, taps, features]. So the changes in a frame's cells, one cell to
a row, make one matrix product. Float arrays are flat, with channels last.
`geometry` is (stride, padding, taps, features, and the number of cells down and across).
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.kernels.compiler import build, inlined, kernel
from rlrun.kernels.matmul import NO_START, Pointer, at, matmul

Array = np.ndarray
Geometry = tuple[int, int, int, int, int, int]
offset = np.uint64
_LANES = 16


def _elementwise(formula: Callable[[Any, Any, Any], Any]) -> Any:
    """A function of pointers, `(target, one, other, count)`. The target may be either of the others.

    numba's own loops take longer to start than a short run of floats lasts.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        *pointers, count = args
        whole = builder.and_(count, count.type(-_LANES))
        for start, stop, lanes in ((count.type(0), whole, _LANES), (whole, count, 1)):
            vector = ir.VectorType(ir.FloatType(), lanes)
            with cgutils.for_range_slice(builder, start, stop, count.type(lanes)) as (index, _):
                target, *given = (builder.bitcast(builder.gep(one, [index]), vector.as_pointer()) for one in pointers)
                builder.store(formula(builder, *(builder.load(one, align=4, typ=vector) for one in given)), target, 4)

    @intrinsic
    def run(typing_context: Any, target: Any, one: Any, other: Any, count: Any) -> Any:
        return numba.types.void(target, one, other, numba.types.intp), generate

    return run


def _where_positive(builder: Any, gate: Any, values: Any) -> Any:
    """A NaN in `gate` lets the value pass, as torch's ReLU does."""
    return builder.select(builder.fcmp_ordered("<=", gate, gate.type(None)), gate.type(None), values)


add = _elementwise(lambda builder, one, other: builder.fadd(one, other))
subtract = _elementwise(lambda builder, one, other: builder.fsub(one, other))
where_positive = _elementwise(_where_positive)
_first = _elementwise(lambda builder, one, other: one)
_zero = _elementwise(lambda builder, one, other: one.type(None))


@inlined
def copy(target: Pointer, source: Pointer, count: int) -> None:
    """Copy a short run of floats."""
    _first(target, source, source, count)


@inlined
def clear(target: Pointer, count: int) -> None:
    """Zero a short run of floats."""
    _zero(target, target, target, count)


@kernel
def _scratch(height: int, width: int, channels: int, geometry: Geometry) -> tuple[Array, Array, Array, Array, Array]:
    """Each place's cell, marks for the cells that differ, a list of those, their changes, and their outputs' shares."""
    stride, padding, taps, features, down, across = geometry
    cell_of = np.empty(height * width, np.uint32)
    count = down * across
    for place in range(width):
        cell_of[place] = (place + padding) // stride
    for y in range(height - 1, -1, -1):
        first = (y + padding) // stride * across
        for x in range(width):
            cell_of[offset(y * width + x)] = first + cell_of[offset(x)]
    changes = np.empty((count, stride * stride * channels), np.float32)
    shares = np.empty((count, taps * taps * features), np.float32)
    return cell_of, np.zeros(count, np.uint8), np.empty((count, 2), np.int64), changes, shares


@kernel
def _list(marks: Array, cells: Array, geometry: Geometry) -> int:
    """Move the marked cells into the list, and return how many they are."""
    count = 0
    across = geometry[5]
    for row in range(geometry[4]):
        for column in range(across):
            cells[offset(count), 0] = row
            cells[offset(count), 1] = column
            count += marks[offset(row * across + column)] != 0
            marks[offset(row * across + column)] = 0
    return count


@inlined
def _inside(first: int, count: int, size: int) -> tuple[int, int]:
    """The range of the steps from `first` that stay within `size`."""
    return max(-first, 0), min(size - first, count)


@kernel
def _pixel_changes(frame: Array, background: Array, differs: Array, scratch: Any, geometry: Geometry) -> int:
    """Fill the list of cells and their changes. `differs` has a byte for each place, and is all 0 before and after."""
    cell_of, marks, cells, changes, _ = scratch
    stride, padding = geometry[:2]
    channels, height, width = frame.shape
    pixels = at(frame, 0)
    still = at(background, 0)
    words = differs.view(np.uint64)
    area = height * width
    for channel in range(channels):
        for place in range(area):
            differs[offset(place)] |= pixels[channel * area + place] ^ still[channel * area + place]
    for word in range(len(words)):
        if words[word]:
            for place in range(8 * word, min(8 * word + 8, area)):
                marks[cell_of[offset(place)]] |= differs[offset(place)]
            words[word] = 0
    count = _list(marks, cells, geometry)
    clear(at(changes, 0), count * changes.shape[1])
    for cell in range(count):
        top = cells[cell, 0] * stride - padding
        left = cells[cell, 1] * stride - padding
        row = at(changes[cell], 0)
        for y in range(*_inside(top, stride, height)):
            for x in range(*_inside(left, stride, width)):
                place = (top + y) * width + left + x
                slot = (y * stride + x) * channels
                while place < channels * area:
                    row[slot] = np.float32(np.int32(pixels[place]) - np.int32(still[place]))
                    place += area
                    slot += 1
    return count


@kernel
def _feature_changes(inputs: Pointer, given: Array, background: Array, scratch: Any, geometry: Geometry) -> int:
    cell_of, marks, cells, changes, _ = scratch
    stride, padding = geometry[:2]
    height, width = given.shape
    is_given = at(given, 0)
    channels = len(background) // given.size
    for place in range(given.size):
        marks[cell_of[offset(place)]] |= is_given[place]
    count = _list(marks, cells, geometry)
    clear(at(changes, 0), count * changes.shape[1])
    for cell in range(count):
        top = cells[cell, 0] * stride - padding
        left = cells[cell, 1] * stride - padding
        for y in range(*_inside(top, stride, height)):
            for x in range(*_inside(left, stride, width)):
                place = (top + y) * width + left + x
                if is_given[place]:
                    change = at(changes, ((cell * stride + y) * stride + x) * channels)
                    subtract(change, at(inputs, place * channels), at(background, place * channels), channels)
    return count


@kernel
def _forward(
    count: int, scratch: Any, weights: Array, base: Array, outputs: Pointer, moved: Array, geometry: Geometry
) -> None:
    """Outputs that have `moved` already are written whether a cell reaches them or not."""
    _, _, cells, changes, shares = scratch
    taps, features = geometry[2:4]
    height, width = moved.shape
    has_moved = at(moved, 0)
    depth = changes.shape[1]
    first = at(shares, 0)
    matmul(first, first, NO_START, at(changes, 0), depth, 1, at(weights, 0), count, shares.shape[1], depth)
    for cell in range(count):
        top = cells[cell, 0] - taps + 1
        left = cells[cell, 1] - taps + 1
        for y in range(*_inside(top, taps, height)):
            for x in range(*_inside(left, taps, width)):
                has_moved[(top + y) * width + left + x] = 1
    for place in range(moved.size):
        if has_moved[place]:
            copy(at(outputs, place * features), at(base, place * features), features)
    for cell in range(count):
        top = cells[cell, 0] - taps + 1
        left = cells[cell, 1] - taps + 1
        start, stop = _inside(left, taps, width)
        for y in range(*_inside(top, taps, height)):
            sums = at(outputs, ((top + y) * width + left + start) * features)
            add(sums, sums, at(shares, ((cell * taps + y) * taps + start) * features), (stop - start) * features)
    for place in range(moved.size):
        if has_moved[place]:
            sums = at(outputs, place * features)
            where_positive(sums, sums, sums, features)


@kernel
def _backward(
    count: int,
    scratch: Any,
    outputs: Pointer,
    moved: Array,
    gradients: Pointer,
    to_base: Array,
    to_weights: Array,
    geometry: Geometry,
) -> None:
    """Leaves in the cells' shares the gradients that pass the ReLU."""
    _, _, cells, changes, shares = scratch
    taps, features = geometry[2:4]
    height, width = moved.shape
    has_moved = at(moved, 0)
    depth = changes.shape[1]
    first = at(shares, 0)
    for place in range(moved.size):
        if has_moved[place]:
            where_positive(first, at(outputs, place * features), at(gradients, place * features), features)
            add(at(to_base, place * features), at(to_base, place * features), first, features)
    clear(first, count * shares.shape[1])
    for cell in range(count):
        top = cells[cell, 0] - taps + 1
        left = cells[cell, 1] - taps + 1
        start, stop = _inside(left, taps, width)
        for y in range(*_inside(top, taps, height)):
            share = at(shares, ((cell * taps + y) * taps + start) * features)
            place = ((top + y) * width + left + start) * features
            where_positive(share, at(outputs, place), at(gradients, place), (stop - start) * features)
    total = at(to_weights, 0)
    columns = shares.shape[1]
    matmul(total, total, columns, at(changes, 0), 1, depth, first, depth, columns, count)


def pixels_forward(
    frames: Array, outputs: Array, moved: Array, background: Array, base: Array, weights: Array, geometry: Geometry
) -> None:
    """From bytes [N, C, H, W]. `outputs` are written where they differ, which is added to `moved`."""
    channels, height, width = background.shape
    scratch = _scratch(height, width, channels, geometry)
    differs = np.zeros(-(-height * width // 8) * 8, np.uint8)
    for index in range(len(frames)):
        count = _pixel_changes(frames[index], background, differs, scratch, geometry)
        _forward(count, scratch, weights, base, at(outputs[index], 0), moved[index], geometry)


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
    """Add the gradients of `pixels_forward` to `to_base` and `to_weights`."""
    channels, height, width = background.shape
    scratch = _scratch(height, width, channels, geometry)
    differs = np.zeros(-(-height * width // 8) * 8, np.uint8)
    for index in range(len(frames)):
        count = _pixel_changes(frames[index], background, differs, scratch, geometry)
        own = at(outputs[index], 0)
        passed = at(gradients[index], 0)
        _backward(count, scratch, own, moved[index], passed, to_base, to_weights, geometry)


def features_forward(
    inputs: Array,
    given: Array,
    outputs: Array,
    moved: Array,
    background: Array,
    base: Array,
    weights: Array,
    geometry: Geometry,
) -> None:
    """`inputs` are the layer before's outputs, which are read only where they are `given`."""
    _, height, width = given.shape
    scratch = _scratch(height, width, len(background) // (height * width), geometry)
    for index in range(len(inputs)):
        count = _feature_changes(at(inputs[index], 0), given[index], background, scratch, geometry)
        _forward(count, scratch, weights, base, at(outputs[index], 0), moved[index], geometry)


def features_backward(
    inputs: Array,
    given: Array,
    outputs: Array,
    moved: Array,
    gradients: Array,
    to_inputs: Array,
    background: Array,
    transposed_weights: Array,
    to_background: Array,
    to_base: Array,
    to_weights: Array,
    geometry: Geometry,
) -> None:
    """Add the gradients of `features_forward` to the `to_` arrays. Those of the inputs are set where `given`."""
    _, height, width = given.shape
    stride = geometry[0]
    padding = geometry[1]
    channels = len(background) // (height * width)
    scratch = _scratch(height, width, channels, geometry)
    _, _, cells, changes, shares = scratch
    first = at(changes, 0)
    depth = shares.shape[1]
    for index in range(len(inputs)):
        count = _feature_changes(at(inputs[index], 0), given[index], background, scratch, geometry)
        own = at(outputs[index], 0)
        passed = at(gradients[index], 0)
        to_own = at(to_inputs[index], 0)
        _backward(count, scratch, own, moved[index], passed, to_base, to_weights, geometry)
        matmul(
            first, first, NO_START, at(shares, 0), depth, 1, at(transposed_weights, 0), count, changes.shape[1], depth
        )
        for cell in range(count):
            top = cells[cell, 0] * stride - padding
            left = cells[cell, 1] * stride - padding
            for y in range(*_inside(top, stride, height)):
                for x in range(*_inside(left, stride, width)):
                    if given[index, top + y, left + x]:
                        place = ((top + y) * width + left + x) * channels
                        change = at(changes, ((cell * stride + y) * stride + x) * channels)
                        copy(at(to_own, place), change, channels)
                        subtract(at(to_background, place), at(to_background, place), change, channels)


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of the four passes above, as machine code."""
    frames = numba.uint8[:, :, :, ::1]
    frame = numba.uint8[:, :, ::1]
    marks = numba.uint8[:, :, ::1]
    rows = numba.float32[:, ::1]
    flat = numba.float32[::1]
    geometry = numba.types.UniTuple(numba.int64, 6)
    signatures: dict[object, tuple[Any, ...]] = {
        pixels_forward: (frames, rows, marks, frame, flat, flat, geometry),
        pixels_backward: (frames, rows, marks, rows, frame, flat, flat, geometry),
        features_forward: (rows, marks, rows, marks, flat, flat, flat, geometry),
        features_backward: (rows, marks, rows, marks, rows, rows, flat, flat, flat, flat, flat, geometry),
    }
    return build(function, signatures[function], (), nogil=True)
