"""Envs whose evaluation is easy to get wrong."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class LongJob(gym.Env):
    """Earns `wage` at each step, and 10,000 when it ends by itself. A length of 0 is no end."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)
    steps = 0  # of all copies

    def __init__(self, length=6000, wage=-1.0):
        self.length = length
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        LongJob.steps += 1
        self.time += 1
        done = self.time == self.length
        return np.zeros(1, np.float32), self.wage + 10_000 * done, done, False, {}


class Rows(gym.Env):
    """One row of a table in each episode: the next one, or one that the seed draws. `split` picks the table."""

    action_space = spaces.Discrete(2)

    def __init__(self, split=0, rows=1000, drawn=False, values="real"):
        rng = np.random.default_rng(split)
        table = {
            "real": rng.normal(size=(rows, 4)),
            "counts": rng.integers(9, size=(rows, 8)),
            "pixels": rng.integers(9, size=(rows, 36)),
            "bits": rng.integers(2, size=(rows, 64)),
            "one_hot": np.eye(150)[rng.integers(150, size=rows)] if values == "one_hot" else None,
            "grid": rng.integers(7, size=(rows, 2)) / 7,
        }
        self.table = np.float32(table[values])
        self.observation_space = spaces.Box(-9, 9, self.table.shape[1:], np.float32)
        self.drawn = drawn
        self.row = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = int(self.np_random.integers(len(self.table))) if self.drawn else (self.row + 1) % len(self.table)
        return self.table[self.row], {}

    def step(self, action):
        return self.table[self.row], float(action == self.row % 2), True, False, {"row": self.row}


class Duel(ParallelEnv):
    """Both agents guess a cue at once. Under `rules=duel`, whoever alone is right wins 1 from the other."""

    metadata: ClassVar = {}
    possible_agents = ("north", "south")

    def __init__(self, rules="duel", stake=0.0):
        self.rules = rules
        self.stake = stake

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(4)

    def every(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.cue = int(np.random.default_rng(seed).integers(2))
        self.agents = list(self.possible_agents)
        return self.every(self.cue), self.every({})

    def step(self, actions):
        north, south = (float(actions[agent] == self.cue) for agent in self.agents)
        paid = {"duel": (north - south, south - north), "apart": (north, south), "team": (north * south,) * 2}
        rewards = {agent: self.stake + pay for agent, pay in zip(self.agents, paid[self.rules], strict=True)}
        self.agents = []
        return self.every(0), rewards, self.every(True), self.every(False), self.every({})
