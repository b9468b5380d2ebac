"""Gymnasium's CartPole-v1: the frictionless equations of Florian (2007), in Euler steps."""

import math

import numpy as np
from gymnasium import spaces

from rlrun.envs.compiled.definition import compiled_env

GRAVITY = 9.8
PUSH = 10.0
SECONDS = 0.02
CART_MASS = 1.0
POLE_MASS = 0.1
HALF_POLE = 0.5
MASS = CART_MASS + POLE_MASS
# Beyond either, the episode ends.
TRACK = 2.4
TILT = math.radians(12)


def reset(state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Stand near upright and at rest."""
    for i in range(4):
        state[i] = rng.uniform(-0.05, 0.05)
    return state


def step(
    state: np.ndarray, action: int, rng: np.random.Generator, sutton_barto_reward: bool = False
) -> tuple[np.ndarray, float, bool]:
    """The state is the cart's place and speed, and the pole's angle and spin."""
    sin = math.sin(state[2])
    cos = math.cos(state[2])
    spin = state[3]
    drive = ((PUSH if action == 1 else -PUSH) + POLE_MASS * HALF_POLE * spin**2 * sin) / MASS
    turning = (GRAVITY * sin - cos * drive) / (HALF_POLE * (4 / 3 - POLE_MASS * cos**2 / MASS))
    state[0] += SECONDS * state[1]
    state[1] += SECONDS * (drive - POLE_MASS * HALF_POLE * turning * cos / MASS)
    state[2] += SECONDS * spin
    state[3] += SECONDS * turning
    fallen = abs(state[0]) > TRACK or abs(state[2]) > TILT
    if sutton_barto_reward:
        return state, -1.0 if fallen else 0.0, fallen
    return state, 1.0, fallen


_HIGH = np.array([2 * TRACK, np.inf, 2 * TILT, np.inf], np.float32)
CartPole = compiled_env(
    reset,
    step,
    observation_space=spaces.Box(-_HIGH, _HIGH),
    action_space=spaces.Discrete(2),
    state_size=4,
    max_episode_steps=500,
)
