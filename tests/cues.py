"""Cues to see in noisy frames, and to remember."""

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


class DelayedCue(gym.Env):
    """The first observation shows one of `cues`, and naming it after `delay` blank steps pays 1.

    Action 0 waits, and is the only legal one until then; at the end it is the only illegal one.
    """

    def __init__(self, delay=20, cues=2, frames=False, time_limit=False):
        self.delay = delay
        self.time_limit = time_limit
        shape = (cues + 1, 4, 4) if frames else (cues + 1,)
        self.observation_space = spaces.Box(0, 1, shape, np.float32)
        self.action_space = spaces.Discrete(cues + 1)

    def seen(self):
        obs = np.zeros(self.observation_space.shape, np.float32)
        obs[self.cue] = self.time == 0
        obs[0] = self.time == self.delay
        return obs, {"action_mask": (np.arange(self.action_space.n) > 0) == (self.time == self.delay)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.cue = self.np_random.integers(1, self.action_space.n)
        return self.seen()

    def step(self, action):
        assert self.seen()[1]["action_mask"][action], "an illegal action"
        self.time += 1
        obs, info = self.seen()
        over = self.time > self.delay
        return obs, float(action == self.cue), over and not self.time_limit, over and self.time_limit, info
