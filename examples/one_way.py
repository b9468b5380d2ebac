"""A graph whose data lies in its edges alone: visit 11 stops, where each direction has its own travel time.

python -m rlrun model=graph_attn env.id=./examples/one_way.py:OneWay total_steps=20000
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class OneWay(gym.Env):
    """Each step drives to a stop that has not been visited, and costs the travel time."""

    def __init__(self, stops=11):
        self.stops = stops
        self.action_space = spaces.Discrete(stops)
        self.observation_space = spaces.Dict(
            edges=spaces.Box(0.0, 1.0, (stops, stops, 1)),  # the time from the row's stop to the column's
            action_mask=spaces.MultiBinary(stops),
            current=spaces.Discrete(stops),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.times = self.np_random.random((self.stops, self.stops), dtype=np.float32)
        self.current = 0
        self.waiting = np.arange(self.stops) != self.current
        return self.observe(), {}

    def step(self, action):
        reward = -float(self.times[self.current, action])
        self.current = int(action)
        self.waiting[action] = False
        return self.observe(), reward, not self.waiting.any(), False, {}

    def observe(self):
        return {"edges": self.times[..., None], "action_mask": self.waiting.astype(np.int8), "current": self.current}
