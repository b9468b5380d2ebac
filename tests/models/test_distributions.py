import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.envs.spaces.actions import ActionLayout
from rlrun.models.distributions import ActionHead, Categorical, Gaussian
from rlrun.models.normalizer import Normalizer


def test_three_equal_logits_one_masked():
    logits = torch.zeros(1, 3, requires_grad=True)
    distribution = Categorical(logits, [3], torch.tensor([[True, False, True]]))
    assert distribution.entropy().item() == pytest.approx(0.693147)
    (distribution.entropy() + distribution.log_prob(torch.tensor([[0]]))).backward()
    assert logits.grad[0].tolist() == pytest.approx([0.5, 0, -0.5])


@given(st.lists(st.tuples(st.floats(-1e20, 1e20), st.booleans()), min_size=1, max_size=6), st.integers(0, 99))
def test_a_masked_action_is_never_chosen(choices, seed):
    logits, mask = (torch.tensor([column]) for column in zip(*choices, (1e25, False), (-1e20, True), strict=True))
    distribution = Categorical(logits, [mask.shape[1]], mask)
    noise = ActionLayout(spaces.Discrete(mask.shape[1])).noise(np.random.default_rng(seed), 1)
    assert mask[0, distribution.sample(None)] and mask[0, distribution.sample(torch.as_tensor(noise))]
    assert distribution.entropy().isfinite()


@settings(max_examples=25)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(0, 99))
def test_groups_of_choices_match_torch(sizes, seed):
    logits = torch.randn(4, sum(sizes), generator=torch.Generator().manual_seed(seed))
    ours, theirs = (
        Categorical(logits, sizes),
        [torch.distributions.Categorical(logits=g) for g in logits.split(sizes, 1)],
    )
    actions = ours.sample(None)
    torch.testing.assert_close(ours.log_prob(actions), sum(d.log_prob(actions[:, i]) for i, d in enumerate(theirs)))
    torch.testing.assert_close(ours.entropy(), sum(d.entropy() for d in theirs))


def test_samples_follow_the_probabilities():
    layout, probabilities = ActionLayout(spaces.Discrete(3)), torch.tensor([0.2, 0.3, 0.5])
    noise = torch.as_tensor(layout.noise(np.random.default_rng(0), 20_000))
    samples = Categorical(probabilities.log().expand(20_000, 3), [3]).sample(noise)
    assert (samples.flatten().bincount() / 20_000).tolist() == pytest.approx(probabilities.tolist(), abs=0.01)


def test_bits_and_gaussians_match_torch():
    outputs, bits = torch.tensor([[0.3, -2.0]]), torch.tensor([[1, 0]])
    ours, theirs = (
        ActionHead(ActionLayout(spaces.MultiBinary(2)), 0)(outputs, None),
        torch.distributions.Bernoulli(logits=outputs),
    )
    torch.testing.assert_close(ours.log_prob(bits), theirs.log_prob(bits.float()).sum(1))
    ours, theirs = (
        Gaussian(outputs, torch.tensor([0.5, -1])),
        torch.distributions.Normal(outputs, torch.tensor([0.5, -1]).exp()),
    )
    torch.testing.assert_close(ours.log_prob(bits), theirs.log_prob(bits).sum(1))
    torch.testing.assert_close(ours.entropy(), theirs.entropy().sum(1))


def test_log_std_is_bounded():
    distribution = Gaussian(torch.zeros(1, 2), torch.tensor([-110.0, 5000.0]))
    assert distribution.entropy().item() == pytest.approx(-5 + 2 + math.log(2 * math.pi * math.e), abs=1e-6)
    assert distribution.log_prob(torch.ones(1, 2)).isfinite()


@given(st.lists(st.integers(0, 9), min_size=1, max_size=5), st.floats(-1e4, 1e4))
def test_the_normalizer_matches_numpy_however_the_data_is_split(sizes, offset):
    data = np.random.default_rng(0).normal(offset, 3, (sum(sizes) + 2, 2))
    normalizer = Normalizer((2,))
    for part in np.split(data, np.cumsum(sizes)):
        normalizer.update(part, lambda sums: sums)
    np.testing.assert_allclose(normalizer.moments[1:], [data.mean(0), data.var(0)], rtol=1e-5, atol=1e-6)
