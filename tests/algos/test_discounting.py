"""The doubling passes against the recurrences that they stand for."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlrun.algos.estimators import Returns, ScaledRewards, discounted_sums
from rlrun.algos.ranks import Ranks
from rlrun.collect.rollout import Rollout


def random_rollout(rng, steps):
    shape = (steps, 3, 1)
    valid, ends = rng.random(shape) > 0.02, rng.random(shape) < 0.05
    rewards = np.where(valid, rng.normal(size=shape), np.nan).astype(np.float32)
    return Rollout({}, None, *[np.zeros(shape)] * 4, rewards, ends, valid)


@given(st.integers(1, 130), st.sampled_from([0, 0.5, 0.99, 1]), st.integers(0, 99))
def test_discounted_sums_follow_their_recurrence(steps, decay, seed):
    rollout = random_rollout(np.random.default_rng(seed), steps)
    sums, following = discounted_sums(rollout.rewards, rollout, decay), 0.0
    for t in reversed(range(steps)):
        following = np.where(rollout.valid[t], rollout.rewards[t] + decay * following * ~rollout.ends[t], 0)
        np.testing.assert_allclose(sums[t], following, atol=1e-4)


@given(st.integers(1, 70), st.integers(0, 99))
def test_running_returns_carry_over_from_one_rollout_to_the_next(steps, seed):
    rng, estimator = np.random.default_rng(seed), ScaledRewards(Returns(0.9), 0.9, Ranks())
    running, seen = np.zeros((3, 1)), []
    for rollout in (random_rollout(rng, steps), random_rollout(rng, steps)):
        estimator.estimate(rollout)
        for reward, valid, end in zip(rollout.rewards, rollout.valid, rollout.ends, strict=True):
            running = running + reward
            seen += running[valid].tolist()
            running = np.where(valid & ~end, 0.9 * running, 0)
    np.testing.assert_allclose(estimator.moments[:, 0], [len(seen), np.mean(seen), np.var(seen)], atol=1e-9)
