"""An LSTM or a GRU through time, forwards and backwards. Rows lie by time, as in `Sequences.packed`.

`arrays` holds, each as [rows, ...]:
    gates      the inputs' share of each gate; going forwards it becomes the gates themselves
    recalled   the state's share of each gate
    before     the output of the step before; the caller fills the first step's rows
    outputs    going backwards, the loss's gradient in them
    cell_before, cell, squashed    an LSTM's cell before the step, after it, and the tanh of that
    deltas, recalled_deltas        the loss's gradient in the two shares
and then `carried` and `carried_cell` as [sequences, width], for the gradient that comes from the next step.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from rlrun.kernels.compiler import build, kernel
from rlrun.kernels.layers import TANH, _activate
from rlrun.kernels.matmul import Pointer, at, matmul

PACK, FORWARDS, BACKWARDS = range(3)
PANEL = 64  # columns
_TOGETHER = 16  # rows of a panel's product at a time
_HALF = np.float32(0.5)
_ONE = np.float32(1)
_NEXT = np.intp(1)
_TANH = np.intp(TANH)


def scratch_size(weights: int) -> int:
    """The floats that the panels of a matrix with so many weights take."""
    return weights + _TOGETHER * PANEL


@kernel
def _pack(panels: Pointer, source: Pointer, k: int, n: int, row: int, column: int) -> None:
    """A matrix [k, n] of the given strides as panels [k, PANEL], which each step then reads from end to end."""
    for first in range(0, n, PANEL):
        width = min(PANEL, n - first)
        for i in range(k):
            target = at(panels, first * k + i * width)
            line = at(source, i * row + first * column)
            for j in range(width):
                target[j] = line[j * column]


@kernel
def _add_product(c: Pointer, a: Pointer, panels: Pointer, m: int, n: int, k: int) -> None:
    """c [m, n] += a [m, k] @ the matrix in `panels`, after which lies room for a part of the product."""
    part = at(panels, n * k)
    top = 0
    while top < m:
        rows = min(_TOGETHER, m - top)
        if rows > 1 and rows % 4 == 1:  # `matmul` takes four rows at a time, or one alone
            rows -= 1
        for first in range(0, n, PANEL):
            width = min(PANEL, n - first)
            corner = at(c, top * n + first)
            matmul(part, corner, n, at(a, top * k), k, _NEXT, at(panels, first * k), rows, width, k)
            for i in range(rows):
                _copy(at(corner, i * n), at(part, i * width), width)
        top += rows


@kernel
def _copy(target: Pointer, source: Pointer, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@kernel
def _add(target: Pointer, source: Pointer, count: int) -> None:
    for i in range(count):
        target[i] += source[i]


@kernel
def _sigmoid(values: Pointer, count: int) -> None:
    for i in range(count):
        values[i] *= _HALF
    _activate(values, count, _TANH)
    for i in range(count):
        values[i] = _HALF + _HALF * values[i]


@kernel
def _lstm_forward(arrays: Any, row: int, n: int) -> None:
    gates = at(arrays[0], 4 * n * row)
    outputs = at(arrays[3], n * row)
    before = at(arrays[4], n * row)
    cell = at(arrays[5], n * row)
    squashed = at(arrays[6], n * row)
    write = gates
    keep = at(gates, n)
    candidate = at(gates, 2 * n)
    read = at(gates, 3 * n)
    _add(gates, at(arrays[1], 4 * n * row), 4 * n)
    _sigmoid(gates, 2 * n)
    _activate(candidate, n, _TANH)
    _sigmoid(read, n)
    for i in range(n):
        cell[i] = keep[i] * before[i] + write[i] * candidate[i]
    _copy(squashed, cell, n)
    _activate(squashed, n, _TANH)
    for i in range(n):
        outputs[i] = read[i] * squashed[i]


@kernel
def _through_sigmoid(delta: Pointer, gate: Pointer, gradient: Pointer, factor: Pointer, n: int) -> None:
    for i in range(n):
        delta[i] = gradient[i] * factor[i] * gate[i] * (_ONE - gate[i])


@kernel
def _lstm_backward(arrays: Any, row: int, sequence: int, n: int) -> None:
    gates = at(arrays[0], 4 * n * row)
    deltas = at(arrays[7], 4 * n * row)
    write = gates
    keep = at(gates, n)
    candidate = at(gates, 2 * n)
    read = at(gates, 3 * n)
    by_output = at(arrays[9], n * sequence)
    by_cell = at(arrays[10], n * sequence)
    squashed = at(arrays[6], n * row)
    by_candidate = at(deltas, 2 * n)
    for i in range(n):
        by_cell[i] += by_output[i] * read[i] * (_ONE - squashed[i] * squashed[i])
    _through_sigmoid(deltas, write, by_cell, candidate, n)
    _through_sigmoid(at(deltas, n), keep, by_cell, at(arrays[4], n * row), n)
    _through_sigmoid(at(deltas, 3 * n), read, by_output, squashed, n)
    for i in range(n):
        by_candidate[i] = by_cell[i] * write[i] * (_ONE - candidate[i] * candidate[i])
    for i in range(n):
        by_cell[i] *= keep[i]
    for i in range(n):
        by_output[i] = 0
    _copy(at(arrays[8], 4 * n * row), deltas, 4 * n)


@kernel
def _gru_forward(arrays: Any, row: int, n: int) -> None:
    gates = at(arrays[0], 3 * n * row)
    recalled = at(arrays[1], 3 * n * row)
    before = at(arrays[2], n * row)
    outputs = at(arrays[3], n * row)
    read = gates
    keep = at(gates, n)
    candidate = at(gates, 2 * n)
    remembered = at(recalled, 2 * n)
    _add(gates, recalled, 2 * n)
    _sigmoid(gates, 2 * n)
    for i in range(n):
        candidate[i] += read[i] * remembered[i]
    _activate(candidate, n, _TANH)
    for i in range(n):
        outputs[i] = candidate[i] + keep[i] * (before[i] - candidate[i])


@kernel
def _gru_backward(arrays: Any, row: int, sequence: int, n: int) -> None:
    gates = at(arrays[0], 3 * n * row)
    deltas = at(arrays[7], 3 * n * row)
    recalled_deltas = at(arrays[8], 3 * n * row)
    read = gates
    keep = at(gates, n)
    candidate = at(gates, 2 * n)
    before = at(arrays[2], n * row)
    by_output = at(arrays[9], n * sequence)
    by_keep = at(deltas, n)
    by_candidate = at(deltas, 2 * n)
    by_remembered = at(recalled_deltas, 2 * n)
    for i in range(n):
        by_candidate[i] = by_output[i] * (_ONE - keep[i]) * (_ONE - candidate[i] * candidate[i])
    for i in range(n):
        by_keep[i] = by_output[i] * (before[i] - candidate[i]) * keep[i] * (_ONE - keep[i])
    _through_sigmoid(deltas, read, by_candidate, at(arrays[1], 3 * n * row + 2 * n), n)
    _copy(recalled_deltas, deltas, 2 * n)
    for i in range(n):
        by_remembered[i] = by_candidate[i] * read[i]
    for i in range(n):
        by_output[i] *= keep[i]


def run_cell(
    way: int, weight: np.ndarray, bias: np.ndarray, panels: np.ndarray, counts: np.ndarray, arrays: Any
) -> None:
    """`weight` [gates × width, width] and `bias` are the state's. `panels` [2, scratch_size] is what PACK fills."""
    size, n = weight.shape
    is_lstm = size == 4 * n
    transposed = at(panels, 0)
    plain = at(panels, panels.shape[1])
    if way == PACK:
        _pack(transposed, at(weight, 0), n, size, _NEXT, n)
        _pack(plain, at(weight, 0), size, n, n, _NEXT)
    elif way == FORWARDS:
        top = 0
        for time, count in enumerate(counts):
            if time:
                earlier = (top - counts[time - 1]) * n
                _copy(at(arrays[2], top * n), at(arrays[3], earlier), count * n)
                _copy(at(arrays[4], top * n), at(arrays[5], earlier), count * n * is_lstm)
            for row in range(top, top + count):
                _copy(at(arrays[1], row * size), at(bias, 0), size)
            _add_product(at(arrays[1], top * size), at(arrays[2], top * n), transposed, count, size, n)
            for row in range(top, top + count):
                if is_lstm:
                    _lstm_forward(arrays, row, n)
                else:
                    _gru_forward(arrays, row, n)
            top += count
    else:
        top = counts.sum()
        for time in range(len(counts) - 1, -1, -1):
            count = counts[time]
            top -= count
            _add(at(arrays[9], 0), at(arrays[3], top * n), count * n)
            for sequence in range(count):
                if is_lstm:
                    _lstm_backward(arrays, top + sequence, sequence, n)
                else:
                    _gru_backward(arrays, top + sequence, sequence, n)
            if time:
                _add_product(at(arrays[9], 0), at(arrays[8], top * size), plain, count, n, size)


@functools.cache
def compiled_cell() -> Callable[..., None]:
    """`run_cell` as machine code."""
    vector = numba.float32[::1]
    matrix = numba.float32[:, ::1]
    signature = numba.intp, matrix, vector, matrix, numba.intp[::1], numba.types.UniTuple(matrix, 11)
    return build(run_cell, signature, ())
