"""A user's file, as written against format 2's release. The stored runs hold its hash, so never edit it."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import lightning
import numpy as np
import rules
import torch

import rlrun


class Gauge(gym.Env):
    """Say in which third a reading lies, five times."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.look(), {}

    def step(self, action):
        self.steps += 1
        reward = float(action == rules.third(self.reading)) + self.reading / 100
        return self.look(), reward, False, self.steps == 5, {}

    def look(self):
        self.reading = self.np_random.random()
        return np.float32([self.reading])


class Stopping(gym.Wrapper):
    """At its 21st step, sends SIGTERM to its own process and to $STOP_PID, provided that $STOP_IF exists."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 21 and "STOP_IF" in os.environ and Path(os.environ["STOP_IF"]).exists():
            for process in {os.getpid(), int(os.environ["STOP_PID"])}:
                os.kill(process, signal.SIGTERM)
        return self.env.step(action)


class Counting(lightning.Callback):
    """Its state needs pickle."""

    def __init__(self):
        self.seen = {Path("start")}

    def on_train_batch_end(self, trainer, pl_module, *_):
        self.seen.add(Path(str(pl_module.steps)))

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


class Imitator(rlrun.Algorithm):
    """Imitates its earlier steps, which it keeps in arrays."""

    def __init__(self, setup):
        super().__init__(setup)
        self.optimizer = setup.optimizer(self.policy)
        self.obs, self.actions, self.count = np.zeros((512, 4), np.float32), np.zeros((512, 1), int), 0

    def learn(self, rollout):
        obs, actions = rollout.flattened(rollout.obs["obs"]), rollout.flattened(rollout.actions)
        rows = slice(self.count, self.count + len(obs))
        self.obs[rows], self.actions[rows], self.count = obs, actions, rows.stop
        drawn = self.setup.rng.integers(self.count, size=8)
        decision = self.policy(self.tensors({"obs": self.obs[drawn]}), None)
        self.optimizer.minimize(-decision.distribution.log_prob(self.tensor(self.actions[drawn])).mean())


def start(state, rng):
    state[0] = rng.uniform(-1, 1)
    return (state[0],)


def move(state, action, rng):
    state[0] += 0.1 * action[0] + rng.normal(0, 0.01)
    return (state[0],), -abs(state[0]), False


Slider = rlrun.compiled_env(
    start,
    move,
    observation_space=gym.spaces.Box(-np.inf, np.inf, (1,)),
    action_space=gym.spaces.Box(-1, 1, (1,)),
    state_size=1,
    max_episode_steps=10,
)


def more_rock(prompts, firsts, seconds):
    gaps = [first.count("rock") - second.count("rock") for first, second in zip(firsts, seconds, strict=True)]
    return torch.sigmoid(2.0 * torch.tensor(gaps))
