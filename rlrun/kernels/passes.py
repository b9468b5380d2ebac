"""The kernels that Python calls. They trust their arguments' sizes, which the back ends check.

`layers` holds the actor's `depth` layers, then the critic's. For the other arguments, see rows.py.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from rlrun.algos.objectives import MAX_LOG_RATIO
from rlrun.kernels.compiler import build, kernel
from rlrun.kernels.layers import BLOCK, LAYER, backward, clamp, forward, load_rows, transpose_weights
from rlrun.kernels.matmul import at
from rlrun.kernels.optimizers import SEGMENT, norm_of, take_step
from rlrun.kernels.rows import LOSSES, choose, score
from rlrun.models.distributions import LOG_STD_MAX, LOG_STD_MIN, MASKED

CONSTANTS = LOG_STD_MIN, LOG_STD_MAX, MASKED, MAX_LOG_RATIO  # compiled in, from outside this package


def mlp_act(
    head: np.ndarray,
    parameters: np.ndarray,
    scratch: np.ndarray,
    layers: np.ndarray,
    depth: int,
    scaling: np.ndarray,
    inputs: np.ndarray,
    mask: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
    values: np.ndarray,
    new_weights: bool,
) -> None:
    """Fill actions [rows, width], log_probs [rows] and, with a critic, values [rows]."""
    weights = at(parameters, 0)
    base = at(scratch, 0)
    if new_weights:
        transpose_weights(layers, weights, base)
    for top in range(0, len(actions), BLOCK):
        rows = min(BLOCK, len(actions) - top)
        load_rows(at(base, layers[0].inputs), inputs, range(top, top + rows), scaling)
        forward(layers, weights, base, rows)
        outputs = at(base, layers[depth - 1].outputs)
        choose(head, weights, base, outputs, top, top + rows, mask, noise, actions, log_probs)
        for i in range(rows if len(layers) > depth else 0):
            values[top + i] = base[layers[-1].outputs + i]


@kernel
def _minibatch_gradients(
    head: np.ndarray,
    parameters: np.ndarray,
    scratch: np.ndarray,
    layers: np.ndarray,
    depth: int,
    scaling: np.ndarray,
    inputs: np.ndarray,
    index: np.ndarray,
    columns: Any,
    settings: Any,
    gradient: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Add the minibatch `index` to `gradient` and `losses`."""
    _check_index(index, len(inputs))
    weights = at(parameters, 0)
    base = at(scratch, 0)
    sums = at(gradient, 0)
    actor = layers[depth - 1]
    critic = layers[-1]
    block = at(base, actor.outputs), at(base, critic.outputs), at(base, actor.deltas), at(base, critic.deltas)
    used = layers[: len(layers) if len(columns[-1]) else depth]
    transpose_weights(used, weights, base)
    for top in range(0, len(index), BLOCK):
        part = index[top : top + BLOCK]
        load_rows(at(base, layers[0].inputs), inputs, part, scaling)
        forward(used, weights, base, len(part))
        score(head, weights, sums, base, block, part, 1 / len(index), columns, settings, losses)
        backward(used[:depth], weights, sums, base, len(part))
        backward(used[depth:], weights, sums, base, len(part))


def mlp_update(
    head: np.ndarray,
    parameters: np.ndarray,
    scratch: np.ndarray,
    layers: np.ndarray,
    depth: int,
    scaling: np.ndarray,
    inputs: np.ndarray,
    order: np.ndarray,
    columns: Any,
    settings: Any,
    gradient: np.ndarray,
    sums: np.ndarray,
    edges: np.ndarray,
    segments: np.ndarray,
    max_norm: float,
    max_kl: float,
) -> tuple[int, bool]:
    """An optimizer step for each minibatch `order[edges[i] : edges[i + 1]]`. Returns how many it took.

    It stops before one whose loss or gradient is not finite, or whose KL exceeds `max_kl`, and also returns whether
    for the latter. `sums` gains the losses and then the gradient's norm of all but one that is not finite. It
    ends with the losses of the last minibatch, whose gradient stays in `gradient` unless it was stepped on.
    """
    weights = at(parameters, 0)
    slopes = at(gradient, 0)
    log_std = head[1]
    _, value_coef, entropy_coef = settings
    totals = sums[: LOSSES + 1]
    losses = sums[LOSSES + 1 :]
    for taken in range(len(edges) - 1):
        for i in range(len(gradient)):
            slopes[i] = 0
        for i in range(LOSSES):
            losses[i] = 0
        index = order[edges[taken] : edges[taken + 1]]
        _minibatch_gradients(
            head, parameters, scratch, layers, depth, scaling, inputs, index, columns, settings, gradient, losses
        )
        norm = norm_of(slopes, len(gradient))
        if not math.isfinite(norm + losses[0] + value_coef * losses[1] + (1 + abs(entropy_coef)) * losses[2]):
            return taken, False
        for i in range(LOSSES):
            totals[i] += losses[i]
        totals[LOSSES] += norm
        if losses[3] > max_kl:
            return taken, True
        for segment in segments:
            take_step(segment, weights, slopes, max_norm / norm if norm > max_norm else 1.0)
        for i in range(log_std, log_std + head[0] if log_std >= 0 else log_std):
            weights[i] = clamp(weights[i], LOG_STD_MIN, LOG_STD_MAX)
    return len(edges) - 1, False


def head_act(
    head: np.ndarray,
    parameters: np.ndarray,
    scratch: np.ndarray,
    outputs: np.ndarray,
    mask: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    """Fill actions and log_probs from any network's outputs [rows, n]."""
    for top in range(0, len(outputs), BLOCK):
        block = at(outputs, top * outputs.shape[1])
        stop = min(top + BLOCK, len(outputs))
        choose(head, at(parameters, 0), at(scratch, 0), block, top, stop, mask, noise, actions, log_probs)


def head_gradients(
    head: np.ndarray,
    parameters: np.ndarray,
    scratch: np.ndarray,
    outputs: np.ndarray,
    values: np.ndarray,
    output_deltas: np.ndarray,
    value_deltas: np.ndarray,
    index: np.ndarray,
    columns: Any,
    settings: Any,
    gradient: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Fill the gradients in any network's outputs and values for the minibatch `index`, and add to `losses`."""
    _check_index(index, len(columns[1]))
    weights = at(parameters, 0)
    sums = at(gradient, 0)
    size = outputs.shape[1]
    for top in range(0, len(index), BLOCK):
        block = at(outputs, top * size), at(values, top), at(output_deltas, top * size), at(value_deltas, top)
        part = index[top : top + BLOCK]
        score(head, weights, sums, at(scratch, 0), block, part, 1 / len(index), columns, settings, losses)


@kernel
def _check_index(index: np.ndarray, rows: int) -> None:
    for row in index:
        if not 0 <= row < rows:
            raise IndexError("a minibatch's index lies outside the batch")


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of the public functions above, as machine code."""
    vector = numba.float32[::1]
    matrix = numba.float32[:, ::1]
    mask = numba.boolean[:, ::1]
    integers = numba.intp[::1]
    head = integers, vector, vector
    mlp = *head, numba.from_dtype(LAYER)[::1], numba.intp, matrix, matrix
    choosing = mask, matrix, matrix, vector
    columns = numba.types.Tuple((mask, matrix, vector, vector, vector))
    settings = numba.types.UniTuple(numba.float64, 3)
    scoring = integers, columns, settings, vector, numba.float64[::1]
    signatures: dict[object, tuple[Any, ...]] = {
        mlp_act: (*mlp, *choosing, vector, numba.boolean),
        mlp_update: (*mlp, *scoring, integers, numba.from_dtype(SEGMENT)[::1], numba.float64, numba.float64),
        head_act: (*head, matrix, *choosing),
        head_gradients: (*head, matrix, vector, matrix, vector, *scoring),
    }
    return build(function, signatures[function], CONSTANTS, allocates=False)
