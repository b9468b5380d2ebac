import numba
import numpy as np
import pytest

from rlrun.kernels import elementary


def mapped(function, values):
    @numba.njit(fastmath={"contract", "reassoc"})
    def each(values):
        results = np.empty_like(values)
        for i in range(len(values)):
            results[i] = function(values[i])
        return results

    return each(np.asarray(values, np.float32))


def test_exp_is_numpys_to_the_rounding_of_its_argument():
    values = np.random.default_rng(0).uniform(-86, 88, 20_000).astype(np.float32)
    values[:10_000] /= 100
    error = mapped(elementary.exp, values) / np.exp(values.astype(np.float64)) - 1
    assert (abs(error) < 2e-7 * (1 + abs(values))).all()


def test_log_is_numpys():
    values = np.exp(np.random.default_rng(0).uniform(-80, 80, 20_000) / np.repeat([1, 100], 10_000)).astype(np.float32)
    assert mapped(elementary.log, values) == pytest.approx(np.log(values.astype(np.float64)), rel=5e-7)


def test_masked_logits_get_no_probability_and_nan_passes_through():
    values = [0, -1e30, -np.inf, np.nan]
    np.testing.assert_array_equal(mapped(elementary.exp, values * 32), [1, 0, 0, np.nan] * 32)
    np.testing.assert_array_equal(mapped(elementary.log, [1, np.nan] * 64), [0, np.nan] * 64)
