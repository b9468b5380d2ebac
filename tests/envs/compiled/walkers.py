"""Compiled envs for the tests, sound and flawed."""

import math

import numpy as np
from gymnasium import spaces

import rlrun

NONE, NAN_OBS, NAN_REWARD, SHORT, OUTSIDE, RAISES = range(6)


def reset(state, rng):
    state[0] = rng.uniform(-1, 1)
    return state[:3]


def step(state, action, rng, flaw=NONE, gain=1.0):
    """A walk with noise. A flaw shows in the sixth step of the episodes that pass 2."""
    state[0] += gain * (action - 2) + 0.3 * rng.standard_normal() + 0.01 * rng.integers(0, 3)
    state[1] += 1
    state[2] = state[0] / 2
    shown = flaw if state[1] == 6 and state[0] > 2 else NONE
    if shown == NAN_OBS:
        state[2] = math.nan
    if shown == OUTSIDE:
        state[3] = 1
    if shown == RAISES:
        raise ValueError("too far")
    return state[: 2 if shown == SHORT else 3], math.nan if shown == NAN_REWARD else -abs(state[0]), state[0] < -2


Walker = rlrun.compiled_env(
    reset,
    step,
    observation_space=spaces.Box(-np.inf, np.inf, (3,)),
    action_space=spaces.Discrete(3, start=1),
    state_size=3,
    max_episode_steps=9,
)


def grid_reset(state, rng):
    return 0


def grid_step(state, action, rng):
    state[0] += action[0] + action[1]
    state[1] += 1
    return min(int(state[0]), 4), 1, state[0] >= 4, state[1] >= 3


Grid = rlrun.compiled_env(
    grid_reset, grid_step, observation_space=spaces.Discrete(5), action_space=spaces.MultiBinary(2), state_size=2
)


def far_step(state, action, rng, hangs=False):
    if hangs and rng.random() < 1e-4:
        print("looping")
        while rng.random() < 2:
            state[0] += 1
    return state, action - 10**8, False


def far_reset(state, rng):
    return state


Far = rlrun.compiled_env(
    far_reset,
    far_step,
    observation_space=spaces.Box(-np.inf, np.inf, (1,)),
    action_space=spaces.Discrete(3, start=10**8),
    state_size=1,
    max_episode_steps=10,
)
