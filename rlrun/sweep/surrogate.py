"""A model of noisy scores over settings: what to try next, what to recommend, and which keys matter.

It is a Gaussian process with a Matérn 5/2 kernel. A few dozen scores cannot fix a length for each key, so it averages
over a fixed sample of lengths and noise levels, each weighted by its likelihood. benchmarks/tuning.py scores it.
"""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

RANDOM_STARTS = 8
HYPOTHESES = 48
# Lengths, in units of a key's range. Most keys hardly matter, and the learning rate nearly always does.
LENGTHS = (0.8, 4.0)
SHORT_SHARE = 0.3
RATE_LENGTHS = (0.2, 0.3, 0.3, 0.6)
EXPLAINING_LENGTHS = (0.3, 0.8, 10.0, 10.0, 10.0, 10.0)
EXPLAINING_SIZE = 16_384  # hypotheses times scores
# Variances, in units of the signal's.
NOISES = (0.05, 0.15, 0.4)
OFFSET = 0.3
# Deviations that are added to the mean for a proposal, and taken from it for a recommendation.
OPTIMISM = 2.0
CAUTION = 0.5


class Surrogate:
    """`places` [scores, keys] lie between 0 and 1. Higher `scores` are better, and a failure's is minus infinity.

    For each key, `ordered` says whether near places are alike, and `rates` whether it is a learning rate. Without
    `rates` the model is for explaining: it expects no key to matter more than another, and weighs more hypotheses.
    """

    def __init__(
        self, places: np.ndarray, scores: Sequence[float], ordered: Sequence[bool], rates: Sequence[bool] | None
    ) -> None:
        self._places = places
        self._ordered = np.array(ordered)
        self._has_score = np.isfinite(scores)
        self._targets = _warped(np.asarray(scores, float))
        rng = np.random.default_rng(0)
        if rates is None:
            lengths = rng.choice(EXPLAINING_LENGTHS, (max(HYPOTHESES, EXPLAINING_SIZE // len(places)), len(ordered)))
        else:
            shape = HYPOTHESES, len(ordered)
            lengths = np.where(rng.random(shape) < max(SHORT_SHARE, 1 / len(ordered)), *LENGTHS)
            lengths = np.where(rates, rng.choice(RATE_LENGTHS, shape), lengths)
        self._precisions = lengths**-2
        self._whitener = self._whitening(places)
        self._whitened = self._whitener @ self._targets
        # The likelihood, with the signal's variance at its best value.
        fit = np.log(np.diagonal(self._whitener, axis1=1, axis2=2)).sum(1)
        fit -= len(places) / 2 * np.log((self._whitened**2).sum(1) + 1e-9)
        self._weights = np.exp(fit - fit.max()) / np.exp(fit - fit.max()).sum()

    def predict(self, places: np.ndarray, pending: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation at each place. Trials that are `pending` lower the deviation near them."""
        known = self._places if pending is None else np.concatenate([self._places, pending])
        whitener = self._whitener if len(known) == len(self._places) else self._whitening(known)
        projected = whitener @ self._kernel(known, places)
        means = np.einsum("hs,hsp->hp", self._whitened, projected[:, : len(self._places)])
        mean = self._weights @ means
        variances = 1 + OFFSET - np.einsum("hsp,hsp->hp", projected, projected) + (means - mean) ** 2
        return mean, np.sqrt(np.maximum(self._weights @ variances, 0))

    def propose(self, candidates: np.ndarray, pending: np.ndarray | None = None) -> int:
        """The index of the candidate to try next."""
        mean, deviation = self.predict(candidates, pending)
        return int(np.argmax(mean + OPTIMISM * deviation))

    def recommend(self) -> int:
        """The index of the tried setting to bet on, which need not be the luckiest. Among equal scores, the first."""
        if not self._targets.any():
            return int(np.argmax(self._has_score))
        mean, deviation = self.predict(self._places)
        return int(np.argmax(np.where(self._has_score, mean - CAUTION * deviation, -np.inf)))

    def importances(self) -> np.ndarray:
        """Each key's share of how much the mean changes when tried settings swap their values of that key."""
        rng = np.random.default_rng(0)
        rows = rng.choice(self._places, 64)
        donors = rng.choice(self._places, 64)
        before = self.predict(rows)[0]
        swapped = (np.where(key, donors, rows) for key in np.eye(len(self._ordered), dtype=bool))
        return _shares(np.array([np.mean((self.predict(places)[0] - before) ** 2) for places in swapped]))

    def contributions(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Each key's share of the gain from `start` to `end`: the mean of changing it first and changing it last."""
        keys = np.eye(len(start), dtype=bool)
        first = self.predict(np.where(keys, end, start))[0] - self.predict(start[None])[0]
        last = self.predict(end[None])[0] - self.predict(np.where(keys, start, end))[0]
        return _shares(np.maximum(first + last, 0))

    def _kernel(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """As [hypotheses, left, right]."""
        gaps = left[:, None] - right[None]
        squares = np.where(self._ordered, gaps**2, gaps != 0)
        distance = np.sqrt(5 * np.tensordot(self._precisions, squares, (1, 2)))
        return np.asarray((1 + distance + distance**2 / 3) * np.exp(-distance) + OFFSET)

    def _whitening(self, places: np.ndarray) -> np.ndarray:
        """For each hypothesis, the inverse of the Cholesky factor of the scores' covariance."""
        noise = np.resize(NOISES, len(self._precisions))[:, None, None] * np.eye(len(places))
        return np.linalg.inv(np.linalg.cholesky(self._kernel(places, places) + noise))


def late_mean(curve: Sequence[tuple[float, float]]) -> float:
    """A trial's score from its (step, value) pairs. The mean over the second half is less noisy than the last value."""
    return float(np.mean([value for step, value in curve[:-1] if step > curve[-1][0] / 2] + [curve[-1][1]]))


def lost_below(halfway: Sequence[float], scores: Sequence[float]) -> float | None:
    """The bar for a trial's best evaluation by half time, from those of finished trials and their final `scores`.

    Good settings may start slowly. So a trial is lost only below every trial that went on to end in the better half.
    """
    if len(scores) < RANDOM_STARTS:
        return None
    return float(np.min(np.asarray(halfway)[np.asarray(scores) >= np.median(scores)]))


def _warped(scores: np.ndarray) -> np.ndarray:
    """Standardised, and half ranks. How badly the worst quarter did says nothing of where the best lies."""
    finite = scores[np.isfinite(scores)]
    if not len(finite):
        return np.zeros(len(scores))
    values = np.maximum(scores, np.quantile(finite, 0.25))
    return _standardised(_standardised(values) + _standardised(rankdata(scores)))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std() if np.ptp(values) else np.zeros(len(values))


def _shares(values: np.ndarray) -> np.ndarray:
    return values / values.sum() if values.sum() > 1e-12 else np.zeros(len(values))
