"""From a block of a network's outputs to actions, or to the objective and its gradient in those outputs.

A block has at most BLOCK rows. An array without elements stands for one that is absent. Actions of every kind are
float32 here. `scratch` starts with `scratch_size` floats for these kernels.
"""

from typing import Any

import numpy as np

from rlrun.algos.objectives import MAX_LOG_RATIO
from rlrun.envs.spaces.actions import ActionLayout
from rlrun.kernels import heads
from rlrun.kernels.compiler import inlined, kernel
from rlrun.kernels.elementary import exp
from rlrun.kernels.layers import BLOCK, clamp
from rlrun.kernels.matmul import Pointer, at, either

LOSSES = 6  # the policy and value losses, entropy, KL, the clipped share, and the count of overflowing ratios
_COLUMNS = 4
_ZERO = np.float32(0)
_ONE = np.float32(1)
_MAX_LOG_RATIO = np.float32(MAX_LOG_RATIO)


def scratch_size(layout: ActionLayout) -> int:
    """The floats that `choose` and `score` need."""
    return _COLUMNS * BLOCK + heads.work_size(layout)


@kernel
def choose(
    head: np.ndarray,
    weights: Pointer,
    scratch: Pointer,
    outputs: Pointer,
    first: int,
    stop: int,
    mask: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    """Fill the rows from `first` up to `stop` of actions and log_probs, from those rows' `outputs`."""
    rows = range(first, stop)
    log_std = head[1]
    work = at(scratch, _COLUMNS * BLOCK)
    if log_std >= 0:
        heads.gaussian_choose(outputs, at(weights, log_std), noise, actions, rows)
        heads.gaussian_score(outputs, at(weights, log_std), work, actions, rows, at(log_probs, first), scratch)
    else:
        heads.load_logits(head, work, outputs, mask, rows)
        heads.categorical_choose(head, work, noise, actions, rows)
        heads.categorical_score(head, work, actions, rows, at(log_probs, first), scratch)


@kernel
def _policy_term(
    log_probs: Pointer,
    old_log_probs: Pointer,
    advantages: Pointer,
    count: int,
    clip_range: float,
    share: float,
    losses: np.ndarray,
) -> None:
    """That of `Objective`. Its slopes in the log-probabilities take the place of the advantages.

    A negative `clip_range` means the plain policy gradient.
    """
    plain = clip_range < 0
    low = np.float32(1 - clip_range)
    high = np.float32(1 + clip_range)
    weight = np.float32(share)
    loss = kl = clipped = overflows = _ZERO
    for i in range(count):
        advantage = advantages[i]
        unbounded = log_probs[i] - old_log_probs[i]
        log_ratio = clamp(unbounded, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        ratio = exp(log_ratio)
        bounded = clamp(ratio, low, high)
        held = bounded * advantage < ratio * advantage
        slope = either(held | (abs(unbounded) > _MAX_LOG_RATIO), _ZERO, ratio * advantage)
        advantages[i] = -weight * either(plain, advantage, slope)
        loss -= weight * advantage * either(plain, log_probs[i], either(held, bounded, ratio))
        gap = ratio - _ONE - log_ratio
        kl += either(gap < _ZERO, _ZERO, gap)  # it is below 0 only by rounding
        clipped += either(bounded != ratio, _ONE, _ZERO)
        overflows += either(unbounded > _MAX_LOG_RATIO, _ONE, _ZERO)
    losses[0] += loss
    losses[3] += kl * share
    losses[4] += 0 if plain else clipped * share
    losses[5] += overflows


@inlined
def _gather(column: Pointer, source: np.ndarray, index: np.ndarray) -> None:
    values = at(source, 0)
    for i, row in enumerate(index):
        column[i] = values[row]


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
    outputs, values, deltas, value_deltas = block
    mask, actions, old_log_probs, advantages, targets = columns
    clip_range, value_coef, entropy_coef = settings
    size = head[0]
    log_std = head[1]
    count = len(index)
    log_probs = scratch
    entropies = at(scratch, BLOCK)
    gathered = at(scratch, 2 * BLOCK)
    slopes = at(scratch, 3 * BLOCK)
    work = at(scratch, _COLUMNS * BLOCK)
    by_entropy = np.float32(-entropy_coef * share)
    if log_std >= 0:
        heads.gaussian_score(outputs, at(weights, log_std), work, actions, index, log_probs, entropies)
    else:
        heads.load_logits(head, work, outputs, mask, index)
        heads.categorical_score(head, work, actions, index, log_probs, entropies)
    _gather(gathered, old_log_probs, index)
    _gather(slopes, advantages, index)
    _policy_term(log_probs, gathered, slopes, count, clip_range, share, losses)
    if log_std >= 0:
        own = at(weights, log_std)
        own_gradient = at(gradient, log_std)
        heads.gaussian_backward(own, own_gradient, work, deltas, size, count, slopes, by_entropy)
    else:
        heads.categorical_backward(head, work, deltas, count, slopes, by_entropy)
    entropy = squares = 0.0
    for i in range(count):
        entropy += entropies[i]
    if len(targets):
        _gather(gathered, targets, index)
        factor = np.float32(2 * value_coef * share)
        for i in range(count):
            error = values[i] - gathered[i]
            squares += error * error
            value_deltas[i] = factor * error
    losses[1] += squares * share
    losses[2] += entropy * share
