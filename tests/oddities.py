"""Envs, models and optimizers written in less usual, but real, ways."""

import enum
import os
import sys

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from tests.toys import Faulty, Guess


class Phase(enum.Enum):
    RUNNING = 1


class OwnBox(spaces.Box):
    pass


class OwnClasses(Guess):
    observation_space = OwnBox(-1, 1, (4,), np.float32)

    def step(self, action):
        return *super().step(action)[:4], {"phase": Phase.RUNNING}


class DiesAtBirth(Guess):
    def __init__(self):
        os._exit(7)


class Exits(Guess):
    def step(self, action):
        return sys.exit("the licence ran out") if self.calls == 40 else super().step(action)


def wrapped_old_env():
    return gym.wrappers.TransformReward(Faulty("four_values", at=1), float)


def bad_on_rank_one():
    return Faulty("nan_obs") if os.environ.get("LOCAL_RANK") == "1" else Guess()


class OneHead(nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.head = nn.Linear(4, 3)

    def forward(self, obs):
        outputs = self.head(obs)
        return outputs[:, :2].detach(), outputs[:, 2]


class KeptInDict(torch.optim.Optimizer):
    def __init__(self, params, lr):
        self.parts = {"adam": torch.optim.Adam(params, lr), "sgd": torch.optim.SGD(params, lr, momentum=0.9)}

    def step(self):
        for part in self.parts.values():
            part.step()
