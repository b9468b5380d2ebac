"""Estimates and tests for a handful of seeds.

Intervals are Student's and tests are Welch's, because a bootstrap of three to five values is far too narrow
(Colas et al., 2019, "A Hitchhiker's Guide to Statistical Comparisons of RL Algorithms").
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

ALPHA = 0.05
# A sample is called too small unless it would nearly always show a failure that strikes this share of the seeds.
RARE_FAILURE = 0.2
ENOUGH_SEEDS = math.ceil(math.log(ALPHA) / math.log(1 - RARE_FAILURE))

Blocks = Sequence[Mapping[int, float]]  # for each block, the value of each seed


@dataclass(frozen=True)
class Estimate:
    """What `n` values say about their mean. `error` is its standard error, which a single seed does not have."""

    n: int
    seeds: int  # independent samples
    mean: float
    iqm: float
    error: float | None

    @property
    def std(self) -> float | None:
        """The standard deviation between seeds."""
        return None if self.error is None else self.error * math.sqrt(self.seeds)

    @property
    def margin(self) -> float | None:
        """Half of the 95% interval."""
        return None if self.error is None else float(special.stdtrit(self.seeds - 1, 1 - ALPHA / 2)) * self.error

    @property
    def ci_low(self) -> float | None:
        """The lower end of the 95% interval."""
        return None if self.margin is None else self.mean - self.margin

    @property
    def ci_high(self) -> float | None:
        """The upper end of the 95% interval."""
        return None if self.margin is None else self.mean + self.margin


def same(a: float, b: float) -> bool:
    """Equal but for rounding, as two means of the same returns may be."""
    return math.isclose(a, b, rel_tol=1e-9)


def estimate(blocks: Blocks) -> Estimate:
    """The mean of the blocks' means, with a standard error that is clustered by seed.

    Runs of one seed may be alike, or even be one run evaluated twice, so more blocks are no more evidence. Where
    all blocks have the same seeds, this is the usual estimate from each seed's mean over the blocks.
    """
    values = [value for block in blocks for value in block.values()]
    means = [statistics.fmean(block.values()) for block in blocks]
    seeds = min(map(len, blocks))
    if seeds == 1:
        return Estimate(len(values), 1, statistics.fmean(means), iqm(values), None)
    residuals: dict[int, float] = defaultdict(float)
    for block, mean in zip(blocks, means, strict=True):
        for seed, value in block.items():
            if not same(value, mean):
                residuals[seed] += (value - mean) / math.sqrt(len(block) * (len(block) - 1))
    error = math.hypot(*residuals.values()) / len(blocks)
    return Estimate(len(values), seeds, statistics.fmean(means), iqm(values), error)


def half_width(samples: ArrayLike) -> NDArray[np.float64]:
    """Half of the mean's 95% interval, for samples [seeds, ...] of at least two seeds."""
    samples = np.asarray(samples, dtype=float)
    n = len(samples)
    return special.stdtrit(n - 1, 1 - ALPHA / 2) * samples.std(axis=0, ddof=1) / math.sqrt(n)


def iqm(values: Sequence[float]) -> float:
    """The mean without the lowest and the highest n // 4 values (Agarwal et al., 2021)."""
    cut = len(values) // 4
    return statistics.fmean(sorted(values)[cut : len(values) - cut])


def p_value(a: Estimate, b: Estimate) -> float | None:
    """The two-sided test of equal means. None for a single seed, or if all values are equal.

    It is Welch's t-test, or Student's where that is stricter, which takes unequal numbers of seeds: Welch's alone
    believes the spread of a small group in which no seed happened to fail.
    """
    if a.error is None or b.error is None:
        return None
    scale = max(a.error, b.error)  # dividing by it keeps the squares within range
    if not scale:
        return None if same(a.mean, b.mean) else split_chance(a.seeds, b.seeds)
    gap = abs(a.mean - b.mean) / scale
    seeds = np.array([a.seeds, b.seeds])
    squares = (np.array([a.error, b.error]) / scale) ** 2
    welch_freedom = squares.sum() ** 2 / (squares**2 / (seeds - 1)).sum()
    welch = special.stdtr(welch_freedom, -gap / math.sqrt(squares.sum()))
    pooled = np.average(squares * seeds, weights=seeds - 1) * (1 / seeds).sum()
    student = special.stdtr(seeds.sum() - 2, -gap / math.sqrt(pooled))
    return 2 * float(max(welch, student))


def split_chance(n: int, m: int) -> float:
    """How often, at worst, one method's seeds all learn in a group of `n` and all fail in one of `m`, or the reverse.

    No test can tell such a split from a real difference.
    """
    return 2 * (n / (n + m)) ** n * (m / (n + m)) ** m


def seeds_needed(comparisons: int) -> int:
    """The fewest seeds a group for which chance splits stay within ALPHA, over this many comparisons."""
    return next(seeds for seeds in itertools.count(2) if split_chance(seeds, seeds) * comparisons <= ALPHA)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values: the chance that any true null falls to ALPHA or below is at most ALPHA."""
    adjusted = [1.0] * len(p_values)
    floor = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[index] = min(1.0, max(floor, (len(p_values) - rank) * p_values[index]))
    return adjusted
