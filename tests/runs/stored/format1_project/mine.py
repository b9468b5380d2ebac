"""A user's file, as written against format 1's release. The stored runs hold its hash, so never edit it."""

# ruff: noqa: I001
import os
import signal
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from pettingzoo import ParallelEnv
from torch import nn

from rlrun.envs.problem import Problem
from rlrun.envs.routing.tsp import TSP


class Dot(gym.Env):
    """Say in which half of the picture the bright square lies."""

    observation_space = gym.spaces.Box(0, 255, (16, 16, 1), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def step(self, action):
        self.steps += 1
        reward = float(action == (self.x >= 6)) + self.x / 100
        return self.draw(), reward, self.steps == 5, False, {}

    def draw(self):
        self.x = int(self.np_random.integers(12))
        picture = np.zeros((16, 16, 1), np.uint8)
        picture[6:10, self.x : self.x + 4] = 255
        return picture


class Drain(gym.Env):
    """The root of a tank that runs dry at the 21st step."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, tank=20):
        self.tank = tank

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.tank
        return np.float32([self.np_random.uniform(), 1]), {}

    def step(self, action):
        self.left -= 1
        level = (self.left / self.tank) ** 0.5 if self.left >= 0 else np.nan
        return np.float32([self.np_random.uniform(), level]), float(action), False, self.left == self.tank - 30, {}


class Stopping(gym.Wrapper):
    """At its 21st step, sends SIGTERM to its own process and to $STOP_PID, provided that $STOP_IF exists."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 21 and "STOP_IF" in os.environ and Path(os.environ["STOP_IF"]).exists():
            for process in {os.getpid(), int(os.environ["STOP_PID"])}:
                os.kill(process, signal.SIGTERM)
        return self.env.step(action)


class Net(nn.Module):
    def __init__(self, observation_space, action_space, width=64):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(observation_space.shape[0], width), nn.Tanh())
        self.actor, self.critic = nn.Linear(width, action_space.n), nn.Linear(width, 1)

    def forward(self, obs):
        hidden = self.body(obs)
        return self.actor(hidden), self.critic(hidden)


class Pair(ParallelEnv):
    """One agent picks the sign of a number, and the other guesses its value."""

    possible_agents = ("picker", "guesser")

    def observation_space(self, agent):
        return gym.spaces.Box(-1, 1, (1,), np.float32)

    def action_space(self, agent):
        return gym.spaces.Discrete(2) if agent == "picker" else gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.steps = np.random.default_rng(seed), list(self.possible_agents), 0
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.steps += 1
        rewards = {"picker": self.x * (2 * actions["picker"] - 1), "guesser": -abs(self.x - actions["guesser"][0])}
        over, never = dict.fromkeys(self.agents, self.steps == 5), dict.fromkeys(self.agents, False)
        result = self.observe(), rewards, over, never, {agent: {} for agent in self.agents}
        if self.steps == 5:
            self.agents = []
        return result

    def observe(self):
        self.x = self.rng.uniform(-1, 1)
        return {agent: np.float32([self.x]) for agent in self.agents}


class Picked(NamedTuple):
    values: torch.Tensor  # [B, N]
    left: torch.Tensor  # [B, S, N]
    count: int


class BestThree(Problem):
    """Pick three nodes; each pays its first feature."""

    def generate(self, count, rng):
        return rng.uniform(size=(count, self.num_nodes, 3))

    def start(self, nodes, starts):
        return Picked(nodes[..., 0], nodes.new_ones((len(nodes), starts, nodes.shape[1]), dtype=torch.bool), 0)

    def observe(self, state):
        return {"action_mask": state.left}

    def step(self, state, action):
        following = Picked(state.values, state.left.scatter(-1, action.unsqueeze(-1), False), state.count + 1)
        return following, state.values.gather(1, action), torch.full_like(action, state.count == 2, dtype=torch.bool)


class Strip(TSP):
    """Cities in a narrow strip."""

    def draw_instances(self, count, rng):
        return rng.uniform(size=(count, self.num_nodes, 2)) * [1, 0.2]
