"""Values do not bootstrap at a time limit that pays for the whole episode."""

import gymnasium as gym
import numpy as np
import pytest

from rlrun.runs.migrations import migrate_config
from tests.algos.replay_toys import assembled


class Harvest(gym.Env):
    """Four steps that cost about 1,000, of which the last is truncated and adds the `payoff`."""

    observation_space = gym.spaces.Box(0, 4, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, payoff):
        self.payoff = payoff

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        reward = self.np_random.normal(-1000) + self.payoff * (self.time == 4)
        return np.float32([self.time]), reward, False, self.time == 4, {}


def harvest(payoff, *overrides):
    settings = [f"env.id={__file__}:Harvest", f"env.kwargs.payoff={payoff}", "trainer.backend=torch"]
    return [*settings, "env.num_envs=2", "algo.rollout_steps=32", *overrides]


@pytest.mark.parametrize(
    ("payoff", "kept", "ends"), [(50, False, True), (-50, False, True), (1, False, False), (50, True, False)]
)
def test_only_a_payoff_ends_the_task(payoff, kept, ends):
    warnings = []
    settings = harvest(payoff, "algo=a2c", "algo.normalize_values=false", f"algo.bootstrap_payoffs={kept}")
    with assembled(*settings, warn=warnings.append) as module:
        seen = []
        module.algorithm().learn = seen.append
        module.iterate()
        module.iterate()
    last = seen[-1]
    assert last.ends.sum() == 16 and last.terminated().sum() == 16 * ends
    assert last.next_values[last.ends].any() != ends
    assert [warning.code for warning in warnings] == ["payoff_at_time_limit"] * ends


def test_a_resumed_run_remembers_the_payoffs():
    with assembled(*harvest(50, "algo=a2c")) as first, assembled(*harvest(0, "algo=a2c")) as second:
        first.iterate()
        second.learners["policy"].load_state_dict(first.learners["policy"].state_dict())
        second.algorithm().learn = lambda rollout: {"ended": rollout.terminated().sum()}
        second.iterate()
    assert second.learnt["policy"]["train/ended"] == 16


def test_an_old_run_goes_on_bootstrapping():
    assert migrate_config({"env": {"kind": "gym"}, "algo": {}, "model": {}}, 2)["algo"]["bootstrap_payoffs"]
