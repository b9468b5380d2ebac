"""A pairwise preference model: logit P(a, b) = score(a) - score(b) + traits(a)ᵀ (M - Mᵀ) traits(b).

Swapping a and b negates the logit, so P(a, b) = 1 - P(b, a). The first two terms are a Bradley-Terry model, and
the last lets preferences go round in a cycle. The logit is linear in the weights, so the fit has one optimum.
Cross-validation chooses its priors and measures its accuracy.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from rlrun.domains.preference.text.features import AnswerFeatures, Basis, DesignMatrix
from rlrun.seeding import generator

SCORES = ("surface", "meaning", "context", "local")  # the blocks of the design matrix that add up to a score
CYCLE = "cycle"
MAX_ITERATIONS = 200
FOLDS = 5
INNER_FOLDS = 3
MANY_PAIRS = 4_000  # beyond these, one fold is enough to measure, and a sample to choose priors
LEAST_PAIRS = 10
# In the order in which they are chosen. Each block starts at its first scale, and moves up while that helps.
GRID: Mapping[str, tuple[float, ...]] = {
    "surface": (0.3, 1.0, 3.0),
    "meaning": (0.1, 0.3, 1.0, 3.0, 10.0),
    CYCLE: (0.1, 0.3, 1.0, 3.0, 10.0),  # never 0, so that many votes can show a cycle that no other prompt has
    "context": (0.0, 0.3, 1.0, 3.0),
    "local": (0.0, 1.0, 2.0, 4.0),
}

Weights = dict[str, np.ndarray]  # by block
Scales = Mapping[str, float]  # the deviation of each block's Gaussian prior; 0 leaves the block out


@dataclass(frozen=True)
class Pairs:
    """n comparisons, each of two answers."""

    first: np.ndarray  # [n]: rows of the answers' design matrix
    second: np.ndarray
    targets: np.ndarray  # the probability that the first is preferred: 1, or 0.5 for a tie
    counts: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    def take(self, rows: np.ndarray) -> "Pairs":
        """Some of the pairs."""
        return Pairs(*(array[rows] for array in vars(self).values()))

    def loss(self, logits: np.ndarray) -> float:
        """The cross-entropy of these logits [n], summed with the counts as weights."""
        return float(self.counts @ (np.logaddexp(0, logits) - self.targets * logits))

    def compacted(self) -> tuple[np.ndarray, "Pairs"]:
        """The rows that these pairs use, and the pairs numbered within those."""
        rows, places = np.unique(np.concatenate([self.first, self.second]), return_inverse=True)
        return rows, Pairs(places[: len(self)], places[len(self) :], self.targets, self.counts)


def logits(weights: Weights, columns: DesignMatrix, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[n]: the log-odds that each `first` answer is preferred to its `second`."""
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


def fit(columns: DesignMatrix, pairs: Pairs, scales: Scales) -> Weights:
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


@dataclass(frozen=True)
class PairwiseModel:
    """A fitted model, with the basis and the priors that it was fitted with."""

    basis: Basis
    scales: Scales
    weights: Weights

    def logits(self, features: AnswerFeatures, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """[n]: the log-odds that each `first` answer of `features` is preferred to its `second`."""
        return logits(self.weights, self.basis.columns(features), first, second)


def train(features: AnswerFeatures, pairs: Pairs, grid: Mapping[str, tuple[float, ...]] = GRID) -> PairwiseModel:
    """Everything, the priors included, comes from `pairs` and their answers alone."""
    rows, pairs = pairs.compacted()
    features = features.take(rows)
    basis = Basis.of(features)
    scales = _choose_scales(basis, features, pairs, grid)
    return PairwiseModel(basis, scales, fit(basis.columns(features), pairs, scales))


def held_out_accuracy(
    features: AnswerFeatures,
    lengths: np.ndarray,
    pairs: Pairs,
    split: str,
    grid: Mapping[str, tuple[float, ...]] = GRID,
) -> dict[str, float] | None:
    """Cross-validated over `prompts` or `pairs`, without the ties; None if there are too few.

    The length-only rule is that the shorter answer wins, or the longer, whichever is right more often.
    """
    signs = np.zeros(len(pairs))
    tested = np.zeros(len(pairs), bool)
    for held in _folds(features, pairs, split, FOLDS):
        rows, unseen = pairs.take(held).compacted()
        model = train(features, pairs.take(~held), grid)
        signs[held] = np.sign(model.logits(features.take(rows), unseen.first, unseen.second))
        tested |= held
        if len(pairs) > MANY_PAIRS and held.sum() >= MANY_PAIRS / FOLDS:
            break
    counts = pairs.counts * tested * (pairs.targets == 1)
    if np.count_nonzero(counts) < LEAST_PAIRS:
        return None
    by_length = np.average(np.sign(lengths[pairs.first] - lengths[pairs.second]), weights=counts)
    return {
        "accuracy": float(1 + np.average(signs, weights=counts)) / 2,
        "length_accuracy": float(1 + abs(by_length)) / 2,
        "pairs": int(np.count_nonzero(counts)),
    }


def _choose_scales(
    basis: Basis, features: AnswerFeatures, pairs: Pairs, grid: Mapping[str, tuple[float, ...]]
) -> Scales:
    """What is to carry over to new prompts is chosen on held-out prompts, and a prompt's own score on its rows."""
    if len(pairs) > MANY_PAIRS:
        by_prompt = np.argsort(_groups(features, pairs, "prompts"), kind="stable")
        rows, pairs = pairs.take(by_prompt[:MANY_PAIRS]).compacted()
        features = features.take(rows)
    columns = basis.columns(features)
    by_rows = list(_folds(features, pairs, "rows", INNER_FOLDS))
    by_prompts = list(_folds(features, pairs, "prompts", INNER_FOLDS))
    scales = {name: values[0] for name, values in grid.items()}
    for name, values in grid.items():
        if name == "local" and not basis.anchors:
            continue
        folds = by_rows if name == "local" or len(by_prompts) < INNER_FOLDS else by_prompts
        best = _loss(columns, pairs, folds, scales)
        for value in values[1:]:
            loss = _loss(columns, pairs, folds, scales | {name: value})
            if loss >= best:
                break
            best = loss
            scales[name] = value
    return scales


def _loss(columns: DesignMatrix, pairs: Pairs, folds: list[np.ndarray], scales: Scales) -> float:
    total = 0.0
    for held in folds:
        weights = fit(columns, pairs.take(~held), scales)
        unseen = pairs.take(held)
        total += unseen.loss(logits(weights, columns, unseen.first, unseen.second))
    return total


def _folds(features: AnswerFeatures, pairs: Pairs, split: str, count: int) -> Iterator[np.ndarray]:
    """Which pairs each fold holds out. There is none if all pairs are of one group."""
    groups = _groups(features, pairs, split)
    for fold in range(min(count, groups.max() + 1) if groups.max() else 0):
        yield groups % count == fold


def _groups(features: AnswerFeatures, pairs: Pairs, split: str) -> np.ndarray:
    """A shuffled number for each pair's prompt, its row, or its two answers, which keeps repeated votes together."""
    answers = np.minimum(pairs.first, pairs.second) * len(features.prompts) + np.maximum(pairs.first, pairs.second)
    keys = {"prompts": features.prompts[pairs.first], "pairs": answers, "rows": np.arange(len(pairs))}
    distinct, groups = np.unique(keys[split], return_inverse=True)
    return generator("folds", split).permutation(len(distinct))[groups]
