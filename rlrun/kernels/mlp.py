"""The compiled MLP: its inputs, the layout of its memory, and a whole minibatch's passes through it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numba
import numpy as np
from torch import Tensor, nn

from rlrun.envs.spaces.observations import Arrays, Leaf
from rlrun.kernels.compiler import build
from rlrun.kernels.layers import LAYER, LINEAR, RELU, TANH, backward, forward, load_rows, pass_down, transpose_weights
from rlrun.kernels.matmul import at
from rlrun.models.normalizer import CLIP
from rlrun.models.policy import Policy

_LINE = 16  # floats in a cache line; a vector that straddles two takes twice as long to load
_GAP = 5 * _LINE  # between buffers, or their rows would lie multiples of 4 KB apart, where loads wait for stores
_ACTIVATIONS = {nn.Tanh: TANH, nn.ReLU: RELU}
_FORWARDS, _TO_WEIGHTS, _TO_INPUTS = range(3)


class NotCompiled(Exception):
    """A network has a layer or a parameter that the kernels cannot run."""


def fitted(array: np.ndarray, shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """`array`, contiguous and of this dtype. Kernels read through pointers, so a wrong shape must never reach them."""
    if array.shape != shape:
        raise ValueError(f"The kernels got an array of shape {array.shape} where {shape} is needed.")
    return np.ascontiguousarray(array, dtype)


def offset_of(parameter: Tensor | None, shape: tuple[int, ...], weights: Tensor) -> int:
    """Where a parameter, which must have this shape, lies in the flat `weights`."""
    if parameter is None or parameter.shape != shape:
        raise NotCompiled(f"a parameter of shape {list(shape)} is missing")
    offset = (parameter.data_ptr() - weights.data_ptr()) // weights.element_size()
    if not 0 <= offset <= len(weights) - parameter.numel():
        raise NotCompiled(f"a parameter of shape {list(shape)} is frozen")
    return offset


class MlpInputs:
    """A policy's observations as rows of floats: what `FlatPolicy.prepare` and `models.mlp.features` give."""

    def __init__(self, policy: Policy) -> None:
        self._leaves = list(policy.spec.observations.leaves.values())
        self.width = sum(leaf.width for leaf in self._leaves)
        self.scaling = np.empty((3, self.width), np.float32)  # each feature's center, scale and bound
        self._normalized = []  # with views of the statistics, which change in place
        start = 0
        for leaf in self._leaves:
            columns = self.scaling[:, start : start + leaf.width]
            start += leaf.width
            normalizer = policy.normalizers.get(leaf.name)
            columns[:] = [0], [1 / 255 if leaf.is_bytes else 1], [CLIP if normalizer else math.inf]
            if normalizer:
                self._normalized.append(
                    (columns, normalizer.mean.numpy().ravel(), normalizer.inverse_std.numpy().ravel())
                )
        self._is_scaled = bool(self._normalized) or any(leaf.is_bytes for leaf in self._leaves)
        first = self._leaves[0]
        is_vector = len(self._leaves) == 1 and first.kind != "index" and len(first.shape) == 1
        self._vector = first.name if is_vector else None  # the usual case, which needs no flattening
        self.refresh()

    def refresh(self) -> None:
        """Take the normalisers' present statistics into `scaling`."""
        for columns, mean, inverse_std in self._normalized:
            columns[0] = mean
            columns[1] = inverse_std

    def unscaled(self, obs: Arrays) -> np.ndarray:
        """[rows, width], for a kernel that applies `scaling` itself."""
        if self._vector:
            values = obs[self._vector]
            return fitted(values, (len(values), self.width))
        columns = [_flattened(leaf, obs[leaf.name]) for leaf in self._leaves]
        return columns[0] if len(columns) == 1 else np.concatenate(columns, 1)

    def scaled(self, obs: Arrays) -> np.ndarray:
        """[rows, width], as the network's first layer takes them."""
        values = self.unscaled(obs)
        if not self._is_scaled:
            return values
        self.refresh()
        scaled = np.empty_like(values)
        _compiled_scale()(scaled, values, self.scaling)
        return scaled


def _flattened(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """[rows, leaf.width] float32, with indices one-hot."""
    rows = len(values)
    if leaf.kind != "index":
        return fitted(values, (rows, *leaf.shape)).reshape(rows, -1)
    sizes = leaf.sizes.ravel()
    columns = (values - leaf.start).reshape(rows, -1) + (sizes.cumsum() - sizes)
    hot = np.zeros((rows, sizes.sum()), np.float32)
    hot[np.arange(rows)[:, None], columns] = 1
    return hot


class Dense(NamedTuple):
    """A linear layer and the activation after it."""

    weight: Tensor
    bias: Tensor | None
    activation: int = LINEAR


def dense_layers(sequence: nn.Sequential, outputs: int) -> list[Dense]:
    """The layers of a network with so many `outputs`."""
    layers: list[Dense] = []
    for module in sequence:
        if type(module) is nn.Linear:
            layers.append(Dense(module.weight, module.bias))
        elif type(module) in _ACTIVATIONS and layers and layers[-1].activation == LINEAR:
            layers[-1] = layers[-1]._replace(activation=_ACTIVATIONS[type(module)])
        else:
            raise NotCompiled(f"there is no kernel for {type(module).__name__}")
    if layers[-1].activation != LINEAR or len(layers[-1].weight) != outputs:
        raise NotCompiled(f"the last layer is not a linear one of width {outputs}")
    return layers


class CompiledMlp:
    """One or more towers of dense layers on the same inputs, with room for the activations of `rows` of them.

    The layers' parameters are views of `weights`, so optimizers, guards and checkpoints need not know of it.
    """

    inputs: np.ndarray  # [rows, width], for the caller to fill
    outputs: list[np.ndarray]  # each tower's [rows, n]
    deltas: list[np.ndarray]  # the loss's gradient in those

    def __init__(
        self, towers: Sequence[Sequence[Dense]], weights: Tensor, width: int, rows: int, reserved: int = 0
    ) -> None:
        """`reserved` floats at the start of `scratch` are left to the caller's kernels."""
        self.weights = weights.detach().numpy()
        self.width = width
        self.depths = [len(tower) for tower in towers]
        self._reserved = reserved
        records = []
        for tower in towers:
            fan_in = width
            for weight, bias, activation in tower:
                fan_out = len(weight)
                offsets = offset_of(weight, (fan_out, fan_in), weights), offset_of(bias, (fan_out,), weights)
                records.append((fan_in, fan_out, activation, *offsets, 0, 0, 0, 0))
                fan_in = fan_out
        self.layers = np.array(records, LAYER)  # one tower after the other
        self._towers = np.split(self.layers, np.cumsum(self.depths)[:-1])
        self._lay_out(rows)

    def _lay_out(self, rows: int) -> None:
        """Give each layer its places in a new `scratch`."""
        size = self._reserved

        def reserve(floats: int) -> int:
            nonlocal size
            start = size + -size % _LINE
            size = start + floats + _GAP
            return start

        def matrix(start: int, width: int) -> np.ndarray:
            return self.scratch[start : start + rows * width].reshape(rows, width)

        first = reserve(rows * self.width)
        for tower in self._towers:
            inputs = first
            for layer in tower:
                layer["inputs"] = inputs
                layer["transposed"] = reserve(layer["fan_in"] * layer["fan_out"])
                layer["outputs"] = inputs = reserve(rows * layer["fan_out"])
                layer["deltas"] = reserve(rows * layer["fan_out"])
        scratch = np.zeros(size + _LINE, np.float32)
        self.scratch = scratch[-scratch.ctypes.data // scratch.itemsize % _LINE :]
        self.rows = rows
        self.inputs = matrix(first, self.width)
        self.outputs = [matrix(tower[-1]["outputs"], tower[-1]["fan_out"]) for tower in self._towers]
        self.deltas = [matrix(tower[-1]["deltas"], tower[-1]["fan_out"]) for tower in self._towers]
        self._hidden = [[matrix(layer["outputs"], layer["fan_out"]) for layer in tower[:-1]] for tower in self._towers]

    def __call__(self, *parts: np.ndarray, axis: int = 1) -> list[np.ndarray]:
        """Each tower's outputs for `parts` joined along `axis`, until the next call. It makes room if it must."""
        rows = len(parts[0]) if axis else sum(map(len, parts))
        if rows > self.rows:
            self._lay_out(rows)
        if len(parts) == 1:
            self.inputs[:rows] = parts[0]
        else:
            np.concatenate(parts, axis, out=self.inputs[:rows])
        return self.forward(rows)

    def forward(self, rows: int) -> list[np.ndarray]:
        """As a call, on the first `rows` of what `inputs` holds."""
        assert rows <= self.rows
        _compiled_run()(_FORWARDS, self.layers, self.weights, self.weights, self.scratch, rows)
        return self.outputs if rows == self.rows else [outputs[:rows] for outputs in self.outputs]

    def add_gradients(self, deltas: np.ndarray, gradients: np.ndarray, tower: int = 0) -> None:
        """Add to the flat `gradients`. `deltas` is the loss's gradient in the first outputs of the last `forward`."""
        assert gradients.shape == self.weights.shape
        self._backward(_TO_WEIGHTS, tower, deltas, gradients)

    def input_gradients(self, deltas: np.ndarray, chosen: np.ndarray | None = None, tower: int = 0) -> np.ndarray:
        """The loss's gradient in the inputs. With `chosen` it is for those rows, and uses up the last `forward`."""
        if chosen is not None:
            for hidden in self._hidden[tower]:
                hidden[: len(chosen)] = hidden.take(chosen, 0)
        sums = np.empty((len(deltas), self.width), np.float32)
        self._backward(_TO_INPUTS, tower, deltas, sums.reshape(-1))
        return sums

    def _backward(self, way: int, tower: int, deltas: np.ndarray, sums: np.ndarray) -> None:
        self.deltas[tower][: len(deltas)] = deltas
        _compiled_run()(way, self._towers[tower], self.weights, sums, self.scratch, len(deltas))


def _run(
    way: int, layers: np.ndarray, parameters: np.ndarray, sums: np.ndarray, scratch: np.ndarray, rows: int
) -> None:
    """Going backwards, `sums` has the weights' gradient added to it, or is set to that of the inputs."""
    weights = at(parameters, 0)
    base = at(scratch, 0)
    if way == _FORWARDS:
        transpose_weights(layers, weights, base)
        forward(layers, weights, base, rows)
    elif way == _TO_WEIGHTS:
        backward(layers, weights, at(sums, 0), base, rows)
    else:
        for depth in range(len(layers) - 1, 0, -1):
            below = layers[depth - 1]
            pass_down(layers[depth], below.activation, weights, base, at(base, below.deltas), rows)
        pass_down(layers[0], np.intp(LINEAR), weights, base, at(sums, 0), rows)


def _scale(scaled: np.ndarray, values: np.ndarray, scaling: np.ndarray) -> None:
    load_rows(at(scaled, 0), values, range(len(values)), scaling)


@functools.cache
def _compiled_run() -> Callable[..., None]:
    vector = numba.float32[::1]
    return build(_run, (numba.intp, numba.from_dtype(LAYER)[::1], vector, vector, vector, numba.intp), ())


@functools.cache
def _compiled_scale() -> Callable[..., None]:
    return build(_scale, (numba.float32[:, ::1],) * 3, (), allocates=False)
