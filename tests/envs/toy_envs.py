"""Small envs, healthy and faulty. They need no torch, which each async worker would have to import."""

import os
import signal
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Guess(gym.Env):
    """Reward 1 for the action that obs[0]'s sign points to."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=10, scale=1.0, reward_scale=1.0, reuse=False, log=None, api_key=None):
        self.length, self.scale, self.reward_scale, self.reuse, self.log = length, scale, reward_scale, reuse, log
        self.obs, self.calls, self.episodes = np.zeros(4, np.float32), 0, 0

    def observe(self):
        self.obs[:] = self.scale * self.np_random.uniform(-1, 1, 4)
        return self.obs if self.reuse else self.obs.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.episodes = 0, self.episodes + 1
        if self.log:
            with open(self.log, "a") as file:
                print(seed, file=file)
        return self.observe(), {}

    def step(self, action):
        assert self.time != self.length, "stepped after the end"
        self.time, self.calls = self.time + 1, self.calls + 1
        reward = self.reward_scale * float(action == (self.obs[0] > 0))
        return self.observe(), reward, self.time == self.length, False, {}


class Faulty(Guess):
    """Goes wrong at its step call number `at`, or with `every`, at each multiple of it."""

    def __init__(self, fault, at=45, every=False, **kwargs):
        super().__init__(**kwargs)
        self.fault, self.at, self.every = fault, at, every

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        if not (self.calls % self.at == 0 if self.every else self.calls == self.at):
            return obs, reward, terminated, truncated, info
        if self.fault == "raises":
            raise ZeroDivisionError("the simulator broke")
        if self.fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "hangs":
            time.sleep(600)
        if self.fault == "four_values":
            return obs, reward, terminated, info
        spoiled = {"nan_obs": np.nan, "inf_obs": -np.inf, "huge_obs": 1e300}
        if self.fault in spoiled:
            obs = obs.astype(np.float64)
            obs[2] = spoiled[self.fault]
        obs = {"short_obs": obs[:1], "narrow_obs": obs[:3], "none_obs": None}.get(self.fault, obs)
        rewards = {"nan_reward": np.nan, "huge_reward": 1e30, "no_reward": None, "two_rewards": np.ones(2)}
        reward = (rewards | {"boxed_reward": np.array([reward])}).get(self.fault, reward)
        terminated = {"no_flag": None}.get(self.fault, terminated)
        masks = {"no_action": [0, 0], "long_mask": [1, 1, 1], "nan_mask": [1, np.nan]}
        return obs, reward, terminated, truncated, {"action_mask": masks[self.fault]} if self.fault in masks else {}


class Diverging(Guess):
    """In one episode of ten, by its seed, obs[2] grows until it is NaN."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.doomed = self.np_random.random() < 0.1
        return result

    def step(self, action):
        obs, *rest = super().step(action)
        if self.doomed:
            obs[2] = 0.4 * 1000.0**self.time if self.time < 7 else np.nan
        return obs, *rest


class Unseeded(Guess):
    def observe(self):
        return np.frombuffer(os.urandom(4), np.uint8).astype(np.float32) / 255


class Constant(gym.Env):
    """Reward 1 at every step."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, length=5, truncate=False, box=False):
        self.length, self.truncate = length, truncate
        self.action_space = spaces.Box(-1, 1, (2,), np.float32) if box else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.time += 1
        end = self.time == self.length
        return np.full(2, 0.5, np.float32), 1.0, end and not self.truncate, end and self.truncate, {}


class Aim(Constant):
    """Rewards Box actions near `target`, and insists that they lie in the space."""

    def __init__(self, low=-1.0, high=1.0, target=0.3):
        self.length, self.truncate, self.target = 1, False, target
        self.action_space = spaces.Box(float(low), float(high), (1,), np.float32)

    def step(self, action):
        assert self.action_space.contains(action)
        obs, _, *rest = super().step(action)
        return obs, -abs(float(action[0]) - self.target), *rest


OBSERVATIONS = {
    "discrete": spaces.Discrete(5, start=-2),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [4, 2]]),
    "multi_binary": spaces.MultiBinary(3),
    "image": spaces.Box(0, 255, (16, 12, 3), np.uint8),
    "nested": spaces.Dict(
        pole=spaces.Dict(angle=spaces.Box(-1, 1, (2,), np.float64), side=spaces.Discrete(2)),
        rest=spaces.Tuple([spaces.Box(0, 9, (), np.int32), spaces.Box(0, 255, (8, 8), np.uint8)]),
    ),
    "box": spaces.Box(-50, 50, (3,), np.float32),
}
ACTIONS = {
    "discrete": spaces.Discrete(3, start=-1),
    "multi_discrete": spaces.MultiDiscrete([2, 4, 3], start=[1, 0, -1]),
    "multi_binary": spaces.MultiBinary(3),
    "unbounded": spaces.Box(-np.inf, np.inf, (2,), np.float32),
    "box": spaces.Box(np.float32([[0, -3], [5, 0.1]]), np.float32([[1, 3], [np.inf, 0.3]])),
    "integers": spaces.Box(0, 4, (2,), np.int64),
}


class Spaces(gym.Env):
    """Random observations. It raises on an action outside the space, or one that its mask forbids."""

    def __init__(self, obs="box", action="discrete", mask=None):
        self.inner, self.action_space, self.source = OBSERVATIONS[obs], ACTIONS[action], mask
        self.sizes = {"discrete": [3], "multi_discrete": [2, 4, 3], "multi_binary": [2, 2, 2]}.get(action, [])
        self.observation_space = self.inner
        if mask == "obs":
            self.observation_space = spaces.Dict(state=self.inner, action_mask=spaces.MultiBinary(sum(self.sizes)))
        if mask == "method":
            self.action_masks = lambda: self.mask

    def observe(self):
        self.inner.seed(int(self.np_random.integers(2**31)))
        groups = [self.np_random.permutation(np.arange(size) < self.np_random.integers(1, 3)) for size in self.sizes]
        self.mask = np.concatenate(groups) if groups else None
        if self.source == "obs":
            return {"state": self.inner.sample(), "action_mask": self.mask.astype(np.int8)}, {}
        return self.inner.sample(), {"action_mask": self.mask} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.source:
            chosen = np.ravel(action - getattr(self.action_space, "start", 0)) + np.cumsum([0, *self.sizes[:-1]])
            assert self.mask[chosen].all(), "a masked action was taken"
        self.time += 1
        obs, info = self.observe()
        return obs, float(np.tanh(np.sum(action))), False, self.time == 6, info


class Frames(Constant):
    """One black 64×64 frame an episode, six 6-way choices, and equal rewards."""

    observation_space = spaces.Box(0, 255, (64, 64), np.uint8)

    def __init__(self, brightness=0):
        self.action_space, self.frame = spaces.MultiDiscrete([6] * 6), np.full((64, 64), brightness, np.uint8)

    def reset(self, *, seed=None, options=None):
        return self.frame, {}

    def step(self, action):
        return self.frame, 1.0, True, False, {}
