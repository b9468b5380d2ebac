import dataclasses
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rlrun.algos.estimators import (
    Gae,
    LinearBaseline,
    MovingAverage,
    Returns,
    ScaledRewards,
    StandardizedValues,
    StartsMean,
    standardized,
)
from rlrun.algos.objectives import OVERFLOWS, Minibatch, Objective
from rlrun.algos.ranks import Ranks
from rlrun.collect.rollout import InstanceRollout, Rollout
from rlrun.models.policy import Decision


def rollout(rewards, ends, values=0, next_values=0, valid=True, kind=Rollout):
    rewards = np.array(rewards, np.float32).reshape(len(rewards), 1, -1)

    def like(column, dtype):
        return np.broadcast_to(np.reshape(column, (-1, 1, 1)), rewards.shape).astype(dtype)

    return kind(
        {}, None, rewards, rewards, like(values, np.float32), like(next_values, np.float32), rewards,
        like(ends, bool), like(valid, bool),
    )  # fmt: skip


def test_gae_by_hand():
    # Errors: 1 + 0.9 × 2 - 1 = 1.8; 2 - 2 = 0 at a termination; 3 + 0.9 × 5 - 4 = 3.5; 1 + 0.9 × 10 - 5 = 5.
    targets = Gae(0.9, 0.5).estimate(rollout([1, 2, 3, 1], [0, 1, 0, 0], [1, 2, 4, 5], [2, 0, 5, 10]))
    assert targets.advantages.ravel() == pytest.approx([1.8, 0, 3.5 + 0.45 * 5, 5])
    assert targets.values.ravel() == pytest.approx([2.8, 2, 9.75, 10])


def test_what_is_not_valid_cannot_leak_in():
    targets = Gae(1, 1).estimate(rollout([1, np.nan, 2], [0, 0, 1], [0, np.nan, 0], [3, np.nan, 0], [1, 0, 1]))
    assert targets.advantages.ravel().tolist() == [4, 0, 2]


def test_returns_and_their_baselines_by_hand():
    episodes = rollout([1, 2, 4, 8], [0, 0, 1, 1])
    assert Returns(0.5).estimate(episodes).advantages.ravel().tolist() == [3, 4, 4, 8]
    moving = MovingAverage(0.5, 0.8, Ranks())
    assert moving.estimate(episodes).advantages.ravel().tolist() == [-2.5, 0, 0, 2.5]
    assert moving.estimate(rollout([10], [1])).advantages.item() == pytest.approx(10 - (0.8 * 5.5 + 0.2 * 10))
    starts = rollout([[-1, -2, -3], [-1, -1, -4]], [0, 1], kind=InstanceRollout)
    assert StartsMean(1).estimate(starts).advantages[:, 0].tolist() == [[2, 1, -3]] * 2


def test_the_linear_baseline_takes_out_what_the_state_is_worth_until_the_time_limit():
    demand = np.random.default_rng(0).uniform(150, 750, 16).astype(np.float32)
    episodes = rollout(np.tile(30 * demand, (20, 1)), [0] * 19 + [1])
    episodes = dataclasses.replace(episodes, obs={"obs": np.tile(demand, (20, 1, 1))[..., None]})
    linear = LinearBaseline(1, 0.8, Ranks(), [SimpleNamespace(name="obs", width=1)])
    left = linear.estimate(episodes).advantages
    assert left.std() < 0.02 * MovingAverage(1, 0.8, Ranks()).estimate(episodes).advantages.std()
    nothing = dataclasses.replace(episodes, valid=np.zeros_like(episodes.valid))
    assert np.isfinite(linear.estimate(nothing).advantages).all()


def test_scaled_rewards_do_not_depend_on_the_unit_and_stay_finite():
    def scaled(rewards):
        return ScaledRewards(Returns(0), 0.0, Ranks()).estimate(rollout(rewards, 1)).advantages.ravel()

    assert scaled([1, 3]) == pytest.approx(scaled([1000, 3000])) == [1, 3]
    assert scaled([7, 7]).tolist() == [1, 1]
    assert scaled([0, 0]).tolist() == [0, 0]


def test_standardised_values_by_hand():
    estimator = StandardizedValues(Gae(0.5, 0), 0.5, Ranks())
    # The constant value is 2 / (1 - 0.5) = 4, whatever the critic says. The targets are 1 + 2 and 3 + 2.
    first = estimator.estimate(rollout([1, 3], 0, values=9, next_values=9))
    assert (estimator.center, estimator.scale) == (4, 1)
    assert first.values.ravel().tolist() == first.advantages.ravel().tolist() == [-1, 1]
    # Now a value of 2 stands for 6. The targets are 8 + 3, and 11 at a termination: 7 from the center.
    second = estimator.estimate(rollout([8, 11], [0, 1], values=2, next_values=[2, 0]))
    assert estimator.scale == pytest.approx(math.sqrt((1 + 1 + 49 + 49) / 4))
    assert second.values.ravel() == pytest.approx([7 / 5, 7 / 5])
    assert second.advantages.ravel() == pytest.approx([1, 1])


@pytest.mark.parametrize("seed", range(3))
def test_standardised_values_ignore_the_unit_and_a_fixed_cost(seed):
    rewards, values, next_values = np.random.default_rng(seed).standard_normal((3, 2, 50))

    def last_targets(scale, cost):
        estimator = StandardizedValues(Gae(0.99, 0.95), 0.99, Ranks())
        for own, *estimates in zip(rewards, values, next_values, strict=True):
            targets = estimator.estimate(rollout(scale * (own - cost), 0, *estimates))
        return np.stack([targets.advantages, targets.values])

    for scale, cost in ((1e-6, 0), (1e6, 0), (1, 1000)):
        np.testing.assert_allclose(last_targets(scale, cost), last_targets(1, 0), atol=2e-3)


def test_a_fixed_cost_is_taken_off_once_rewards_vary_within_episodes():
    estimator = StandardizedValues(Gae(0.5, 0), 0.5, Ranks())
    estimator.estimate(rollout([-1000, -1000], 0))
    estimator.estimate(rollout([-1000, 0], [0, 1]))
    assert estimator.center == 0
    targets = estimator.estimate(rollout([-999, -1001], 0, values=-1, next_values=-1))
    assert (estimator.center, estimator.scale, targets.values.ravel().tolist()) == (-2000, 1, [1, -1])
    estimator.estimate(rollout([5, 7], 0))
    assert estimator.center == -2000


def test_standardised_values_clip_no_rare_reward():
    estimator = StandardizedValues(Gae(0, 0), 0, Ranks())
    assert not estimator.estimate(rollout(np.zeros(1000), 0)).advantages.any()
    small, large = estimator.estimate(rollout([990, 1010], 1)).advantages.ravel()
    assert large / small == pytest.approx(1010 / 990)


def test_standardising_equal_advantages_gives_zeros():
    assert not standardized(np.full(65, 0.1, np.float32), np.ones(65, bool)).any()
    assert standardized(np.float32([1, 3, 99]), np.array([True, True, False]))[:2].tolist() == [-1, 1]


def losses(objective, ratios, advantages):
    log_probs = torch.tensor(ratios, dtype=torch.float64).log().float().requires_grad_()
    values, targets = torch.full((len(ratios),), 1.0), torch.full((len(ratios),), 3.0)
    distribution = SimpleNamespace(log_prob=lambda _: log_probs, entropy=lambda: values / 2)
    batch = Minibatch(None, None, values, torch.zeros_like(values), torch.tensor(advantages), targets)
    loss, terms = objective(Decision(distribution, values), batch)
    loss.backward()
    return loss.item(), {name: term.item() for name, term in terms.items()}, log_probs.grad.tolist()


def test_the_clipped_objective_by_hand():
    loss, terms, gradient = losses(Objective(0.2, 0.5, 0.1), [1.5, 0.5, 1.5, 1.1], [1.0, -1.0, -1.0, 2.0])
    assert terms["policy"] == pytest.approx(-(1.2 - 0.8 - 1.5 + 2.2) / 4)
    assert loss == pytest.approx(-0.275 + 0.5 * 4 - 0.1 * 0.5)
    assert gradient == pytest.approx([0, 0, 1.5 / 4, -2.2 / 4])
    assert terms["clip_fraction"] == 0.75


def test_the_policy_gradient_by_hand():
    _, terms, gradient = losses(Objective(None, 0.5, 0), [0.5, 0.25], [2.0, -1.0])
    assert terms["policy"] == pytest.approx(-(2 * math.log(0.5) - math.log(0.25)) / 2, abs=1e-6)
    assert gradient == [-1, 0.5]


def test_a_log_ratio_of_89_is_finite_and_counted():
    loss, terms, gradient = losses(Objective(0.2, 0.5, 0), [math.exp(89), 1.0], [-1.0, 1.0])
    assert np.isfinite([loss, *terms.values(), *gradient]).all()
    assert terms[OVERFLOWS] == 1
