"""A cue in noisy frames, for the tests of learning from pixels."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class NoisyCue(gym.Env):
    """One cell of a 6×6 grid is lit. Naming its row and naming its column pay a half each, so chance is 1/6."""

    observation_space = spaces.Box(0, 255, (48, 40), np.uint8)
    action_space = spaces.MultiDiscrete([6, 6])

    def __init__(self, steps=1, noise=100):
        self.steps = steps
        self.noise = noise

    def frame(self):
        self.cue = row, column = self.np_random.integers(6, size=2)
        frame = self.np_random.integers(self.noise, size=(48, 40), dtype=np.uint8)
        frame[8 * row + 1 : 8 * row + 7, 6 * column + 2 : 6 * column + 8] = 255
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.frame(), {}

    def step(self, action):
        reward = float(np.mean(action == self.cue))
        self.time += 1
        return self.frame(), reward, self.time == self.steps, False, {}
