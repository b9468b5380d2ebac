"""Gymnasium's Pendulum-v1: a uniform rod of unit mass and length, with its angle measured from upright."""

import math

import numpy as np
from gymnasium import spaces

from rlrun.envs.compiled.definition import compiled_env

SECONDS = 0.05
MAX_TORQUE = 2.0
MAX_SPIN = 8.0
Observation = tuple[float, float, float]


def reset(state: np.ndarray, rng: np.random.Generator) -> Observation:
    """Start at any angle, slowly."""
    state[0] = rng.uniform(-math.pi, math.pi)
    state[1] = rng.uniform(-1.0, 1.0)
    return math.cos(state[0]), math.sin(state[0]), state[1]


def step(
    state: np.ndarray, action: np.ndarray, rng: np.random.Generator, g: float = 10.0
) -> tuple[Observation, float, bool]:
    """Apply a torque under gravity `g`."""
    angle = state[0]
    spin = state[1]
    torque = min(max(action[0], -MAX_TORQUE), MAX_TORQUE)
    from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
    cost = from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2
    spin = min(max(spin + (1.5 * g * math.sin(angle) + 3 * torque) * SECONDS, -MAX_SPIN), MAX_SPIN)
    angle += spin * SECONDS
    state[0] = angle
    state[1] = spin
    return (math.cos(angle), math.sin(angle), spin), -cost, False


_HIGH = np.array([1, 1, MAX_SPIN], np.float32)
Pendulum = compiled_env(
    reset,
    step,
    observation_space=spaces.Box(-_HIGH, _HIGH),
    action_space=spaces.Box(-MAX_TORQUE, MAX_TORQUE, (1,)),
    state_size=2,
    max_episode_steps=200,
)
