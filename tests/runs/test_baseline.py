"""The paired interval, against distributions whose mean is known."""

import numpy as np
import pytest
from scipy import stats

from rlrun.runs.baseline import difference_figures, paired_interval


def beside(differences):
    """Paired returns with these differences, on episodes that vary far more."""
    return lambda rng, n: rng.normal(0, 50, n) + np.array([differences(rng, n), np.zeros(n)])


def successes(ours, theirs, same_luck):
    return lambda rng, n: rng.random((1 if same_luck else 2, n)) < [[ours], [theirs]]


# Each draws the policy's and the baseline's returns, and has the true difference of their means.
RETURNS = {
    "normal": (beside(lambda rng, n: rng.normal(1, 2, n)), 1),
    "exponential": (beside(lambda rng, n: rng.exponential(3, n)), 3),
    "lognormal costs": (beside(lambda rng, n: -rng.lognormal(0, 0.75, n)), -np.exp(0.75**2 / 2)),
    "heavy tails": (beside(lambda rng, n: 1 + rng.standard_t(3, n)), 1),
    "unpaired lognormals": (lambda rng, n: rng.lognormal(0, 1, (2, n)) * [[1.5], [1]], 0.5 * np.exp(0.5)),
    "a crash in one of six": (beside(lambda rng, n: rng.normal(5, 3, n) - 60 * (rng.random(n) < 1 / 6)), -5),
    "coins": (successes(0.6, 0.5, False), 0.1),
    "rare successes": (successes(0.1, 0.0, False), 0.1),
    "nearly always against seldom": (successes(0.95, 0.1, False), 0.85),
    "the same luck": (successes(0.95, 0.85, True), 0.1),
}


@pytest.mark.parametrize("episodes", [20, 100])
@pytest.mark.parametrize("kind", RETURNS)
def test_the_interval_covers_the_truth_95_times_in_100(kind, episodes):
    draw, truth = RETURNS[kind]
    rng = np.random.default_rng(0)
    lows, highs = np.transpose([paired_interval(*draw(rng, episodes)) for _ in range(2000)])
    covered = np.mean((lows <= truth) & (truth <= highs))
    assert covered >= 0.93  # 2,000 draws err by 0.005
    assert covered <= 0.985 or episodes == 20  # whose wins and losses allow only a few intervals


def test_symmetric_differences_get_students_interval():
    theirs = np.random.default_rng(0).normal(0, 50, 9)
    ours = theirs + np.arange(9) - 3
    assert paired_interval(ours, theirs) == pytest.approx(tuple(stats.ttest_rel(ours, theirs).confidence_interval()))


def test_fixed_returns_have_no_doubt_and_one_episode_has_no_interval():
    assert paired_interval([7.5] * 5, [3.0] * 5) == (4.5, 4.5)
    assert paired_interval([7.5], [3.0]) is None


@pytest.mark.parametrize(
    ("interval", "lower_is_better", "verdict"),
    [((1, 3), False, "better"), ((1, 3), True, "worse"), ((0, 4), False, "cannot tell"), (None, False, "cannot tell")],
)
def test_the_verdict_follows_the_interval(interval, lower_is_better, verdict):
    assert difference_figures(2, interval, lower_is_better)["verdict"] == verdict
