"""Envs that keep state between episodes, and have no state_dict."""

import collections
import itertools
import random

import gymnasium as gym
import numpy as np


class Plain(gym.Env):
    """Episodes of five steps."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(2)
    extra = 0.0

    def shown(self):
        return np.float32([self.np_random.random(), self.extra])

    def pay(self):
        return 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.shown(), {}

    def step(self, action):
        self.time += 1
        return self.shown(), self.pay(), self.time == 5, False, {}


class Schedule:
    def __init__(self):
        self.episodes = 0


class Harder(Plain):
    """Shows its count of episodes from the `late` one on, and opens its simulator at the first reset."""

    def __init__(self, late=0):
        self.schedule, self.late, self.is_open = Schedule(), late, False

    def reset(self, **arguments):
        if not self.is_open:
            self.simulator, self.is_open = itertools.count(), True
        next(self.simulator)
        self.schedule.episodes += 1
        self.extra = self.schedule.episodes * (self.schedule.episodes >= self.late)
        return super().reset(**arguments)


class Alternates(Plain):
    """After an even number of episodes it is as it was built, which a replay of one episode is not."""

    def __init__(self):
        self.side = 0

    def reset(self, **arguments):
        self.side = 1 - self.side
        return super().reset(**arguments)

    def pay(self):
        return float(self.side) if self.time == 5 else 0.0


class Bonus(Plain):
    """Pays by tables that its steps change in place, one of them through a view."""

    def __init__(self):
        self.visits = collections.defaultdict(int)
        self.table = np.zeros((2, 6))
        self.row = self.table[1]
        self.recent = collections.deque(maxlen=7)
        self.rng = random.Random(0)

    def pay(self):
        self.visits[self.time, 0] += 1
        self.row[self.time] += 0.5
        self.recent.append(self.rng.random())
        return 1 / self.visits[self.time, 0] + self.table.sum() + sum(self.recent)


class Session(Plain):
    """Gets a new token and process at each reset."""

    numbers = itertools.count(7001)

    def reset(self, **arguments):
        self.pid = next(self.numbers)
        self.token = f"secret-{self.pid}"
        self.headers = {"Authorization": self.token}
        return super().reset(**arguments)


def normalized():
    return gym.wrappers.NormalizeReward(Plain())
