"""Envs and wrappers for the tests of scores, masks and observations."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers


class Lives(gym.Env):
    """A game of six steps that pay 10 each. A life is lost at every second one."""

    observation_space = spaces.Box(0, 6, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 10.0, self.time == 6, False, {"lives": 3 - self.time // 2}


class OneLife(gym.Wrapper):
    """Ends an episode with each life, and goes on with the same game."""

    over = True

    def step(self, action):
        self.obs, reward, self.over, truncated, info = self.env.step(action)
        return self.obs, reward, self.env.unwrapped.time % 2 == 0, truncated, info

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.over else (self.obs, {})


class Skip(gym.Wrapper):
    def step(self, action):
        first = self.env.step(action)[1]
        obs, second, *rest = self.env.step(action)
        return obs, first + second, *rest


def clipped_lives():
    return wrappers.ClipReward(OneLife(Lives()), -1, 1)


class Masked(gym.Env):
    """One action of three is legal at each step, and any other raises."""

    observation_space = spaces.Dict(a=spaces.Discrete(2), action_mask=spaces.MultiBinary(3), z=spaces.Box(0, 1, (2,)))
    action_space = spaces.Discrete(3)

    def show(self):
        self.legal = self.np_random.integers(3)
        return {"a": 1, "action_mask": np.eye(3, dtype=np.int8)[self.legal], "z": np.float32([0.5, 0.5])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        assert action == self.legal, "illegal"
        self.time += 1
        return self.show(), 1.0, False, self.time == 8, {}


class Rotate(gym.ObservationWrapper):
    """Gives the actions new numbers, and the mask with them."""

    def observation(self, obs):
        return obs | {"action_mask": np.roll(obs["action_mask"], 1)}

    def step(self, action):
        return super().step((action - 1) % 3)


class Gives(Lives):
    """Its observation is `value` from the first step on."""

    observation_space = spaces.Box(-9, 9, (2,), np.float32)

    def __init__(self, value):
        self.value = value

    def reset(self, **arguments):
        return np.zeros(2, np.float32), super().reset(**arguments)[1]

    def step(self, action):
        return self.value, *super().step(action)[1:]


class Talks(Lives):
    def __init__(self, deep=False):
        self.wrap = (lambda value: {"inner": value}) if deep else (lambda value: value)
        parts = spaces.Dict(clock=Lives.observation_space, words=spaces.Text(5))
        self.observation_space = spaces.Dict(self.wrap(parts)) if deep else parts

    def reset(self, **arguments):
        return self.wrap({"clock": super().reset(**arguments)[0], "words": "hello"}), {}

    def step(self, action):
        clock, *rest = super().step(action)
        return self.wrap({"clock": clock, "words": "hello"}), *rest
