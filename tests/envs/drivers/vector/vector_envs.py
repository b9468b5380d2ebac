"""Vector envs whose true transitions are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv


class Walk(gym.Env):
    """Shows [its step, the episode's length]. A step pays its number, and episodes of even length are truncated."""

    observation_space = spaces.Box(0, 100, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, length=None, mask=None, fault=None):
        self.fixed, self.mask, self.fault = length, mask, fault
        self.steps = 0
        self.bonus = 0.0
        if mask == "obs":
            self.observation_space = spaces.Dict(at=self.observation_space, action_mask=spaces.MultiBinary(3))
        if mask == "method":
            self.action_masks = self.legal

    def legal(self):
        return (np.arange(3) == self.time % 3) & (self.time < self.length)

    def shown(self, **info):
        obs = np.array([self.time, self.length], np.float32)
        if self.mask == "obs":
            return {"at": obs, "action_mask": self.legal().astype(np.int8)}, info
        return obs, info | ({"action_mask": self.legal()} if self.mask == "info" else {})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, self.fixed or int(self.np_random.integers(1, 7))
        return self.shown(time=-1)

    def step(self, action):
        assert self.time < self.length
        assert not self.mask or self.legal()[action]
        self.time += 1
        self.steps += 1
        obs, info = self.shown(time=self.time, one=1)
        if self.fault and self.steps == 9:
            if self.fault == "raise":
                raise RuntimeError("the motor is gone")
            obs[1] = np.nan
        over = self.time == self.length
        return obs, self.time + self.bonus, over and self.length % 2 == 1, over and self.length % 2 == 0, info


def walks(num_envs, mode="NextStep", lengths=None, mask=None, fault=None):
    """A `fault` comes in copy 2."""
    own = [(lengths[index] if lengths else None, mask, fault if index == 2 else None) for index in range(num_envs)]
    return SyncVectorEnv([lambda one=one: Walk(*one) for one in own], autoreset_mode=mode, copy=False)


def three_walks(**kwargs):
    return SyncVectorEnv([lambda: Walk(**kwargs)] * 3)


def mislabelled(num_envs, mode, label):
    env = walks(num_envs, mode)
    env.metadata = {"autoreset_mode": AutoresetMode(label)} if label else {}
    env.step = lambda actions, step=env.step: (*step(actions)[:4], {}) if label == "SameStep" else step(actions)
    return env


class Dice(VectorEnv):
    """Written as one batch. Unless it is `seeded`, its rolls ignore the seed."""

    single_observation_space = spaces.Discrete(6)
    single_action_space = spaces.Dict(guess=spaces.Discrete(6), stake=spaces.Box(0, 1, (1,)))

    def __init__(self, num_envs=2, seeded=True, declared=True):
        self.num_envs, self.seeded = num_envs, seeded
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP} if declared else {}
        self.scale = 1.0

    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed if self.seeded else None)
        self.over = np.zeros(self.num_envs, bool)
        self.shown = self.rng.integers(6, size=self.num_envs)
        return self.shown, {}

    def step(self, actions):
        # A step that only resets pays what no real one does.
        rewards = np.where(self.over, 1e6, self.scale * (actions["guess"] == self.shown) * actions["stake"][:, 0])
        self.shown = self.rng.integers(6, size=self.num_envs)
        self.over = ~self.over & (self.shown == 0)
        return self.shown, rewards, self.over, np.zeros(self.num_envs, bool), {}
