"""Estimates and tests for a handful of seeds.

Intervals are Student's and tests are Welch's, because a bootstrap of three to five values is far too narrow
(Colas et al., 2019, "A Hitchhiker's Guide to Statistical Comparisons of RL Algorithms").
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """What a sample, one value per seed, says about its mean. One value has no spread and no interval."""

    n: int
    mean: float
    iqm: float
    std: float | None
    ci_low: float | None
    ci_high: float | None


def same(a: float, b: float) -> bool:
    """Equal but for rounding, as two means of the same returns may be."""
    return math.isclose(a, b, rel_tol=1e-9)


def estimate(values: Sequence[float]) -> Estimate:
    n = len(values)
    if n == 1:
        return Estimate(1, values[0], values[0], None, None, None)
    if same(min(values), max(values)):
        return Estimate(n, values[0], values[0], 0.0, values[0], values[0])
    mean, half = float(np.mean(values)), float(half_width(values))
    return Estimate(n, mean, iqm(values), float(np.std(values, ddof=1)), mean - half, mean + half)


def half_width(samples: ArrayLike) -> NDArray[np.float64]:
    """Half of the mean's 95% interval, for samples [seeds, ...] of at least two seeds."""
    samples = np.asarray(samples, dtype=float)
    n = len(samples)
    return special.stdtrit(n - 1, 1 - ALPHA / 2) * samples.std(axis=0, ddof=1) / math.sqrt(n)


def iqm(values: Sequence[float]) -> float:
    """The mean without the lowest and the highest n // 4 values (Agarwal et al., 2021)."""
    cut = len(values) // 4
    return float(np.mean(sorted(values)[cut : len(values) - cut]))


def p_value(a: Estimate, b: Estimate) -> float | None:
    """Welch's two-sided test of equal means. None for one seed, or if all values are equal."""
    if a.std is None or b.std is None:
        return None
    if a.std == b.std == 0:
        # Welch's t is infinite here, however few the seeds. This is the permutation test's exact value.
        return None if same(a.mean, b.mean) else 2 / math.comb(a.n + b.n, a.n)
    error_a, error_b = a.std / math.sqrt(a.n), b.std / math.sqrt(b.n)
    error = math.hypot(error_a, error_b)
    freedom = 1 / ((error_a / error) ** 4 / (a.n - 1) + (error_b / error) ** 4 / (b.n - 1))
    return float(2 * special.stdtr(freedom, -abs(a.mean - b.mean) / error))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values: the chance that any true null falls to ALPHA or below is at most ALPHA."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[index] = min(1.0, max(floor, (len(p_values) - rank) * p_values[index]))
    return adjusted
