"""Envs with Tuple and Dict actions."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Order(gym.Env):
    """Name the cue's sign, and order 25 + 20 × cue. Side 1 is illegal at even steps, flag 1 always."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Dict(
        order=spaces.Tuple((spaces.Discrete(3, start=-1), spaces.Box(0, 50, (1,), np.float32))),
        flags=spaces.MultiBinary(2),
    )

    def __init__(self, masked=True):
        self.masked = masked

    def show(self):
        self.cue = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        self.mask = {"order": ([1, 1, self.time % 2], None), "flags": [1, 0]}
        return self.cue, {"action_mask": self.mask} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert action in self.action_space, action
        side, amount = action["order"]
        assert not self.masked or ((side < 1 or self.time % 2) and not action["flags"][1]), "illegal"
        reward = float(side == int(self.cue[0] > 0) - 1) - abs(amount[0] - 25 - 20 * self.cue[0]) / 20
        self.time += 1
        obs, info = self.show()
        return obs, float(reward), False, self.time == 7, info


class Pair(gym.Env):
    """Two parts of one kind; each pays for its own value."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, kind):
        part = {"choices": spaces.Discrete(3), "amounts": spaces.Box(0, 2, (), np.float32)}[kind]
        self.action_space = spaces.Dict(up=part, down=part)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        assert action in self.action_space, action
        return self.reset()[0], float(action["up"] - action["down"]), True, False, {}
