"""Envs, models and optimizers written in less usual, but real, ways."""

import collections
import enum
import os
import sys

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from tests.envs.toy_envs import Faulty, Guess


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


class Alternating:
    """No Optimizer itself, and with a count of its own."""

    def __init__(self, params, lr):
        self.adam, self.sgd, self.count = torch.optim.Adam(params, lr), torch.optim.SGD(params, lr), 0

    def step(self):
        self.count += 1
        (self.adam if self.count % 3 else self.sgd).step()

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Smoothed(torch.optim.Optimizer):
    """With a function among its settings, and a deque in its state."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "squash": lambda values: values.tanh()})

    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                recent = self.state[parameter].setdefault("recent", collections.deque())
                recent.append(parameter.grad.clone())
                if len(recent) > 3:
                    recent.popleft()
                parameter.data -= group["lr"] * group["squash"](sum(recent))


class Centre(nn.Module):
    def forward(self, values):
        return values - values.mean(0)


class Centred(nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.centre, self.head = Centre(), nn.Linear(4, 3)

    def forward(self, obs):
        return self.head(self.centre(obs)).split([2, 1], -1)


class FloatFrames(Guess):
    def render(self):
        return np.full((4, 4, 3), 1.0)
