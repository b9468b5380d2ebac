"""What a Normalizer gives for features of any size, constant ones and rare ones."""

import numpy as np
import pytest
import torch

from rlrun.models.normalizer import CLIP, Normalizer


def fitted(*batches, epsilon=None):
    normalizer = Normalizer((1,))
    normalizer.use_epsilon(epsilon)
    for batch in batches:
        normalizer.update(np.float32(batch), lambda sums: sums)
    return lambda values: normalizer(torch.from_numpy(np.float32(values))[:, None])[:, 0].numpy()


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1.0, 1e13])
@pytest.mark.parametrize("shift", [0.0, -1e5])
def test_a_feature_of_any_size_is_standardised(scale, shift):
    plain = np.random.default_rng(0).standard_normal(50_000)
    values = (plain + shift) * scale
    np.testing.assert_allclose(fitted(*np.split(values, 2))(values), (plain - plain.mean()) / plain.std(), atol=0.02)


def test_without_statistics_everything_is_zero():
    assert not fitted()([1e19, -3.0]).any()
    assert not fitted([])([1e19, -3.0]).any()


@pytest.mark.parametrize("constant", [0.0, 1e-6, 0.1, 101_325.3, 1e19])
def test_a_constant_gives_zero_even_with_rounding_noise_or_once_it_moves(constant):
    constant = np.float32(constant)
    noisy = np.resize([constant, np.nextafter(constant, np.inf), np.nextafter(constant, -np.inf)], 100_000)
    for seen in (np.full(100_000, constant), noisy):
        assert not fitted(seen, seen)([*noisy[:3], 1.5 * constant + 1]).any()


@pytest.mark.parametrize(("off", "on"), [(0.0, 1.0), (0.0, 1e-9), (300.0, 301.0)])
def test_a_rare_flag_is_bounded(off, on):
    assert fitted([off] * 9_999, [on])([off, on]) == pytest.approx([-0.01, CLIP], abs=2e-3)


def test_with_an_epsilon_it_starts_as_the_identity():
    assert fitted(epsilon=1e-8)([3.0]) == [3.0]
    assert fitted([-1e-4, 1e-4], epsilon=1e-8)([1e-4]) == pytest.approx([0.5**0.5])
