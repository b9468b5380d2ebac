"""Action distributions for one row of the actor's outputs, with their gradients.

Each `*_score` returns the action's log-probability and the entropy, and leaves in `work` what the
matching `*_backward` needs. That one takes `slopes`, the loss's derivatives in those two numbers.
"""

import math

import numpy as np

from rlrun.envs.actions import ActionLayout
from rlrun.kernels.compiler import kernel
from rlrun.kernels.layers import clamp
from rlrun.kernels.matmul import Pointer
from rlrun.models.distributions import LOG_STD_MAX, LOG_STD_MIN, MASKED

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_ZERO = np.float32(0)
_MASKED, _LOWEST = np.float32(MASKED), np.float32(MASKED / 2)


def scratch_size(layout: ActionLayout) -> int:
    """Room for one row's logits, and then `work`."""
    return 2 * layout.num_choices + layout.width + 1


def pack(log_std: int, layout: ActionLayout) -> np.ndarray:
    """A head as one array, since every argument of a kernel adds to the cost of calling it."""
    sources = np.arange(layout.num_choices)
    if layout.kind == "binary":
        sources = np.where(sources % 2, sources // 2, -1)
    edges = np.cumsum([0, *layout.sizes])
    return np.array([layout.num_outputs, log_std, len(layout.sizes), *edges, *sources], np.intp)


@kernel
def unpack(head: np.ndarray) -> tuple[int, int, np.ndarray, np.ndarray]:
    """The actor's number of outputs; log-std's offset in the parameters, or -1; `edges`; and `sources`.

    Group g holds the logits from `edges[g]` up to `edges[g + 1]`. `sources` names the actor's output
    behind each logit, or is -1 for the constant 0 of a binary choice.
    """
    stop = 4 + head[2]
    return head[0], head[1], head[3:stop], head[stop:]


@kernel
def mask_logits(logits: Pointer, outputs: Pointer, sources: np.ndarray, mask: np.ndarray, row: int) -> None:
    for j in range(len(sources)):
        logit = outputs[sources[j]] if sources[j] >= 0 else _ZERO
        logits[j] = _MASKED if mask.size > 0 and not mask[row, j] else _LOWEST if logit < _LOWEST else logit


@kernel
def categorical_choose(actions: Pointer, logits: Pointer, edges: np.ndarray, noise: Pointer, noisy: bool) -> None:
    for group in range(len(edges) - 1):
        best, highest = edges[group], -math.inf
        for j in range(edges[group], edges[group + 1]):
            score = logits[j] + noise[j] if noisy else logits[j]
            if score > highest:
                best, highest = j, score
        actions[group] = best - edges[group]


@kernel
def categorical_score(actions: Pointer, logits: Pointer, edges: np.ndarray, work: Pointer) -> tuple[float, float]:
    """Turns the logits into log-probabilities in place. `work` gets [n] probabilities, [groups] entropies."""
    log_prob = entropy = 0.0
    for group in range(len(edges) - 1):
        first, stop = edges[group], edges[group + 1]
        highest = logits[first]
        for j in range(first + 1, stop):
            highest = logits[j] if logits[j] > highest else highest
        total = _ZERO
        for j in range(first, stop):
            logits[j] -= highest
            work[j] = np.exp(logits[j])
            total += work[j]
        log_total, spread = np.log(total), _ZERO
        for j in range(first, stop):
            logits[j] -= log_total
            work[j] /= total
            spread -= work[j] * logits[j]
        work[edges[-1] + group] = spread
        if not 0 <= actions[group] < stop - first:
            raise IndexError("an action lies outside its space")
        log_prob += logits[first + int(actions[group])]
        entropy += float(spread)
    return log_prob, entropy


@kernel
def categorical_backward(
    deltas: Pointer,
    actions: Pointer,
    log_probs: Pointer,
    edges: np.ndarray,
    sources: np.ndarray,
    work: Pointer,
    slopes: tuple[float, float],
) -> None:
    by_log_prob, by_entropy = slopes
    for group in range(len(edges) - 1):
        chosen, spread = edges[group] + int(actions[group]), work[edges[-1] + group]
        for j in range(edges[group], edges[group + 1]):
            delta = by_log_prob * ((1.0 if j == chosen else 0.0) - work[j])
            delta -= by_entropy * work[j] * (log_probs[j] + spread)
            if sources[j] >= 0:
                deltas[sources[j]] = delta


@kernel
def gaussian_prepare(work: Pointer, log_std: Pointer, size: int) -> None:
    """`work` gets [size] standard deviations, then the sum of their logarithms."""
    total = 0.0
    for j in range(size):
        bounded = clamp(log_std[j], LOG_STD_MIN, LOG_STD_MAX)
        work[j] = math.exp(bounded)
        total += bounded
    work[size] = total


@kernel
def gaussian_score(actions: Pointer, mean: Pointer, size: int, work: Pointer) -> tuple[float, float]:
    squares = 0.0
    for j in range(size):
        z = (actions[j] - mean[j]) / work[j]
        squares += z * z
    constant = work[size] + size * _HALF_LOG_TWO_PI
    return -0.5 * squares - constant, 0.5 * size + constant


@kernel
def gaussian_backward(
    deltas: Pointer,
    log_std_gradient: Pointer,
    log_std: Pointer,
    actions: Pointer,
    mean: Pointer,
    size: int,
    work: Pointer,
    slopes: tuple[float, float],
) -> None:
    by_log_prob, by_entropy = slopes
    for j in range(size):
        z = (actions[j] - mean[j]) / work[j]
        deltas[j] = by_log_prob * z / work[j]
        if not (log_std[j] < LOG_STD_MIN or log_std[j] > LOG_STD_MAX):
            log_std_gradient[j] += by_log_prob * (z * z - 1) + by_entropy
