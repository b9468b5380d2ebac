"""A loaded policy warns once of each way in which it is used otherwise than it was trained."""

import warnings

import numpy as np
import pytest
from gymnasium import spaces

import rlrun
from rlrun.diagnosis.ranges import UsualValues
from rlrun.envs.spaces.spec import PolicySpec
from tests.diagnosis import cases

TINY = ["algo=a2c", "env.num_envs=2", "total_steps=96", "trainer.backend=torch"]


def warned(policy, observations, reset_every=None):
    with warnings.catch_warnings(record=True, action="always") as found:
        for step, obs in enumerate(observations):
            if reset_every and step % reset_every == 0:
                policy.reset()
            policy.act(np.float32(obs))
    assert all(warning.filename == __file__ for warning in found)
    return [str(warning.message) for warning in found]


def test_a_memory_that_is_not_reset_is_warned_of_once(train):
    run = train(*cases.env("Cue"), "model.memory=gru", *TINY)
    episodes = np.zeros((220, 2))
    assert warned(rlrun.load_policy(run.dir), episodes, reset_every=20) == []
    for steps, reset_every in ((60, None), (220, 1_000)):
        (message,) = warned(rlrun.load_policy(run.dir), episodes[:steps], reset_every)
        assert "reset()" in message and "about 20" in message


@pytest.mark.parametrize("model", [[], cases.model("Net")])
def test_an_observation_in_other_units_is_warned_of_once(train, model):
    policy = rlrun.load_policy(train(*cases.env("Homing"), *model, *TINY).dir)
    assert warned(policy, [[-4], [0], [4]]) == []
    (message,) = warned(policy, [[1000], [2000]])
    assert "obs[0] is 1000, and in training it lay between" in message and "between -4 and 4" not in message


@pytest.mark.parametrize(
    ("declared", "trained", "value", "odd"),
    [
        (np.inf, (-1, 1), 1000, True),
        (np.inf, (-1, 1), 15, False),
        (np.inf, (285, 300), 20, True),
        (np.inf, (1, 1), 1000, True),
        (np.inf, (0, 0), 1000, False),
        (np.inf, None, 1000, False),
        (1, None, 1000, True),
        (1e6, (0, 1), 1000, True),
        (50, (0, 1), 50, False),
    ],
)
def test_far_outside_is_measured_by_the_range_of_training(declared, trained, value, odd):
    spec = PolicySpec(spaces.Box(-declared, declared, (1,), np.float32), spaces.Discrete(2))
    usual = UsualValues(spec, {"obs": np.reshape(trained, (2, 1))} if trained else {})
    assert bool(usual.oddity({"obs": np.float32([[value]])})) == odd
