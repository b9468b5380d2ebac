"""Answers to preference games worked out on dense matrices with SciPy. No code is shared with rlrun.

A matrix holds P(row is preferred to column) for one prompt.
"""

import itertools
import json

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


def write_comparisons(path, sizes, count, rng):
    """Write `count` random comparisons of prompts with `sizes` responses. Returns the smoothed matrices."""
    tastes = [expit(taste - taste.T) for taste in (rng.normal(0, 1.5, (size, size)) for size in sizes)]
    wins = [np.zeros((size, size)) for size in sizes]
    # The first rows meet prompts and responses in order, which is how rlrun numbers them.
    rows = [(prompt, index, index + 1) for prompt, size in enumerate(sizes) for index in range(size - 1)]
    for prompt in rng.integers(len(sizes), size=count - len(rows)):
        a, b = rng.choice(sizes[prompt], 2, replace=False)
        rows.append((prompt, a, b) if rng.random() < tastes[prompt][a, b] else (prompt, b, a))
    with path.open("w") as file:
        for prompt, a, b in rows:
            wins[prompt][a, b] += 1
            print(json.dumps({"prompt": f"p{prompt}", "chosen": f"r{a}", "rejected": f"r{b}"}), file=file)
    return [matrix_from_wins(table) for table in wins]


def learnt(run_dir):
    """Each prompt's probabilities, from a run's folder."""
    rows = map(json.loads, (run_dir / "probabilities.jsonl").read_text().splitlines())
    groups = itertools.groupby(rows, lambda row: row["prompt"])
    return [np.array([row["probability"] for row in group]) for _, group in groups]
