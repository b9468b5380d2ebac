"""The shipped compiled envs against Gymnasium's own, step for step."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.config.compiled_envs import SHIPPED, obstacle
from rlrun.config.sections.env import GymEnv
from rlrun.envs.factory import EnvFactory
from rlrun.training.tasks.compiled import CompiledFactory

SETTINGS = {"sutton_barto_reward": True, "g": 3.7, "goal_velocity": 0.03}
# Where a state may lie, as far as an episode can get.
REACH = {
    "CartPole-v1": [2.4, 3, 0.2, 3],
    "Pendulum-v1": [20, 8],
    "Acrobot-v1": [np.pi, np.pi, 4 * np.pi, 9 * np.pi],
    "MountainCar-v0": [1.2, 0.07],
    "MountainCarContinuous-v0": [1.2, 0.07],
}
# Compiling takes seconds, so those that no other test compiles run as plain Python, unless slow tests are asked for.
CASES = [(env_id, False) for env_id in SHIPPED]
CASES += [pytest.param(env_id, True, marks=[pytest.mark.slow] * ("Mountain" in env_id)) for env_id in SHIPPED]


@functools.cache
def pair(env_id, compiled=True, with_settings=False):
    kwargs = {name: SETTINGS[name] for name in SHIPPED[env_id].settings if with_settings}
    own = CompiledFactory(EnvFactory(env_id, kwargs)) if compiled else EnvFactory(SHIPPED[env_id].own, kwargs)
    return own(), gym.make(env_id, disable_env_checker=True, **kwargs)


def assert_same_step(own, theirs, action):
    ours, expected = own.step(action), theirs.step(action)
    assert ours[0].dtype == expected[0].dtype
    np.testing.assert_allclose([*ours[0], ours[1]], [*expected[0], expected[1]], rtol=1e-5, atol=1e-5)
    assert ours[2:] == expected[2:]
    return ours[2] or ours[3]


@pytest.mark.parametrize(("env_id", "compiled"), CASES)
@settings(max_examples=3)
@given(st.integers(0, 2**63 - 1))
def test_a_seed_and_actions_give_the_same_episode(env_id, compiled, seed):
    own, theirs = pair(env_id, compiled)
    assert (own.observation_space, own.action_space) == (theirs.observation_space, theirs.action_space)
    np.testing.assert_allclose(own.reset(seed=seed)[0], theirs.reset(seed=seed)[0], atol=1e-7)
    theirs.action_space.seed(seed)
    while not assert_same_step(own, theirs, theirs.action_space.sample()):
        # Gymnasium rounds to float32 in places, which chaos would amplify.
        np.testing.assert_allclose(own.state, theirs.unwrapped.state, atol=1e-6)
        own.state = theirs.unwrapped.state


@pytest.mark.parametrize(("env_id", "compiled"), CASES)
@settings(max_examples=60)
@given(st.lists(st.floats(-1, 1), min_size=5, max_size=5), st.booleans())
def test_any_state_and_action_give_the_same_step(env_id, compiled, draws, with_settings):
    own, theirs = pair(env_id, compiled, with_settings)
    own.reset(seed=0)
    theirs.reset(seed=0)
    own.state = theirs.unwrapped.state = np.multiply(draws[: len(own.state)], REACH[env_id]) * 0.999
    space = own.action_space
    is_box = isinstance(space, gym.spaces.Box)
    assert_same_step(own, theirs, np.float32([3 * draws[-1]]) if is_box else int(abs(draws[-1]) * (space.n - 0.01)))


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("env_id", SHIPPED)
def test_each_is_an_ordinary_gymnasium_env_that_may_stand_in(env_id):
    check_env(pair(env_id, False)[0], skip_render_check=True)
    assert obstacle(GymEnv(id=env_id)) is None
