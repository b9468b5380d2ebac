"""Gymnasium's Acrobot-v1: the two-link pendulum of Sutton and Barto's book, in Runge-Kutta steps.

Each link has unit mass, length and moment of inertia, with its mass at its middle. Angles of 0 hang straight down.
"""

import math

import numpy as np
from gymnasium import spaces

from rlrun.envs.compiled.definition import compiled_env

GRAVITY = 9.8
SECONDS = 0.2
MAX_SHOULDER_SPIN = 4 * math.pi
MAX_ELBOW_SPIN = 9 * math.pi
ELBOW_INERTIA = 1.25
Motion = tuple[float, float, float, float]  # the shoulder's and the elbow's angles, then their spins
Observation = tuple[float, float, float, float, float, float]


def rates(motion: Motion, torque: float) -> Motion:
    """The derivative of the two angles and their angular velocities."""
    shoulder, elbow, shoulder_spin, elbow_spin = motion
    shoulder_inertia = 3.5 + math.cos(elbow)
    coupling = ELBOW_INERTIA + 0.5 * math.cos(elbow)
    bend = 0.5 * math.sin(elbow)
    outer_weight = 0.5 * GRAVITY * math.sin(shoulder + elbow)
    coriolis = bend * elbow_spin * (elbow_spin + 2 * shoulder_spin)
    # The equations of motion, as a symmetric 2 × 2 matrix of inertias times the accelerations.
    on_shoulder = coriolis - 1.5 * GRAVITY * math.sin(shoulder) - outer_weight
    on_elbow = torque - bend * shoulder_spin**2 - outer_weight
    determinant = shoulder_inertia * ELBOW_INERTIA - coupling**2
    return (
        shoulder_spin,
        elbow_spin,
        (ELBOW_INERTIA * on_shoulder - coupling * on_elbow) / determinant,
        (shoulder_inertia * on_elbow - coupling * on_shoulder) / determinant,
    )


def moved(start: Motion, rate: Motion, seconds: float) -> Motion:
    """The motion after `seconds` at a constant rate."""
    return (
        start[0] + seconds * rate[0],
        start[1] + seconds * rate[1],
        start[2] + seconds * rate[2],
        start[3] + seconds * rate[3],
    )


def observe(state: np.ndarray) -> Observation:
    """Each angle's cosine and sine, and the angular velocities."""
    return math.cos(state[0]), math.sin(state[0]), math.cos(state[1]), math.sin(state[1]), state[2], state[3]


def reset(state: np.ndarray, rng: np.random.Generator) -> Observation:
    """Hang near rest."""
    for i in range(4):
        state[i] = np.float32(rng.uniform(-0.1, 0.1))  # rounded as Gymnasium's is, since the motion is chaotic
    return observe(state)


def step(state: np.ndarray, action: int, rng: np.random.Generator) -> tuple[Observation, float, bool]:
    """Apply a torque of -1, 0 or 1 for one Runge-Kutta step."""
    start = (state[0], state[1], state[2], state[3])
    torque = action - 1.0
    first = rates(start, torque)
    second = rates(moved(start, first, SECONDS / 2), torque)
    third = rates(moved(start, second, SECONDS / 2), torque)
    fourth = rates(moved(start, third, SECONDS), torque)
    for i in range(4):
        state[i] += SECONDS / 6 * (first[i] + 2 * second[i] + 2 * third[i] + fourth[i])
    for i in range(2):
        state[i] = (state[i] + math.pi) % (2 * math.pi) - math.pi
    state[2] = min(max(state[2], -MAX_SHOULDER_SPIN), MAX_SHOULDER_SPIN)
    state[3] = min(max(state[3], -MAX_ELBOW_SPIN), MAX_ELBOW_SPIN)
    is_up = -math.cos(state[0]) - math.cos(state[0] + state[1]) > 1
    return observe(state), 0.0 if is_up else -1.0, is_up


_HIGH = np.array([1, 1, 1, 1, MAX_SHOULDER_SPIN, MAX_ELBOW_SPIN], np.float32)
Acrobot = compiled_env(
    reset,
    step,
    observation_space=spaces.Box(-_HIGH, _HIGH),
    action_space=spaces.Discrete(3),
    state_size=4,
    max_episode_steps=500,
)
