"""Gymnasium's MountainCar-v0 and MountainCarContinuous-v0: the car of Moore's thesis (1990), on the curve sin 3x."""

import math

import numpy as np
from gymnasium import spaces

from rlrun.envs.compiled.definition import compiled_env

WALL = -1.2
END = 0.6
MAX_SPEED = 0.07
GRAVITY = 0.0025
Result = tuple[np.ndarray, float, bool]


def reset(state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The state is the car's place and speed."""
    state[0] = rng.uniform(-0.6, -0.4)
    return state


def drive(state: np.ndarray, push: float) -> None:
    """Move the car for one step."""
    speed = min(max(state[1] + (push - GRAVITY * math.cos(3 * state[0])), -MAX_SPEED), MAX_SPEED)
    state[0] = min(max(state[0] + speed, WALL), END)
    state[1] = max(speed, 0.0) if state[0] == WALL else speed


def step(state: np.ndarray, action: int, rng: np.random.Generator, goal_velocity: float = 0.0) -> Result:
    """Push left, not at all, or right."""
    drive(state, 0.001 * (action - 1))
    return state, -1.0, state[0] >= 0.5 and state[1] >= goal_velocity


def continuous_step(
    state: np.ndarray, action: np.ndarray, rng: np.random.Generator, goal_velocity: float = 0.0
) -> Result:
    """Push with a force from -1 to 1."""
    drive(state, 0.0015 * min(max(action[0], -1.0), 1.0))
    arrived = state[0] >= 0.45 and state[1] >= goal_velocity
    return state, (100.0 if arrived else 0.0) - 0.1 * action[0] ** 2, arrived


_SEEN = spaces.Box(np.array([WALL, -MAX_SPEED], np.float32), np.array([END, MAX_SPEED], np.float32))
MountainCar = compiled_env(
    reset, step, observation_space=_SEEN, action_space=spaces.Discrete(3), state_size=2, max_episode_steps=200
)
MountainCarContinuous = compiled_env(
    reset,
    continuous_step,
    observation_space=_SEEN,
    action_space=spaces.Box(-1, 1, (1,)),
    state_size=2,
    max_episode_steps=999,
)
