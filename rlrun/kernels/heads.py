"""Action distributions for a block of the actor's outputs, with their gradients.

They work on columns that hold one number for each of the block's rows, so that their loops vectorise however few the
choices are. `rows` are the block's places in the mask, the noise and the actions: a range or an array.

Each `*_score` fills the columns of log-probabilities and entropies, and leaves in `work` what the matching
`*_backward` needs. That one takes the loss's derivatives in those two: a column, and one number for all rows.
"""

import math
from typing import Any

import numpy as np

from rlrun.envs.spaces.actions import ActionLayout
from rlrun.kernels.compiler import inlined, kernel
from rlrun.kernels.elementary import exp, log
from rlrun.kernels.layers import BLOCK, clamp
from rlrun.kernels.matmul import Pointer, at, either
from rlrun.models.distributions import HALF_LOG_TAU, LOG_STD_MAX, LOG_STD_MIN, MASKED

_ZERO = np.float32(0)
_HALF = np.float32(0.5)
_ONE = np.float32(1)
_MASKED = np.float32(MASKED)
_LOWEST = np.float32(MASKED / 2)


def work_size(layout: ActionLayout) -> int:
    """Floats. A Gaussian takes a column for each of its numbers, and the others what `_columns` lays out."""
    return BLOCK * (2 * layout.num_choices + 2 * layout.width + 1)


def pack(log_std: int, layout: ActionLayout) -> np.ndarray:
    """A head as one array, since every argument of a kernel adds to the cost of calling it."""
    sources = np.arange(layout.num_choices)
    if layout.kind == "binary":
        sources = np.where(sources % 2, sources // 2, -1)
    edges = np.cumsum([0, *layout.sizes])
    return np.array([layout.num_outputs, log_std, len(layout.sizes), *edges, *sources], np.intp)


@inlined
def _unpack(head: np.ndarray) -> tuple[int, int, Pointer, Pointer]:
    """The actor's number of outputs, the number of groups, `edges` and `sources`.

    Group g holds the logits from `edges[g]` up to `edges[g + 1]`. `sources` names the actor's output
    behind each logit, or is -1 for the constant 0 of a binary choice.
    """
    return head[0], head[2], at(head, 3), at(head, 4 + head[2])


@inlined
def _columns(work: Pointer, choices: int, groups: int, count: int) -> tuple[Pointer, ...]:
    """Each choice's logits and probabilities, each group's entropies and actions, and a spare column."""
    grouped = at(work, 2 * choices * count)
    return work, at(work, choices * count), grouped, at(grouped, groups * count), at(grouped, 2 * groups * count)


@kernel
def load_logits(head: np.ndarray, logits: Pointer, outputs: Pointer, mask: np.ndarray, rows: Any) -> None:
    """Turn the outputs into a column for each choice, with the illegal ones masked."""
    size, groups, edges, sources = _unpack(head)
    count = len(rows)
    choices = edges[groups]
    for j in range(choices):
        source = sources[j]
        column = at(logits, j * count)
        for i in range(count):
            logit = outputs[i * size + source] if source >= 0 else _ZERO
            column[i] = either(logit < _LOWEST, _LOWEST, logit)
    if mask.size:
        for i, row in enumerate(rows):
            for j in range(choices):
                logits[j * count + i] = either(mask[row, j], logits[j * count + i], _MASKED)


@kernel
def categorical_choose(head: np.ndarray, logits: Pointer, noise: np.ndarray, actions: np.ndarray, rows: Any) -> None:
    """The Gumbel-max trick in each group; without noise, the mode."""
    _, groups, edges, _ = _unpack(head)
    count = len(rows)
    for i, row in enumerate(rows):
        draws = at(noise, row * noise.shape[1])
        for group in range(groups):
            best = edges[group]
            highest = np.float32(-math.inf)
            for j in range(edges[group], edges[group + 1]):
                score = logits[j * count + i] + (draws[j] if noise.size else _ZERO)
                best = either(score > highest, j, best)
                highest = either(score > highest, score, highest)
            actions[row, group] = best - edges[group]


@kernel
def _softmax(logits: Pointer, probabilities: Pointer, entropy: Pointer, spare: Pointer, size: int, count: int) -> None:
    """Of one group's `size` columns. The logits become log-probabilities."""
    highest = entropy
    total = spare
    for i in range(count):
        highest[i] = logits[i]
        total[i] = _ZERO
    for j in range(1, size):
        column = at(logits, j * count)
        for i in range(count):
            highest[i] = either(column[i] > highest[i], column[i], highest[i])
    for j in range(size):
        column = at(logits, j * count)
        shares = at(probabilities, j * count)
        for i in range(count):
            column[i] = shifted = column[i] - highest[i]
            shares[i] = share = exp(shifted)
            total[i] += share
    for j in range(size):
        shares = at(probabilities, j * count)
        for i in range(count):
            shares[i] /= total[i]
    for i in range(count):
        total[i] = log(total[i])
        entropy[i] = _ZERO
    for j in range(size):
        column = at(logits, j * count)
        shares = at(probabilities, j * count)
        for i in range(count):
            column[i] = log_share = column[i] - total[i]
            entropy[i] -= shares[i] * log_share


@kernel
def categorical_score(
    head: np.ndarray, work: Pointer, actions: np.ndarray, rows: Any, log_probs: Pointer, entropies: Pointer
) -> None:
    """After `load_logits` into `work`."""
    _, groups, edges, _ = _unpack(head)
    count = len(rows)
    all_logits, probabilities, spreads, chosen, spare = _columns(work, edges[groups], groups, count)
    for i in range(count):
        log_probs[i] = entropies[i] = _ZERO
    for group in range(groups):
        first = edges[group]
        size = edges[group + 1] - edges[group]
        logits = at(all_logits, first * count)
        spread = at(spreads, group * count)
        _softmax(logits, at(probabilities, first * count), spread, spare, size, count)
        for i, row in enumerate(rows):
            chosen[group * count + i] = action = at(actions, row * groups)[group]
            if not 0 <= action < size:
                raise IndexError("an action lies outside its space")
            log_probs[i] += logits[int(action) * count + i]
            entropies[i] += spread[i]


@kernel
def categorical_backward(
    head: np.ndarray, work: Pointer, deltas: Pointer, count: int, by_log_prob: Pointer, by_entropy: float
) -> None:
    """Fill `deltas`, the gradient in the outputs."""
    size, groups, edges, sources = _unpack(head)
    log_probs, probabilities, spreads, chosen, spare = _columns(work, edges[groups], groups, count)
    for group in range(groups):
        spread = at(spreads, group * count)
        actions = at(chosen, group * count)
        for j in range(edges[group], edges[group + 1]):
            logs = at(log_probs, j * count)
            shares = at(probabilities, j * count)
            choice = np.float32(j - edges[group])
            for i in range(count):
                taken = either(actions[i] == choice, _ONE, _ZERO)
                spare[i] = by_log_prob[i] * (taken - shares[i]) - by_entropy * shares[i] * (logs[i] + spread[i])
            if sources[j] >= 0:
                _scatter(at(deltas, sources[j]), size, spare, count)


@inlined
def _scatter(target: Pointer, stride: int, column: Pointer, count: int) -> None:
    for i in range(count):
        target[i * stride] = column[i]


@inlined
def _std(log_std: float) -> float:
    return exp(np.float32(clamp(log_std, LOG_STD_MIN, LOG_STD_MAX)))


@kernel
def gaussian_choose(means: Pointer, log_std: Pointer, noise: np.ndarray, actions: np.ndarray, rows: Any) -> None:
    """The means plus scaled noise; without noise, the means."""
    size = actions.shape[1]
    for j in range(size):
        std = _std(log_std[j])
        for i, row in enumerate(rows):
            actions[row, j] = means[i * size + j] + std * noise[row, j] if noise.size else means[i * size + j]


@kernel
def gaussian_score(
    means: Pointer,
    log_std: Pointer,
    work: Pointer,
    actions: np.ndarray,
    rows: Any,
    log_probs: Pointer,
    entropies: Pointer,
) -> None:
    """`work` gets the actions' distances from their means, in standard deviations."""
    size = actions.shape[1]
    count = len(rows)
    constant = size * HALF_LOG_TAU
    for j in range(size):
        constant += clamp(log_std[j], LOG_STD_MIN, LOG_STD_MAX)
    for i in range(count):
        log_probs[i] = -constant
        entropies[i] = 0.5 * size + constant
    for j in range(size):
        distances = at(work, j * count)
        std = _std(log_std[j])
        for i, row in enumerate(rows):
            distances[i] = at(actions, row * size)[j] - means[i * size + j]
        for i in range(count):
            distances[i] = z = distances[i] / std
            log_probs[i] -= _HALF * z * z


@kernel
def gaussian_backward(
    log_std: Pointer,
    log_std_gradient: Pointer,
    work: Pointer,
    deltas: Pointer,
    size: int,
    count: int,
    by_log_prob: Pointer,
    by_entropy: float,
) -> None:
    """Fill `deltas`, the gradient in the means, and add to that of log-std."""
    for j in range(size):
        column = at(work, j * count)
        std = _std(log_std[j])
        total = _ZERO
        for i in range(count):
            z = column[i]
            total += by_log_prob[i] * (z * z - _ONE)
            column[i] = by_log_prob[i] * z / std
        _scatter(at(deltas, j), size, column, count)
        if not (log_std[j] < LOG_STD_MIN or log_std[j] > LOG_STD_MAX):
            log_std_gradient[j] += total + count * by_entropy
