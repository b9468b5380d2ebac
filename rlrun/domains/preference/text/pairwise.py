"""A pairwise preference model: logit P(a, b) = score(a) - score(b) + traits(a)ᵀ (M - Mᵀ) traits(b).

Swapping a and b negates the logit, so P(a, b) = 1 - P(b, a). The first two terms are a Bradley-Terry model, and
the last lets preferences go round in a cycle. The logit is linear in the weights, so the fit has one optimum.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from rlrun.domains.preference.text.basis import Columns

SCORES = ("surface", "meaning", "context", "local")  # the blocks of Columns that add up to a score
CYCLE = "cycle"
MAX_ITERATIONS = 200

Weights = dict[str, np.ndarray]  # by block
Scales = Mapping[str, float]  # the deviation of each block's Gaussian prior; 0 leaves the block out


@dataclass(frozen=True)
class Pairs:
    first: np.ndarray  # [n]: rows of the answers' Columns
    second: np.ndarray
    targets: np.ndarray  # the probability that the first is preferred: 1, or 0.5 for a tie
    counts: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    def take(self, rows: np.ndarray) -> "Pairs":
        return Pairs(*(array[rows] for array in vars(self).values()))

    def loss(self, logits: np.ndarray) -> float:
        return float(self.counts @ (np.logaddexp(0, logits) - self.targets * logits))

    def compacted(self) -> tuple[np.ndarray, "Pairs"]:
        """The rows that these pairs use, and the pairs numbered within those."""
        rows, places = np.unique(np.concatenate([self.first, self.second]), return_inverse=True)
        return rows, Pairs(places[: len(self)], places[len(self) :], self.targets, self.counts)


def logits(weights: Weights, columns: Columns, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    scores = np.zeros(len(columns.surface))
    for name in SCORES:
        if name in weights:
            scores += _times(getattr(columns, name), weights[name])
    if CYCLE not in weights:
        return scores[first] - scores[second]
    traits = columns.traits
    turned = traits @ weights[CYCLE].reshape(traits.shape[1], -1)
    cycle = (turned[first] * traits[second]).sum(1) - (turned[second] * traits[first]).sum(1)
    return scores[first] - scores[second] + cycle


def fit(columns: Columns, pairs: Pairs, scales: Scales) -> Weights:
    """The most probable weights, by L-BFGS."""
    sizes = {name: getattr(columns, name).shape[1] for name in SCORES} | {CYCLE: columns.traits.shape[1] ** 2}
    sizes = {name: size for name, size in sizes.items() if size and scales[name]}
    answers = len(columns.surface)

    def weights_of(flat: np.ndarray) -> Weights:
        blocks = np.split(flat, np.cumsum(list(sizes.values()))[:-1])
        return {name: scales[name] * block for name, block in zip(sizes, blocks, strict=True)}

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        found = logits(weights_of(flat), columns, pairs.first, pairs.second)
        errors = pairs.counts * (expit(found) - pairs.targets)
        by_answer = np.bincount(pairs.first, errors, answers) - np.bincount(pairs.second, errors, answers)
        gradients = []
        for name in sizes:
            if name == CYCLE:
                outer = (errors[:, None] * columns.traits[pairs.first]).T @ columns.traits[pairs.second]
                gradients.append(scales[name] * (outer - outer.T).ravel())
            else:
                gradients.append(scales[name] * _times(getattr(columns, name).T, by_answer))
        return pairs.loss(found) + flat @ flat / 2, np.concatenate(gradients) + flat

    if not sizes:
        return {}
    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-6}
    start = np.zeros(sum(sizes.values()))
    return weights_of(minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x)


def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return matrix @ vector.astype(matrix.dtype)  # or NumPy would copy the whole matrix to float64
