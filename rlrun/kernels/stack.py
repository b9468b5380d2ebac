"""A whole minibatch through one MLP, forwards and backwards, for losses whose own gradient is worked out in NumPy."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from torch import Tensor, nn

from rlrun.kernels.compiler import build
from rlrun.kernels.layers import LAYER, LINEAR, RELU, TANH, backward, forward, pass_down, transpose_weights
from rlrun.kernels.matmul import at

_LINE = 16  # floats in a cache line
FORWARDS, TO_WEIGHTS, TO_INPUTS = range(3)


def run_stack(
    way: int, layers: np.ndarray, parameters: np.ndarray, sums: np.ndarray, scratch: np.ndarray, rows: int
) -> None:
    """Going backwards, `sums` has the weights' gradient added to it, or is set to that of the inputs."""
    weights, base = at(parameters, 0), at(scratch, 0)
    if way == FORWARDS:
        transpose_weights(layers, weights, base)
        forward(layers, weights, base, rows)
    elif way == TO_WEIGHTS:
        backward(layers, weights, at(sums, 0), base, rows)
    else:
        for depth in range(len(layers) - 1, 0, -1):
            pass_down(
                layers[depth], layers[depth - 1].activation, weights, base, at(base, layers[depth - 1].deltas), rows
            )
        pass_down(layers[0], np.intp(LINEAR), weights, base, at(sums, 0), rows)


@functools.cache
def compiled_stack() -> Callable[..., None]:
    vector = numba.float32[::1]
    return build(run_stack, (numba.intp, numba.from_dtype(LAYER)[::1], vector, vector, vector, numba.intp), ())


class Stack:
    """Linear layers whose parameters are views of `weights`. It holds the activations of up to `rows` inputs."""

    def __init__(self, layers: nn.Sequential, weights: Tensor, rows: int) -> None:
        self.rows = rows
        self._run = compiled_stack()
        self._weights = weights.detach().numpy()
        self._size = 0
        records = []
        modules: list[Any] = list(layers)
        inputs = first = self._reserve(rows * modules[0].in_features)
        for linear, following in zip(modules[::2], [*modules[1::2], None], strict=True):
            fan_out, fan_in = linear.weight.shape
            activation = {nn.Tanh: TANH, nn.ReLU: RELU, type(None): LINEAR}[type(following)]
            weight, bias = (
                (p.data_ptr() - weights.data_ptr()) // p.element_size() for p in (linear.weight, linear.bias)
            )
            transposed, outputs, deltas = (self._reserve(n * fan_out) for n in (fan_in, rows, rows))
            records.append((fan_in, fan_out, activation, weight, bias, transposed, inputs, outputs, deltas))
            inputs = outputs
        self._layers = np.array(records, LAYER)
        scratch = np.zeros(self._size + _LINE, np.float32)
        self._scratch = scratch[-scratch.ctypes.data // scratch.itemsize % _LINE :]
        self.inputs = self._matrix(first, records[0][0])  # [rows, fan_in], for the caller to fill
        self._hidden = [self._matrix(layer["outputs"], layer["fan_out"]) for layer in self._layers[:-1]]
        self._outputs, self._deltas = self._matrix(outputs, fan_out), self._matrix(deltas, fan_out)

    def _reserve(self, size: int) -> int:
        start = self._size + -self._size % _LINE
        self._size = start + size
        return start

    def _matrix(self, start: int, width: int) -> np.ndarray:
        return self._scratch[start : start + self.rows * width].reshape(self.rows, width)

    def forward(self, rows: int | None = None) -> np.ndarray:
        """The outputs for the first `rows` of `inputs`, until the next call."""
        outputs = self._outputs[:rows]
        self._run(FORWARDS, self._layers, self._weights, self._weights, self._scratch, len(outputs))
        return outputs

    def add_gradients(self, deltas: np.ndarray, gradients: np.ndarray) -> None:
        """`deltas` is the loss's gradient in the first outputs of the last `forward`."""
        assert gradients.shape == self._weights.shape
        self._backward(TO_WEIGHTS, deltas, gradients)

    def input_gradients(self, chosen: np.ndarray) -> np.ndarray:
        """The gradient of the outputs' sum in the `chosen` rows of `inputs`. It uses up the last `forward`."""
        for hidden in self._hidden:
            hidden[: len(chosen)] = hidden.take(chosen, 0)
        sums = np.empty((len(chosen), self.inputs.shape[1]), np.float32)
        self._backward(TO_INPUTS, np.ones((len(chosen), 1), np.float32), sums.reshape(-1))
        return sums

    def _backward(self, way: int, deltas: np.ndarray, sums: np.ndarray) -> None:
        self._deltas[: len(deltas)] = deltas
        self._run(way, self._layers, self._weights, sums, self._scratch, len(deltas))
