"""Estimates and tests for a handful of seeds.

Intervals are Student's and tests are Welch's, because a bootstrap of three to five values is far too narrow
(Colas et al., 2019, "A Hitchhiker's Guide to Statistical Comparisons of RL Algorithms").
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

ALPHA = 0.05
# A permutation test tries all assignments up to the first number, and otherwise draws the second.
EXACT, SHUFFLES = 100_000, 20_000

Blocks = Sequence[Sequence[float]]  # [block][seed]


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


def across(blocks: Blocks) -> Estimate:
    """The mean of the blocks' means. Its interval, by Satterthwaite, leaves out the spread between blocks."""
    if len(blocks) == 1:
        return estimate(blocks[0])
    values = list(itertools.chain(*blocks))
    mean = float(np.mean([np.mean(block) for block in blocks]))
    if min(map(len, blocks)) == 1:
        return Estimate(len(values), mean, iqm(values), None, None, None)
    error, freedom = _error(blocks)
    half = float(special.stdtrit(freedom, 1 - ALPHA / 2)) * error
    return Estimate(len(values), mean, iqm(values), error * math.sqrt(len(values)), mean - half, mean + half)


def _error(blocks: Blocks) -> tuple[float, float]:
    """The standard error of the mean of the blocks' means, and its degrees of freedom."""
    sizes = np.array([len(block) for block in blocks])
    errors = np.array([0 if same(min(own), max(own)) else np.std(own, ddof=1) for own in blocks]) / np.sqrt(sizes)
    if not (total := math.hypot(*errors)):
        return 0.0, float(sum(sizes - 1))
    return total / len(blocks), float(1 / np.sum((errors / total) ** 4 / (sizes - 1)))


def welch_p(pairs: Sequence[tuple[Blocks, Blocks]]) -> list[float | None]:
    """Welch's two-sided test of equal means over the same blocks. None for one seed, or if all values are equal."""
    results: list[float | None] = [None] * len(pairs)
    summary, arguments = functools.cache(_as_one_sample), {}
    for index, (a, b) in enumerate(pairs):
        if min(map(len, [*a, *b])) > 1:
            (mean_a, std_a, n_a), (mean_b, std_b, n_b) = (summary(tuple(map(tuple, side))) for side in (a, b))
            if scale := max(std_a, std_b):  # dividing by it keeps the variances' squares within range
                arguments[index] = ((mean_a - mean_b) / scale, std_a / scale, n_a, 0.0, std_b / scale, n_b)
            elif not same(mean_a, mean_b):
                results[index] = permutation_p(a, b)  # Welch's t is infinite here, however few the seeds
    if arguments:
        from scipy.stats import ttest_ind_from_stats  # slow to import

        tests = ttest_ind_from_stats(*np.array(list(arguments.values())).T, equal_var=False)
        for index, p in zip(arguments, tests.pvalue.tolist(), strict=True):
            results[index] = p
    return results


def _as_one_sample(blocks: Blocks) -> tuple[float, float, float]:
    """The mean, deviation and size of a sample with the blocks' standard error and degrees of freedom."""
    error, freedom = _error(blocks)
    return float(np.mean([np.mean(block) for block in blocks])), error * math.sqrt(freedom + 1), freedom + 1


def assignments(a: Blocks, b: Blocks) -> int:
    """The ways to deal each block's values to the two sides."""
    return math.prod(math.comb(len(ours) + len(theirs), len(ours)) for ours, theirs in zip(a, b, strict=True))


def permutation_p(a: Blocks, b: Blocks) -> float | None:
    """The two-sided permutation test of the mean difference, within blocks. None if no block's values differ."""
    exact, rng = assignments(a, b) <= EXACT, np.random.default_rng(0)
    terms = []  # for each block, the difference under each assignment; the observed one is first
    for ours, theirs in zip(a, b, strict=True):
        values = np.array([*ours, *theirs], dtype=float)
        if same(values.min(), values.max()):
            continue
        values -= values.mean()
        if exact:
            dealt = np.array(list(itertools.combinations(values, len(ours))))
        else:
            dealt = rng.permuted(np.tile(values, (SHUFFLES, 1)), axis=1)[:, : len(ours)]
            dealt[0] = values[: len(ours)]
        terms.append(dealt.sum(axis=1) * (1 / len(ours) + 1 / len(theirs)))
    if not terms:
        return None
    differences = np.ravel(functools.reduce(np.add.outer if exact else np.add, terms))
    observed, rounding = differences[0], 1e-9 * np.abs(differences).max()
    tails = np.mean(differences >= observed - rounding), np.mean(differences <= observed + rounding)
    return min(1.0, 2 * float(min(tails)))


def can_permute(a: Blocks, b: Blocks, tests: int) -> bool:
    """Whether there are several blocks, with seeds enough for a permutation test to pass a correction for `tests`."""
    return len(a) > 1 and 2 / min(assignments(a, b), SHUFFLES) <= ALPHA / tests


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values: the chance that any true null falls to ALPHA or below is at most ALPHA."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[index] = min(1.0, max(floor, (len(p_values) - rank) * p_values[index]))
    return adjusted
