import numpy as np
import pytest

from rlrun.collect.step_collector import colored


@pytest.mark.parametrize("steps", [1, 7, 64])
@pytest.mark.parametrize("beta", [0.5, 1.0])
def test_each_number_stays_standard_normal(steps, beta):
    # The filter is linear, so the identity's image gives each step's variance exactly.
    assert np.square(colored(np.eye(steps), beta)).sum(1) == pytest.approx(np.ones(steps), rel=1e-5)


@pytest.mark.parametrize("beta", [0.0, 0.5, 1.0])
def test_the_power_falls_with_the_frequency(beta):
    noise = colored(np.random.default_rng(0).standard_normal((128, 2000)), beta)
    power = np.square(np.abs(np.fft.rfft(noise, axis=0))).mean(1)[1:]
    assert np.polyfit(np.log(np.arange(1, 65)), np.log(power), 1)[0] == pytest.approx(-beta, abs=0.02)
