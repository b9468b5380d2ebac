"""A policy against its baseline on the same episodes: the paired difference, its interval and its wording."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

VALIDATION_RETURN = "eval/baseline_return"
UPPER_QUANTILE = 0.975
OUTCOMES = {-1.0, 0.0, 1.0}


def paired_interval(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float] | None:
    """The 95% interval of the mean of `ours - theirs`. One pair has none."""
    pairs = np.array([ours, theirs], np.float64)
    differences = pairs[0] - pairs[1]
    if len(differences) < 2:
        return None
    values = set(pairs.ravel().tolist())
    varies = differences.any() and np.ptp(pairs, axis=1).any()
    if values <= OUTCOMES or (len(values) <= len(OUTCOMES) and varies):
        return _of_outcomes(differences, max(values) - min(values) or 1.0)
    return _of_amounts(differences)


def _of_outcomes(differences: np.ndarray, span: float) -> tuple[float, float]:
    """For wins and losses, of which few episodes may show only one kind.

    One pair is added that each side wins (Bonett and Price, 2012, "Adjusted Wald Confidence Interval for a Difference
    of Binomial Proportions Based on Paired Data").
    """
    from scipy.special import ndtri

    padded = np.append(differences, [-span, span])
    margin = ndtri(UPPER_QUANTILE) * padded.std() / math.sqrt(len(padded))
    return float(max(padded.mean() - margin, -span)), float(min(padded.mean() + margin, span))


def _of_amounts(differences: np.ndarray) -> tuple[float, float]:
    """Student's interval, widened on the side of a long tail, where it misses too often.

    That side is from Hall, 1992, "On the Removal of Skewness by Transformation".
    """
    from scipy.special import stdtrit

    count = len(differences)
    mean = differences.mean()
    if not np.ptp(differences):
        return float(mean), float(mean)
    deviation = differences.std(ddof=1)
    student = np.array([-1, 1]) * stdtrit(count - 1, UPPER_QUANTILE)
    skewness = (((differences - mean) / deviation) ** 3).sum() * count / ((count - 1) * max(count - 2, 1))
    bend = skewness / (3 * math.sqrt(count))
    hall = (1 - np.cbrt(1 - 3 * bend * (student + bend / 2))) / bend if abs(bend) > 1e-6 else student
    ends = mean + np.append(student, hall) * deviation / math.sqrt(count)
    return float(ends.min()), float(ends.max())


def difference_figures(
    difference: float, interval: tuple[float, float] | None, lower_is_better: bool
) -> dict[str, Any]:
    """A difference with its interval and its `verdict`, as run.json holds them."""
    low, high = interval or (None, None)
    verdict = "cannot tell"
    if interval and not interval[0] <= 0 <= interval[1]:
        verdict = "better" if (difference > 0) != lower_is_better else "worse"
    return {"difference": difference, "ci_low": low, "ci_high": high, "verdict": verdict}


def difference_text(figures: Mapping[str, Any]) -> str:
    """What `difference_figures` gave, without its verdict."""
    if figures["ci_low"] is None:
        return f"{figures['difference']:+.4g} in return, with too few results for an interval"
    if figures["ci_low"] == figures["ci_high"]:
        return f"always {figures['difference']:+.4g} in return" if figures["difference"] else "always the same return"
    return f"{figures['difference']:+.4g} in return, 95% interval {figures['ci_low']:+.4g} to {figures['ci_high']:+.4g}"
