"""A compiled env: row across a river to a jetty, against a current that varies.

    python -m rlrun env.id=./examples/boat.py:Boat env.vectorization=compiled

Without `env.vectorization=compiled` the same functions run as plain Python.
"""

import math

import numpy as np
from gymnasium import spaces

import rlrun

SPEED = 0.05
JETTY = 0.1  # half its width


def observe(state):
    across, along, flow = state
    return across, along, flow / SPEED


def reset(state, rng, current=0.03):
    """The state is how far across the boat is, how far downstream of the jetty, and the river's speed."""
    state[1] = rng.uniform(-0.5, 0.5)
    state[2] = rng.uniform(0, current)
    return observe(state)


def step(state, action, rng, gusts=0.005):
    heading = action[0]
    # The river is fastest in its middle.
    drift = state[2] * math.sin(math.pi * state[0]) + rng.normal(0, gusts)
    state[0] += SPEED * math.cos(heading)
    state[1] += SPEED * math.sin(heading) + drift
    if state[0] < 1:
        return observe(state), -0.01, False
    miss = abs(state[1])
    return observe(state), 1.0 if miss < JETTY else -miss, True


Boat = rlrun.compiled_env(
    reset,
    step,
    observation_space=spaces.Box(-np.inf, np.inf, (3,)),
    action_space=spaces.Box(-1.5, 1.5, (1,)),
    state_size=3,
    max_episode_steps=100,
)
