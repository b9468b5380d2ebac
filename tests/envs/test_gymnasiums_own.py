"""The shorter way to step Gymnasium's own envs gives what they give to a plain loop with ints."""

import gymnasium as gym
import numpy as np
import pytest

from rlrun.envs.factory import EnvFactory
from rlrun.envs.group import EnvGroup, FaultPolicy
from rlrun.envs.spaces.actions import ActionLayout
from rlrun.envs.spaces.spec import SOLE_POLICY


@pytest.mark.parametrize("name", ["CartPole-v1", "MountainCar-v0", "Acrobot-v1", "FrozenLake-v1", "LunarLander-v3"])
def test_an_episode_is_that_of_a_plain_loop(name):
    if name.startswith("Lunar"):
        pytest.importorskip("Box2D")
    envs, plain = EnvGroup(EnvFactory(name), 1, lambda *_: 7, FaultPolicy()), gym.make(name)
    envs.start()
    plain.reset(seed=7)
    for action in np.random.default_rng(0).integers(plain.action_space.n, size=200).tolist():
        envs.step({SOLE_POLICY: np.array([[action]])}, [0])
        obs, reward, terminated, truncated, _ = plain.step(action)
        assert envs.buffers["policy"].reward[0] == np.float32(reward)
        assert bool(envs.finished) == (terminated or truncated)
        if envs.finished:
            break
        assert np.array_equal(envs.buffers["policy"].obs["obs"][0], obs)


def test_a_users_wrapper_gets_an_int():
    seen = []

    class Noting(gym.ActionWrapper):
        def action(self, action):
            seen.append(type(action))
            return action

    envs = EnvGroup(lambda: Noting(gym.make("CartPole-v1")), 1, lambda *_: 0, FaultPolicy())
    envs.start()
    envs.step({SOLE_POLICY: np.array([[1]])}, [0])
    assert seen == [int]


def test_actions_for_a_box_from_minus_one_to_one_are_only_clipped():
    actions = np.array([[-3, 0.25], [0.5, 2]], np.float32)
    given = ActionLayout(gym.spaces.Box(-1, 1, (2, 1))).for_env(actions)
    assert given.dtype == np.float32 and given.tolist() == [[[-1], [0.25]], [[0.5], [1]]]
    assert actions[0, 0] == -3
