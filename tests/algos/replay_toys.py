"""Envs and models for the off-policy tests, and an algorithm's setup without a run."""

import contextlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rlrun.algos.ranks import Ranks
from rlrun.config.compose import compose
from rlrun.runs.side_files import SideFiles
from rlrun.training.assembly.learners import assemble
from rlrun.training.hardware import choose_hardware
from rlrun.training.tasks.task import make_task

HERE = Path(__file__).resolve()


def env(name, *kwargs):
    return [f"env.id={HERE}:{name}", *(f"env.kwargs.{item}" for item in kwargs)]


@contextlib.contextmanager
def assembled(*overrides, folder=Path(), warn=lambda record: None):
    """The module of a run, with its envs started."""
    config = compose(["logger=none", "trainer.threads=1", *overrides]).config
    with contextlib.closing(make_task(config, Ranks(), warn)) as task:
        module = assemble(task, choose_hardware(config), SideFiles(folder))
        module.collector.start()
        yield module


class Counter(gym.Env):
    """Observes [a number drawn for the episode, the step], and is paid the step that it reaches."""

    observation_space = spaces.Box(0, 30_000, (2,), np.int16)
    action_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.time = int(self.np_random.integers(30_000)), 0
        return self._seen()

    def _seen(self):
        return np.array([self.name, self.time], np.int16), {"action_mask": np.arange(3) != self.time % 3}

    def step(self, action):
        assert action != self.time % 3
        self.time += 1
        over = self.time == 1 + self.name % 5
        obs, info = self._seen()
        return obs, float(self.time), over and self.name % 2 == 0, over and self.name % 2 == 1, info


class Steady(gym.Env):
    """Pays 1 a step, and ends after four: by a time limit or, if `final`, for good. Action 2 is never legal."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self, final=False):
        self.final = final

    def action_masks(self):
        return np.array([True, True, False])

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.time += 1
        over = self.time == 4
        return np.ones(1, np.float32), 1.0, over and self.final, over and not self.final, {}


class Aim(gym.Env):
    """One step, paid for hitting 10 + 4 × the cue. With `pixels` the cue is an image's brightness."""

    def __init__(self, pixels=False, high=18.0):
        self.pixels = pixels
        self.observation_space = spaces.Box(0, 255, (6, 6, 1), np.uint8) if pixels else spaces.Box(-1, 1, (1,))
        self.action_space = spaces.Box(2.0, float(high), (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.uniform(-1, 1)
        picture = np.full((6, 6, 1), 127 * (self.cue + 1), np.uint8)
        self.obs = picture if self.pixels else np.array([self.cue], np.float32)
        return self.obs, {}

    def step(self, action):
        return self.obs, -abs(float(action[0]) - 10 - 4 * self.cue), True, False, {}


class Actor(nn.Module):
    def __init__(self, observation_space, action_space, deviations=False):
        super().__init__()
        width = action_space.n if isinstance(action_space, spaces.Discrete) else action_space.shape[0]
        self.outputs = nn.LazyLinear(width)
        self.log_std = nn.LazyLinear(width) if deviations else None

    def forward(self, obs):
        obs = obs.flatten(1)
        return self.outputs(obs), None, {"log_std": self.log_std(obs)} if self.log_std else {}


class Critic(nn.Module):
    def __init__(self, observation_space, action_space, outputs=1):
        super().__init__()
        self.value = nn.LazyLinear(outputs)

    def forward(self, obs, actions):
        return self.value(torch.cat([obs.flatten(1), actions], 1))
