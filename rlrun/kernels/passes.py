"""The two kernels that Python calls. They trust their arguments' sizes, which the back end checks.

An array without elements stands for one that is absent. Actions of every kind are float32 here.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from rlrun.algos.objectives import MAX_LOG_RATIO
from rlrun.kernels import heads
from rlrun.kernels.compiler import build, kernel
from rlrun.kernels.layers import BLOCK, LAYER, backward, clamp, forward, load_row, transpose_weights
from rlrun.kernels.matmul import at
from rlrun.models.distributions import LOG_STD_MAX, LOG_STD_MIN, MASKED


def act(
    layers: np.ndarray,
    head: np.ndarray,
    parameters: np.ndarray,
    scratch: np.ndarray,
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
    depth, log_std, edges, sources = heads.unpack(head)
    weights, base, features = at(parameters, 0), at(scratch, 0), scaling.shape[1]
    last, logits, work = layers[depth - 1], base, at(base, len(sources))
    size = last.fan_out
    if new_weights:
        transpose_weights(layers, weights, base)
    if log_std >= 0:
        heads.gaussian_prepare(work, at(weights, log_std), size)
    for top in range(0, len(actions), BLOCK):
        rows = min(BLOCK, len(actions) - top)
        for i in range(rows):
            load_row(at(base, layers[0].inputs + i * features), at(inputs, (top + i) * features), scaling)
        forward(layers, weights, base, rows)
        for i in range(rows):
            row = top + i
            outputs, action = at(base, last.outputs + i * size), at(actions, row * actions.shape[1])
            draws = at(noise, row * noise.shape[1])
            if log_std >= 0:
                for j in range(size):
                    action[j] = outputs[j] + work[j] * draws[j] if noise.size else outputs[j]
                log_probs[row] = heads.gaussian_score(action, outputs, size, work)[0]
            else:
                heads.mask_logits(logits, outputs, sources, mask, row)
                heads.categorical_choose(action, logits, edges, draws, noise.size > 0)
                log_probs[row] = heads.categorical_score(action, logits, edges, work)[0]
            if len(layers) > depth:
                values[row] = base[layers[-1].outputs + i]


@kernel
def _policy_term(
    log_prob: float, old_log_prob: float, advantage: float, clip_range: float
) -> tuple[float, float, float, bool, bool]:
    """One row of `Objective`: the loss, its slope in log_prob, KL, and whether it clipped or overflowed."""
    unbounded = log_prob - old_log_prob
    log_ratio = clamp(unbounded, -MAX_LOG_RATIO, MAX_LOG_RATIO)
    ratio, overflow = math.exp(log_ratio), unbounded > MAX_LOG_RATIO
    kl = ratio - 1 - log_ratio
    if clip_range < 0:
        return -log_prob * advantage, -advantage, kl, False, overflow
    bounded = clamp(ratio, 1 - clip_range, 1 + clip_range)
    if bounded * advantage < ratio * advantage:
        return -bounded * advantage, 0.0, kl, True, overflow
    slope = 0.0 if abs(unbounded) > MAX_LOG_RATIO else -ratio * advantage
    return -ratio * advantage, slope, kl, bounded != ratio, overflow


def gradients(
    layers: np.ndarray,
    head: np.ndarray,
    parameters: np.ndarray,
    scratch: np.ndarray,
    scaling: np.ndarray,
    inputs: np.ndarray,
    mask: np.ndarray,
    actions: np.ndarray,
    old_log_probs: np.ndarray,
    advantages: np.ndarray,
    targets: np.ndarray,
    index: np.ndarray,
    gradient: np.ndarray,
    clip_range: float,
    value_coef: float,
    entropy_coef: float,
) -> tuple[float, ...]:
    """Overwrite `gradient` for the rows in `index`, and return the fields of Losses.

    A negative `clip_range` means the plain policy gradient.
    """
    depth, log_std, edges, sources = heads.unpack(head)
    weights, base, features = at(parameters, 0), at(scratch, 0), scaling.shape[1]
    last, logits, work = layers[depth - 1], base, at(base, len(sources))
    size, sums, share = last.fan_out, at(gradient, 0), 1 / len(index)
    used = layers[: len(layers) if len(targets) else depth]
    for i in range(len(gradient)):
        sums[i] = 0
    transpose_weights(used, weights, base)
    if log_std >= 0:
        heads.gaussian_prepare(work, at(weights, log_std), size)
    policy = value = entropy = kl = clipped = overflows = 0.0
    for top in range(0, len(index), BLOCK):
        rows = min(BLOCK, len(index) - top)
        for i in range(rows):
            if not 0 <= index[top + i] < len(actions):
                raise IndexError("a minibatch's index lies outside the batch")
            load_row(at(base, layers[0].inputs + i * features), at(inputs, index[top + i] * features), scaling)
        forward(used, weights, base, rows)
        for i in range(rows):
            row = index[top + i]
            outputs, deltas = at(base, last.outputs + i * size), at(base, last.deltas + i * size)
            action = at(actions, row * actions.shape[1])
            if log_std >= 0:
                log_prob, spread = heads.gaussian_score(action, outputs, size, work)
            else:
                heads.mask_logits(logits, outputs, sources, mask, row)
                log_prob, spread = heads.categorical_score(action, logits, edges, work)
            term = _policy_term(log_prob, old_log_probs[row], float(advantages[row]), clip_range)
            policy, entropy, kl = policy + term[0], entropy + spread, kl + term[2]
            clipped, overflows = clipped + term[3], overflows + term[4]
            slopes = term[1] * share, -entropy_coef * share
            if log_std >= 0:
                heads.gaussian_backward(
                    deltas, at(sums, log_std), at(weights, log_std), action, outputs, size, work, slopes
                )
            else:
                heads.categorical_backward(deltas, action, logits, edges, sources, work, slopes)
            if len(used) > depth:
                error = base[used[-1].outputs + i] - targets[row]
                value += error * error
                base[used[-1].deltas + i] = 2 * value_coef * error * share
        backward(used[:depth], weights, sums, base, rows)
        backward(used[depth:], weights, sums, base, rows)
    return policy * share, value * share, entropy * share, kl * share, clipped * share, overflows


@functools.cache
def compiled() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`act` and `gradients` as machine code."""
    vector, matrix, integers = numba.float32[::1], numba.float32[:, ::1], numba.intp[::1]
    shared = (numba.from_dtype(LAYER)[::1], integers, vector, vector, matrix, matrix, numba.boolean[:, ::1])
    constants = LOG_STD_MIN, LOG_STD_MAX, MASKED, MAX_LOG_RATIO
    return (
        build(act, (*shared, matrix, matrix, vector, vector, numba.boolean), constants),
        build(gradients, (*shared, matrix, *[vector] * 3, integers, vector, *[numba.float64] * 3), constants),
    )
