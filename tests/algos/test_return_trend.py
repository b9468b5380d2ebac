from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from rlrun.algos.ranks import Ranks
from rlrun.algos.return_trend import EPISODES, LARGEST_Z, ReturnTrend


def followed(rewards, ends, valid, parts=1):
    trend = ReturnTrend(Ranks())
    for times in np.array_split(np.arange(len(rewards)), parts):
        trend.observe(SimpleNamespace(rewards=rewards[times], ends=ends[times], valid=valid[times]))
        state, trend = trend.state_dict(), ReturnTrend(Ranks())
        trend.load_state_dict(state)
    return trend.z


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("copies", [1, 8])
def test_z_is_welchs_statistic_of_each_copys_first_and_latest_episodes(seed, copies):
    rng = np.random.default_rng(seed)
    shape = (600, copies, 1)
    valid = rng.random(shape) < 0.9
    rewards = np.where(valid, rng.normal(size=shape), np.nan)
    ends = rng.random(shape) < 0.2
    first, latest = [], []
    for own, own_ends in ((rewards[:, copy][valid[:, copy]], ends[:, copy][valid[:, copy]]) for copy in range(copies)):
        returns = [episode.sum() for episode in np.split(own, np.flatnonzero(own_ends) + 1)[:-1]]
        first += returns[: EPISODES // copies]
        latest += returns[-EPISODES // copies :]
    expected = stats.ttest_ind(latest, first, equal_var=False).statistic
    assert followed(rewards, ends, valid, parts=7) == pytest.approx(expected)
    assert followed(1e6 * rewards, ends, valid) == pytest.approx(expected)


@pytest.mark.parametrize(("later", "expected"), [(5, 0), (6, LARGEST_Z), (4, -LARGEST_Z)])
def test_returns_without_noise_give_none_or_the_largest(later, expected):
    rewards = np.repeat([5.0, later], EPISODES).reshape(-1, 1, 1)
    everywhere = np.ones(rewards.shape, bool)
    assert followed(rewards, everywhere, everywhere) == expected
    assert followed(rewards[:1], everywhere[:1], everywhere[:1]) == 0
