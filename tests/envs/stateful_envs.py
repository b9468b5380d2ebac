"""Envs that keep something between episodes, can be changed from outside, and report in their infos."""

import os
from collections import Counter
from typing import ClassVar

import gymnasium as gym
import numpy as np


class Drift(gym.Env):
    """Episodes of `length` steps. All it shows hangs on `level`, `pushes` and what earlier episodes left."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=7, level=0.0, nan_in_episode=None):
        self.length, self.level, self.nan_in_episode = length, level, nan_in_episode
        self.pushes = 0
        self.wear = np.float32(0.1)
        self.seen = Counter()

    def push(self, by=1):
        self.pushes += by
        self.position += by
        return self.pushes

    def die(self):
        os._exit(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen["episodes"] += 1
        self.time, self.position = 0, self.np_random.random()
        return self._obs(), {}

    def step(self, action):
        self.time += 1
        self.wear = self.wear * np.float32(0.99) + np.float32(0.01 * action)
        self.position += 0.1 * self.level * action
        info = {
            "time": np.int64(self.time),
            "is_success": np.bool_(self.time == self.length),
            "level": self.level,
            "name": "drift",
            "path": np.zeros(3),
            "handle": (one for one in ()),
        }
        broken = self.seen["episodes"] == self.nan_in_episode
        return self._obs(), np.nan if broken else float(action) + self.level, self.time == self.length, False, info

    def _obs(self):
        return np.array([self.position, self.wear + 0.01 * self.seen["episodes"], 0.01 * self.pushes], np.float32)

    def state_dict(self):
        return {"wear": self.wear, "seen": self.seen}

    def load_state_dict(self, state):
        self.wear, self.seen = state["wear"], state["seen"]


class Pair:
    """Agent a plays two steps and agent b four."""

    possible_agents: ClassVar = ["a", "b"]

    def __init__(self):
        self.level, self.games = 0.0, 0

    def observation_space(self, agent):
        return gym.spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.position = ["a", "b"], 0, 0.0
        self.games += 1
        return self._obs(), {}

    def step(self, actions):
        self.time += 1
        self.position += self.level
        obs, done = self._obs(), {agent: self.time == {"a": 2, "b": 4}[agent] for agent in self.agents}
        infos = {agent: {"time": self.time, "cost": 1.0} for agent in self.agents} | {"weather": 5}
        self.agents = [agent for agent in self.agents if not done[agent]]
        return obs, {agent: float(action) for agent, action in actions.items()}, done, dict.fromkeys(done, False), infos

    def _obs(self):
        return {agent: np.array([self.position, 0.01 * self.games], np.float32) for agent in self.agents}

    def state_dict(self):
        return {"games": self.games}

    def load_state_dict(self, state):
        self.games = state["games"]


class Forwarding:
    """Passes names on, as PettingZoo's wrappers do."""

    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)


def wrapped_drift():
    return gym.wrappers.TimeLimit(gym.wrappers.RecordEpisodeStatistics(Drift()), 100)


def wrapped_pair():
    return Forwarding(Pair())
