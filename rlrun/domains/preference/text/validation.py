"""Choosing a pairwise model's priors, and measuring it, on comparisons that it was not fitted to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from rlrun.domains.preference.text.basis import Basis, Columns
from rlrun.domains.preference.text.features import Features
from rlrun.domains.preference.text.pairwise import CYCLE, Pairs, Scales, Weights, fit, logits
from rlrun.seeding import generator

FOLDS, INNER_FOLDS = 5, 3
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


@dataclass(frozen=True)
class Model:
    basis: Basis
    scales: Scales
    weights: Weights

    def logits(self, features: Features, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return logits(self.weights, self.basis.columns(features), first, second)


def train(features: Features, pairs: Pairs, grid: Mapping[str, tuple[float, ...]] = GRID) -> Model:
    """Everything, the priors included, comes from `pairs` and their answers alone."""
    rows, pairs = pairs.compacted()
    features = features.take(rows)
    basis = Basis.of(features)
    scales = _choose_scales(basis, features, pairs, grid)
    return Model(basis, scales, fit(basis.columns(features), pairs, scales))


def held_out_accuracy(
    features: Features, lengths: np.ndarray, pairs: Pairs, split: str, grid: Mapping[str, tuple[float, ...]] = GRID
) -> dict[str, float] | None:
    """Cross-validated over `prompts` or `pairs`, without the ties; None if there are too few.

    The length-only rule is that the shorter answer wins, or the longer, whichever is right more often.
    """
    signs, tested = np.zeros(len(pairs)), np.zeros(len(pairs), bool)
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


def _choose_scales(basis: Basis, features: Features, pairs: Pairs, grid: Mapping[str, tuple[float, ...]]) -> Scales:
    """What is to carry over to new prompts is chosen on held-out prompts, and a prompt's own score on its rows."""
    if len(pairs) > MANY_PAIRS:
        rows, pairs = pairs.take(
            np.argsort(_groups(features, pairs, "prompts"), kind="stable")[:MANY_PAIRS]
        ).compacted()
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
            best, scales[name] = loss, value
    return scales


def _loss(columns: Columns, pairs: Pairs, folds: list[np.ndarray], scales: Scales) -> float:
    total = 0.0
    for held in folds:
        weights, unseen = fit(columns, pairs.take(~held), scales), pairs.take(held)
        total += unseen.loss(logits(weights, columns, unseen.first, unseen.second))
    return total


def _folds(features: Features, pairs: Pairs, split: str, count: int) -> Iterator[np.ndarray]:
    """Which pairs each fold holds out. There is none if all pairs are of one group."""
    groups = _groups(features, pairs, split)
    for fold in range(min(count, groups.max() + 1) if groups.max() else 0):
        yield groups % count == fold


def _groups(features: Features, pairs: Pairs, split: str) -> np.ndarray:
    """A shuffled number for each pair's prompt, its row, or its two answers, which keeps repeated votes together."""
    answers = np.minimum(pairs.first, pairs.second) * len(features.prompts) + np.maximum(pairs.first, pairs.second)
    keys = {"prompts": features.prompts[pairs.first], "pairs": answers, "rows": np.arange(len(pairs))}
    distinct, groups = np.unique(keys[split], return_inverse=True)
    return generator("folds", split).permutation(len(distinct))[groups]
