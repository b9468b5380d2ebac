"""Silent faults to plant in other packages' envs, as wrappers and models. benchmarks/diagnosis.py runs them."""

import random
from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn


class KeptFuel(gym.Wrapper):
    """A tank that reset() does not refill."""

    fuel = 150

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.fuel -= 1
        return obs, reward, terminated or self.fuel <= 0, truncated, info


class KeptFilter(gym.ObservationWrapper):
    """A smoothing filter that runs on from one episode into the next."""

    smooth = 0.0

    def observation(self, obs):
        self.smooth = 0.7 * self.smooth + 0.3 * obs
        return self.smooth


class KeptVisits(gym.Wrapper):
    """A bonus for each state's first visit in an episode, whose set is never cleared."""

    def __init__(self, env):
        super().__init__(env)
        self.visited = set()

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        bonus = 0.1 * (obs not in self.visited)
        self.visited.add(obs)
        return obs, reward + bonus, *rest


class ClassQueue(gym.Wrapper):
    """Actions wait one step, in a list that belongs to the class."""

    queue: ClassVar[list] = [0]

    def reset(self, **kwargs):
        self.queue[:] = [0]
        return self.env.reset(**kwargs)

    def step(self, action):
        self.queue.append(action)
        return self.env.step(self.queue.pop(0))


class DefaultArgument(gym.ObservationWrapper):
    """Gives the change of the observation, and keeps the last one in a mutable default."""

    def __init__(self, env, memory={}):  # noqa: B006
        super().__init__(env)
        self.memory = memory

    def reset(self, **kwargs):
        self.memory.clear()
        return super().reset(**kwargs)

    def observation(self, obs):
        before, self.memory["last"] = self.memory.get("last", obs), obs
        return obs - before


class NumpyNoise(gym.RewardWrapper):
    def reward(self, reward):
        return reward + np.random.normal(0, 0.1)


class PythonSlips(gym.ActionWrapper):
    def action(self, action):
        return 0 if random.random() < 0.1 else action


class DropsSeed(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset()


class FixedSeed(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=42)


class IntegerActions(gym.ActionWrapper):
    def action(self, action):
        return (0.99 * action).astype(int).astype(np.float32)


class SampledActions(gym.Wrapper):
    """Left over from a demonstration: it plays at random, whatever it is told."""

    def step(self, action):
        return self.env.step(int(self.np_random.integers(self.action_space.n)))


class Bounds(gym.ActionWrapper):
    def __init__(self, env, low, high):
        super().__init__(env)
        self.action_space = spaces.Box(low, high, env.action_space.shape)

    def action(self, action):
        return action


class Scaled(gym.ObservationWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.observation_space, self.factor = spaces.Box(-np.inf, np.inf, env.observation_space.shape), factor

    def observation(self, obs):
        return obs * self.factor


class Stale(gym.Wrapper):
    """step() returns the observation of reset()."""

    def reset(self, **kwargs):
        self.first, info = self.env.reset(**kwargs)
        return self.first, info

    def step(self, action):
        return self.first, *self.env.step(action)[1:]


class Board(gym.ObservationWrapper):
    """FrozenLake as a picture, with the player's cell at `level`."""

    def __init__(self, env, level):
        super().__init__(env)
        self.observation_space, self.level = spaces.Box(0, 255, (4, 4), np.uint8), level

    def observation(self, obs):
        return (self.level * (np.arange(16) == obs)).reshape(4, 4).astype(np.uint8)


class Rewards(gym.RewardWrapper):
    def __init__(self, env, factor, noise=0.0):
        super().__init__(env)
        self.factor, self.noise = factor, noise

    def reward(self, reward):
        return self.factor * reward + self.noise * self.np_random.normal()


class PaidAtTheEnd(gym.Wrapper):
    def reset(self, **kwargs):
        self.owed = 0.0
        return self.env.reset(**kwargs)

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.owed += reward
        return obs, self.owed * (terminated or truncated), terminated, truncated, info


class AlwaysDone(gym.Wrapper):
    """`terminated` has its sense inverted."""

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, not terminated, truncated, info


class Shuffled(gym.ObservationWrapper):
    """Builds the observation in an order that changes from step to step."""

    def observation(self, obs):
        return self.np_random.permutation(obs)


class Model(nn.Module):
    """An actor and a critic with one `flaw`."""

    def __init__(self, observation_space, action_space, flaw):
        super().__init__()
        size = observation_space.shape[0]
        outputs = int(action_space.n) if isinstance(action_space, spaces.Discrete) else action_space.shape[0]
        self.flaw = flaw
        self.body = nn.Sequential(nn.Linear(size, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())
        self.other = self.body if flaw == "shared" else nn.Sequential(nn.Linear(size, 64), nn.Tanh())
        self.mixer = nn.MultiheadAttention(64, 2) if flaw == "attention" else None
        self.actor, self.critic = nn.Linear(64, outputs), nn.Linear(64, 1)

    def forward(self, obs):
        hidden = self.body(obs)
        if self.mixer:
            hidden = self.mixer(hidden, hidden, hidden)[0]
        outputs = self.actor(hidden)
        finish = {"softmax": lambda: outputs.softmax(-1), "batch_softmax": lambda: outputs.log_softmax(0)}
        finish |= {"tanh": outputs.tanh, "inverted_mask": lambda: outputs + torch.zeros_like(outputs).log()}
        return finish.get(self.flaw, lambda: outputs)(), self.critic(self.other(obs))
