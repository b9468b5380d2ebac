"""Your own graph as a Gymnasium env: a courier collects parcels that pile up at 11 sites.

python -m rlrun model=graph_attn env.id=./examples/courier.py:Courier total_steps=20000
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SITES = 11
TRIPS = 10


class Courier(gym.Env):
    """Each step drives to another site, and earns the parcels there less the distance."""

    def __init__(self):
        self.action_space = spaces.Discrete(SITES)
        self.observation_space = spaces.Dict(
            nodes=spaces.Box(0.0, 1.0, (SITES, 3)),  # x, y, parcels waiting
            action_mask=spaces.MultiBinary(SITES),
            current=spaces.Discrete(SITES),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.nodes = self.np_random.random((SITES, 3), dtype=np.float32)
        self.current = int(self.np_random.integers(SITES))
        self.trips = 0
        return self.observe(), {}

    def step(self, action):
        distance = np.linalg.norm(self.nodes[action, :2] - self.nodes[self.current, :2])
        reward = float(self.nodes[action, 2] - distance)
        self.nodes[action, 2] = 0.0
        self.nodes[:, 2] = np.minimum(self.nodes[:, 2] + 0.05, 1.0)
        self.current = int(action)
        self.trips += 1
        return self.observe(), reward, False, self.trips == TRIPS, {}

    def observe(self):
        elsewhere = np.arange(SITES) != self.current
        return {"nodes": self.nodes.copy(), "action_mask": elsewhere.astype(np.int8), "current": self.current}
