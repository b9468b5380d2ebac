from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats as peer

from rlrun.analysis import stats
from rlrun.analysis.comparison import rank
from rlrun.analysis.curves import Curve, align
from rlrun.analysis.results import read_results
from rlrun.analysis.settings import Settings
from rlrun.analysis.stats import holm, p_value, seeds_needed, split_chance
from tests.analysis.fake_runs import OPTIMIZERS, write_run

samples = st.lists(st.integers(-500, 500).map(float), min_size=2, max_size=12, unique=True)


def estimate(*blocks):
    return stats.estimate([dict(enumerate(block)) for block in blocks])


@pytest.fixture
def templates(tmp_path):
    """A run for each of three groups, with one setting, since naming a group by many takes longer than testing it."""
    (run,) = read_results([write_run(tmp_path / "run", 1)]).results.values()
    return [replace(run, settings=Settings({"optim.name": name}, {})) for name in OPTIMIZERS]


def test_a_hand_worked_estimate():
    result = estimate([1.0, 2.0, 3.0, 4.0, 10.0])  # s = sqrt(12.5); the table's t for 4 degrees is 2.7764
    assert (result.n, result.mean, result.iqm) == (5, 4, 3)
    assert (result.ci_low, result.ci_high) == pytest.approx((4 - 4.3899, 4 + 4.3899), abs=1e-3)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(samples, samples)
def test_estimates_and_tests_agree_with_scipy(a, b):
    result = estimate(a)
    assert (result.ci_low, result.ci_high) == pytest.approx(peer.ttest_1samp(a, 0).confidence_interval())
    assert result.iqm == pytest.approx(peer.trim_mean(a, 0.25))
    welch, student = (peer.ttest_ind(a, b, equal_var=equal).pvalue for equal in (False, True))
    assert p_value(result, estimate(b)) == pytest.approx(welch if len(a) == len(b) else max(welch, student))


def test_one_seed_gets_no_interval_and_no_test():
    one = estimate([7.0])
    assert (one.mean, one.iqm, one.ci_low, one.ci_high) == (7, 7, None, None)
    assert p_value(one, estimate([1.0, 2.0])) is None


def test_groups_without_spread_differ_as_rarely_as_coins_split_so():
    assert p_value(estimate([500.0] * 3), estimate([9.0] * 3)) == 2 / 64
    assert p_value(estimate([0.3] * 5), estimate([0.1 + 0.2] * 5)) is None
    assert split_chance(1, 3) == pytest.approx(2 * max(p * (1 - p) ** 3 for p in np.linspace(0, 1, 101)))
    assert [seeds_needed(pairs) for pairs in (1, 2, 6, 7, 25, 26)] == [3, 4, 4, 5, 5, 6]


def test_blocks_of_the_same_seeds_count_as_each_seeds_mean():
    values = np.random.default_rng(0).normal([[0], [50], [-9]], 1, (3, 6))
    result, expected = estimate(*values), peer.ttest_1samp(values.mean(axis=0), 0).confidence_interval()
    assert (result.n, result.seeds, result.ci_low, result.ci_high) == pytest.approx((18, 6, *expected))


def test_blocks_of_other_seeds_are_independent():
    result = stats.estimate([{0: 1, 1: 2, 2: 3}, {3: 11, 4: 12, 5: 13}])
    assert (result.mean, result.error) == pytest.approx((7, (2 / 3) ** 0.5 / 2))


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_area_weighs_steps_and_not_rows():
    curve = Curve.of({10: 2, 11: 2, 12: 2, 20: 2, 100: 10})
    assert curve.area() == pytest.approx((20 * 2 + 80 * 6) / 100)
    assert curve.area(200) == pytest.approx((20 * 2 + 80 * 6 + 100 * 10) / 200)
    assert Curve.of({0: 3}).area() == 3


@pytest.mark.parametrize("rows", [5, 500])
def test_curves_are_aligned_only_where_all_have_data(rows):
    one = Curve.of({step: 2 * step for step in np.geomspace(10, 900, rows)})
    two = Curve.of({step: -step for step in np.linspace(50, 1000, rows)})
    steps, values = align([one, two])
    assert 50 <= steps[0] < 60 and 890 < steps[-1] <= 900
    assert values == pytest.approx(np.array([2 * steps, -steps]))


@pytest.mark.parametrize("seeds", [4, 5])
def test_intervals_cover_and_equal_groups_are_rarely_called_different(templates, seeds):
    trials, covered, claimed = 1000, 0, 0
    for trial in np.random.default_rng(0).normal(0, [[1], [1], [3]], (trials, 3, seeds)):
        groups = [
            [replace(template, seed=seed, value=value) for seed, value in enumerate(values)]
            for template, values in zip(templates, trial, strict=True)
        ]
        (ranking,) = rank(groups, {})
        covered += sum(group.value.ci_low <= 0 <= group.value.ci_high for group in ranking.groups)
        claimed += any(pair.differs for pair in ranking.pairs)
    # Each bound lies about three standard errors from 5%.
    assert 0.938 < covered / (3 * trials) < 0.962 and 0 < claimed / trials < 0.07


@pytest.mark.parametrize(("sizes", "learning"), [((3, 3, 3), 0.5), ((3, 10), 0.5), ((5, 20), 0.8)])
def test_so_they_are_where_seeds_either_learn_or_fail(templates, sizes, learning):
    rng, claimed = np.random.default_rng(0), 0
    for _ in range(500):
        groups = [
            [replace(run, seed=seed, value=rng.normal() + 12 * (rng.random() < learning)) for seed in range(size)]
            for run, size in zip(templates, sizes, strict=False)
        ]
        claimed += any(pair.differs for pair in rank(groups, {})[0].pairs)
    assert claimed / 500 < 0.065
