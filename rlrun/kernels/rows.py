"""From rows of a network's outputs to actions, or to the objective and its gradient in those outputs.

An array without elements stands for one that is absent. Actions of every kind are float32 here.
`scratch` starts with `heads.scratch_size` floats for the heads.
"""

import math
from typing import Any

import numpy as np

from rlrun.algos.objectives import MAX_LOG_RATIO
from rlrun.kernels import heads
from rlrun.kernels.compiler import kernel
from rlrun.kernels.layers import clamp
from rlrun.kernels.matmul import Pointer, at

LOSSES = 6  # the policy and value losses, entropy, KL, the clipped share, and the count of overflowing ratios


@kernel
def choose(
    head: np.ndarray,
    weights: Pointer,
    scratch: Pointer,
    block: Pointer,
    first: int,
    stop: int,
    mask: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    """Fill the rows from `first` up to `stop` of actions and log_probs. `block` holds those rows' outputs."""
    size, log_std, edges, sources = heads.unpack(head)
    logits, work = scratch, at(scratch, len(sources))
    if log_std >= 0:
        heads.gaussian_prepare(work, at(weights, log_std), size)
    for row in range(first, stop):
        outputs, action = at(block, (row - first) * size), at(actions, row * actions.shape[1])
        draws = at(noise, row * noise.shape[1])
        if log_std >= 0:
            for j in range(size):
                action[j] = outputs[j] + work[j] * draws[j] if noise.size else outputs[j]
            log_probs[row] = heads.gaussian_score(action, outputs, size, work)[0]
        else:
            heads.mask_logits(logits, outputs, sources, mask, row)
            heads.categorical_choose(action, logits, edges, draws, noise.size > 0)
            log_probs[row] = heads.categorical_score(action, logits, edges, work)[0]


@kernel
def _policy_term(
    log_prob: float, old_log_prob: float, advantage: float, clip_range: float
) -> tuple[float, float, float, bool, bool]:
    """One row of `Objective`: the loss, its slope in log_prob, KL, and whether it clipped or overflowed.

    A negative `clip_range` means the plain policy gradient.
    """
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


@kernel
def score(
    head: np.ndarray,
    weights: Pointer,
    gradient: Pointer,
    scratch: Pointer,
    block: Any,
    index: np.ndarray,
    share: float,
    columns: Any,
    settings: Any,
    losses: np.ndarray,
) -> None:
    """Add the batch's rows in `index`, each weighing `share`, to the fields of `losses` and to log-std's gradient.

    `block` points to those rows' outputs and values, then to where the gradients in each of them go.
    """
    outputs, values, output_deltas, value_deltas = block
    mask, actions, old_log_probs, advantages, targets = columns
    clip_range, value_coef, entropy_coef = settings
    size, log_std, edges, sources = heads.unpack(head)
    logits, work = scratch, at(scratch, len(sources))
    if log_std >= 0:
        heads.gaussian_prepare(work, at(weights, log_std), size)
    for i in range(len(index)):
        row = index[i]
        own, deltas, action = at(outputs, i * size), at(output_deltas, i * size), at(actions, row * actions.shape[1])
        if log_std >= 0:
            log_prob, entropy = heads.gaussian_score(action, own, size, work)
        else:
            heads.mask_logits(logits, own, sources, mask, row)
            log_prob, entropy = heads.categorical_score(action, logits, edges, work)
        loss, slope, kl, clipped, overflow = _policy_term(log_prob, old_log_probs[row], advantages[row], clip_range)
        slopes = slope * share, -entropy_coef * share
        if log_std >= 0:
            heads.gaussian_backward(
                deltas, at(gradient, log_std), at(weights, log_std), action, own, size, work, slopes
            )
        else:
            heads.categorical_backward(deltas, action, logits, edges, sources, work, slopes)
        if len(targets):
            error = values[i] - targets[row]
            losses[1] += error * error * share
            value_deltas[i] = 2 * value_coef * error * share
        losses[0] += loss * share
        losses[2] += entropy * share
        losses[3] += kl * share
        losses[4] += clipped * share
        losses[5] += overflow
