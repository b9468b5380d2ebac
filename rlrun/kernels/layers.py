"""Forward and backward passes through a stack of linear layers, a block of rows at a time.

A stack is an array of LAYER records, which hold sizes and offsets: `weight` and `bias` into the flat
parameters and gradients, and the others into one scratch buffer.
"""

from typing import Any

import numpy as np

from rlrun.kernels.compiler import inlined, kernel
from rlrun.kernels.matmul import LANES, NO_START, Pointer, at, dot_rows, either, matmul, stack_floats, transpose_tile

LAYER = np.dtype(
    [
        (name, np.intp)
        for name in (
            "fan_in",
            "fan_out",
            "activation",
            "weight",  # [fan_out, fan_in]
            "bias",  # [fan_out]
            "transposed",  # [fan_in, fan_out]
            "inputs",  # [BLOCK, fan_in]
            "outputs",  # [BLOCK, fan_out], after the activation
            "deltas",  # [BLOCK, fan_out], the loss's gradient before the activation
        )
    ]
)
LINEAR, TANH, RELU = range(3)
BLOCK = 96  # Rows at a time: few enough for a layer's operands to stay in the nearest caches.

# Strides
_REPEAT = 0
_NEXT = 1
_SPARE = 2048  # floats
_ZERO = np.float32(0)
_ONE = np.float32(1)
# tanh(x) = x P(x²) / Q(x²): a minimax fit on [0, 9], beyond which float32 tanh is 1. It is as exact
# as float32 arithmetic allows and, unlike the C library's tanh, it vectorises.
_SATURATION = np.float32(10)  # where the fit has passed 1, whatever the rounding
_P1, _P2, _P3, _P4 = np.array([1.338397350e-01, 3.498988017e-03, 2.066112920e-05, 1.341963536e-08], "f")
_Q1, _Q2, _Q3, _Q4 = np.array([4.671729498e-01, 2.589017575e-02, 3.291025163e-04, 7.804653417e-07], "f")


@inlined
def clamp(value: float, low: float, high: float) -> float:
    """Every comparison is false for NaN, which so passes through, as it does in torch."""
    value = low if low > value else value
    return high if high < value else value


@kernel
def _zero_if(condition: bool, value: float) -> float:
    """Without the sum, LLVM would leave unchanged elements to a masked store, which is very slow on AMD's CPUs."""
    return either(condition, _ZERO, value + _ZERO)


@kernel
def load_rows(target: Pointer, source: np.ndarray, rows: Any, scaling: np.ndarray) -> None:
    """`rows` is a range or an array. `scaling` [3, features] holds each feature's center, scale and bound."""
    features = scaling.shape[1]
    center = at(scaling, 0)
    scale = at(scaling, features)
    bound = at(scaling, 2 * features)
    if features < LANES:  # too few to fill a vector
        for i in range(features):
            column = at(source, i)
            shift = center[i]
            factor = scale[i]
            limit = bound[i]
            for place, row in enumerate(rows):
                target[place * features + i] = clamp((column[row * features] - shift) * factor, -limit, limit)
        return
    for place, row in enumerate(rows):
        given = at(source, row * features)
        scaled = at(target, place * features)
        for i in range(features):
            scaled[i] = clamp((given[i] - center[i]) * scale[i], -bound[i], bound[i])


@kernel
def _activate(values: Pointer, count: int, activation: int) -> None:
    if activation == TANH:
        for i in range(count):
            x = either(values[i] > _SATURATION, _SATURATION, values[i])
            x = either(x < -_SATURATION, -_SATURATION, x)
            s = x * x
            p = _ONE + s * (_P1 + s * (_P2 + s * (_P3 + s * _P4)))
            q = _ONE + s * (_Q1 + s * (_Q2 + s * (_Q3 + s * _Q4)))
            y = x * p / q
            y = either(y > _ONE, _ONE, y)
            values[i] = either(y < -_ONE, -_ONE, y)
    elif activation == RELU:
        for i in range(count):
            values[i] = _zero_if(values[i] < _ZERO, values[i])


@kernel
def transpose_weights(stack: np.ndarray, parameters: Pointer, scratch: Pointer) -> None:
    """Copy each layer's weights into the scratch, as `forward` reads them."""
    for layer in stack:
        weight = at(parameters, layer.weight)
        transposed = at(scratch, layer.transposed)
        fan_in = layer.fan_in
        fan_out = layer.fan_out
        tiled_in = fan_in - fan_in % LANES
        tiled_out = fan_out - fan_out % LANES
        for o in range(0, tiled_out, LANES):
            for i in range(0, tiled_in, LANES):
                transpose_tile(at(transposed, i * fan_out + o), fan_out, at(weight, o * fan_in + i), fan_in)
        for i in range(fan_in):
            for o in range(tiled_out if i < tiled_in else 0, fan_out):
                transposed[i * fan_out + o] = weight[o * fan_in + i]


@kernel
def forward(stack: np.ndarray, parameters: Pointer, scratch: Pointer, rows: int) -> None:
    """Fill each layer's outputs, with the weights as `transpose_weights` last saw them."""
    for layer in stack:
        inputs = at(scratch, layer.inputs)
        outputs = at(scratch, layer.outputs)
        transposed = at(scratch, layer.transposed)
        bias = at(parameters, layer.bias)
        fan_in = layer.fan_in
        fan_out = layer.fan_out
        if fan_out < LANES and fan_in % LANES == 0:
            dot_rows(outputs, bias, inputs, at(parameters, layer.weight), rows, fan_out, fan_in)
        else:
            matmul(outputs, bias, _REPEAT, inputs, fan_in, _NEXT, transposed, rows, fan_out, fan_in)
        _activate(outputs, rows * fan_out, layer.activation)


@kernel
def backward(stack: np.ndarray, parameters: Pointer, gradients: Pointer, scratch: Pointer, rows: int) -> None:
    """Add to the gradients, given the last layer's deltas and what `forward` left in the scratch."""
    spare = stack_floats(_SPARE)
    one = stack_floats(1)
    one[0] = _ONE
    for depth in range(len(stack) - 1, -1, -1):
        layer = stack[depth]
        fan_in = layer.fan_in
        fan_out = layer.fan_out
        inputs = at(scratch, layer.inputs)
        deltas = at(scratch, layer.deltas)
        weight_gradient = at(gradients, layer.weight)
        bias_gradient = at(gradients, layer.bias)
        if fan_in < LANES <= fan_out and fan_in * fan_out <= _SPARE:
            # Transposed, the product's rows fill whole vectors.
            matmul(spare, spare, NO_START, inputs, _NEXT, fan_in, deltas, fan_in, fan_out, rows)
            for i in range(fan_in):
                for o in range(fan_out):
                    weight_gradient[o * fan_in + i] += spare[i * fan_out + o]
        else:
            matmul(weight_gradient, weight_gradient, fan_in, deltas, _NEXT, fan_out, inputs, fan_out, fan_in, rows)
        matmul(bias_gradient, bias_gradient, _REPEAT, one, _REPEAT, _REPEAT, deltas, 1, fan_out, rows)
        if depth > 0:
            below = stack[depth - 1]
            pass_down(layer, below.activation, parameters, scratch, at(scratch, below.deltas), rows)


@kernel
def pass_down(layer: Any, activation: int, parameters: Pointer, scratch: Pointer, below: Pointer, rows: int) -> None:
    """Set `below` to the gradient before the `activation` that gave the layer's inputs."""
    fan_in = layer.fan_in
    fan_out = layer.fan_out
    inputs = at(scratch, layer.inputs)
    deltas = at(scratch, layer.deltas)
    matmul(below, below, NO_START, deltas, fan_out, _NEXT, at(parameters, layer.weight), rows, fan_in, fan_out)
    if activation == TANH:
        for i in range(rows * fan_in):
            below[i] *= _ONE - inputs[i] * inputs[i]
    elif activation == RELU:
        for i in range(rows * fan_in):
            below[i] = _zero_if(inputs[i] <= _ZERO, below[i])
