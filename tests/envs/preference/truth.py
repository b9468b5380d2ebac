"""Answers to preference games worked out on dense matrices with SciPy. No code is shared with rlrun.

A matrix holds P(row is preferred to column) for one prompt.
"""

import numpy as np
from scipy.optimize import linprog, minimize, root
from scipy.special import expit, log_expit, log_softmax, softmax


def matrix_from_wins(wins, smoothing=1.0):
    return (wins + smoothing) / (wins + wins.T + 2 * smoothing)


def matrices(game):
    whole = np.full((len(game.responses),) * 2, 0.5)
    for first, second, margin in zip(game.first, game.second, game.margin, strict=True):
        whole[first, second] += margin
        whole[second, first] -= margin
    ends = np.cumsum(game.sizes)
    return [whole[end - size : end, end - size : end] for end, size in zip(ends, game.sizes, strict=True)]


def equilibrium(matrix, penalty, mixture, reference=None):
    """Solve p ∝ reference × exp(matrix @ q / penalty), with q ∝ p^(1-mixture) × reference^mixture."""
    log_reference = np.zeros(len(matrix)) if reference is None else np.log(reference)

    def residual(logits, temperature):
        opponent = softmax((1 - mixture) * logits + mixture * log_reference)
        return logits - log_reference - (matrix - 0.5) @ opponent / temperature

    logits = log_reference
    for temperature in np.geomspace(max(penalty, 1.0), penalty, 12):  # each root starts the next search
        logits = root(residual, logits, args=(temperature,), tol=1e-12).x
    assert np.abs(residual(logits, penalty)).max() < 1e-7
    return np.exp(log_softmax(logits))


def nash(matrix):
    """An unregularised equilibrium: a mixture to which no response is preferred."""
    size = len(matrix)
    return linprog(np.zeros(size), matrix, np.full(size, 0.5), np.ones((1, size)), [1.0]).x


def bradley_terry(matrix):
    """The rewards r under which sigmoid(r_i - r_j) fits the preferences with the greatest likelihood."""

    def loss(rewards):
        gaps = rewards[:, None] - rewards
        return -(matrix * log_expit(gaps)).sum(), (expit(gaps) - matrix).sum(axis=1)

    return minimize(loss, np.zeros(len(matrix)), jac=True, tol=1e-10).x


def exploitability(matrix, policy):
    return (matrix @ policy).max() - 0.5


def total_variation(first, second):
    return np.abs(first - second).sum() / 2
