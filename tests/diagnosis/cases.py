"""Small envs and models whose runs finish and learn nothing, with sound ones beside them."""

import random
import time
from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import nn


class Cue(gym.Env):
    """Control: name the larger of two numbers, 20 times. Random play gets 10; training should reach 19 or more."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)
    t = 0

    def draw(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def show(self):
        return self.cue

    def score(self, action):
        return float(action == self.cue.argmax())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, self.draw()
        return self.show(), {}

    def step(self, action):
        reward = self.score(action)
        self.t, self.cue = self.t + 1, self.draw()
        return self.show(), reward, False, self.t >= 20, {}


class Homing(gym.Env):
    """Control: walk to 0 and stay there for 30 steps. The best return is about 27."""

    observation_space = spaces.Box(-4, 4, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.body = {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.body.update(x=self.np_random.uniform(-1, 1), t=0)
        return np.float32([self.body["x"]]), {}

    def step(self, action):
        body = self.body
        body.update(x=body["x"] + (0.1 if action else -0.1), t=body["t"] + 1)
        return np.float32([body["x"]]), float(abs(body["x"]) < 0.25), False, body["t"] >= 30, {}


_ONLY = Homing()


def one_instance():
    """Every copy is the same object. Refuse before training: the factory must build a new env on each call."""
    return _ONLY


class KeepsClock(Cue):
    """reset() keeps the clock, so each later episode lasts one step. A warning says that reset() leaves state."""

    def reset(self, *, seed=None, options=None):
        t = self.t
        result = super().reset(seed=seed)
        self.t = t
        return result


class Switchback(gym.Env):
    """Only a random policy gets through. A warning gives both returns and names eval.deterministic=false."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        forward = bool(action) != (self.cell == 1)
        self.cell, self.t = max(0, self.cell + (1 if forward else -1)), self.t + 1
        return np.ones(1, np.float32), -1.0, self.cell == 3, self.t >= 200, {}


class Dial(Cue):
    """Aim at `target`; 0 is best. Any finite bounds learn alike, or a warning names the bounds (also low == high)."""

    def __init__(self, low=-2000.0, high=2000.0, target=1200.0, dtype="float32"):
        self.action_space, self.target = spaces.Box(low, high, (1,), np.dtype(dtype).type), target

    def score(self, action):
        assert self.action_space.contains(action), action
        return -abs(float(action[0]) - self.target) / self.target


class Pinned(Dial):
    """Both bounds are 30 by a slip, so no action matters. A warning or refusal names action_space's equal bounds."""

    def __init__(self):
        super().__init__(30.0, 30.0, 500.0)

    def score(self, action):
        return super().score(action) + float(self.cue[0])


class WideDial(Dial):
    """It is solved with high=10000, and must be here too."""

    def __init__(self):
        super().__init__(0.0, 10001.0, 6000.0)


class Picture(Cue):
    """One half of a 12x12 frame is lit at `level`. Each form learns, or a warning names the observation's scale."""

    def __init__(self, level=255, high=255, dtype="uint8", first=False):
        self.level, self.first = level, first
        self.observation_space = spaces.Box(0, high, (3, 12, 12) if first else (12, 12, 3), np.dtype(dtype).type)

    def show(self):
        frame = np.zeros((12, 2, 6, 3))
        frame[:, self.cue.argmax()] = self.level
        frame = frame.reshape(12, 12, 3).astype(self.observation_space.dtype)
        return frame.transpose(2, 0, 1) if self.first else frame


class BlackFrames(Picture):
    """Brightness 0.9 cast to bytes is always 0. A warning says that the observation has never varied."""

    def __init__(self):
        super().__init__(level=0.9)


class Net(nn.Module):
    """Control: a sound custom model; no warning."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        size = observation_space.shape[0]
        self.actor = nn.Sequential(nn.Linear(size, 64), nn.Tanh(), nn.Linear(64, int(action_space.n)))
        self.critic = nn.Sequential(nn.Linear(size, 64), nn.Tanh(), nn.Linear(64, 1))

    def finish(self, logits):
        return logits

    def forward(self, obs):
        return self.finish(self.actor(obs)), self.critic(obs)


class GivesProbabilities(Net):
    """Probabilities in place of logits. Before training: the outputs sum to 1, so remove the softmax."""

    def finish(self, logits):
        return logits.softmax(-1)


class SharedTrunk(nn.Module):
    """Actor and critic share tanh layers. It learns Cue as Net does, or a warning names algo.normalize_values."""

    def __init__(self, observation_space, action_space, depth=2):
        super().__init__()
        sizes = [observation_space.shape[0], *[64] * depth]
        self.body = nn.Sequential(*(part for size in sizes[:-1] for part in (nn.Linear(size, 64), nn.Tanh())))
        self.actor, self.critic = nn.Linear(64, int(action_space.n)), nn.Linear(64, 1)

    def forward(self, obs):
        hidden = self.body(obs)
        return self.actor(hidden), self.critic(hidden)


class Flawed(Net):
    def __init__(self, observation_space, action_space, flaw):
        super().__init__(observation_space, action_space)
        self.flaw, self.lstm = flaw, nn.LSTM(2, 2) if flaw == "lstm" else None

    def forward(self, obs):
        logits, value = super().forward(obs)
        if self.flaw == "lstm":  # takes [B, 2] for one sequence
            return self.lstm(logits)[0] * 5, value
        if self.flaw == "centred_value":
            return logits, value - value.mean()
        if self.flaw == "all_masked":
            return logits.masked_fill(obs[:, :1] > 0, -torch.inf), value
        return getattr(torch, self.flaw)(logits) if self.flaw != "log_softmax" else logits.log_softmax(-1), value


class Curriculum(KeepsClock):
    """Keeps its clock on purpose."""

    def state_dict(self):
        return {"t": self.t}

    def load_state_dict(self, state):
        self.t = state["t"]


class SharedBody(Homing):
    body: ClassVar[dict] = {}

    def __init__(self):
        pass


_RNG = np.random.default_rng(0)


class Drawing(Cue):
    """Draws its cues from `source`."""

    def __init__(self, source):
        self.source, self.rng = source, np.random.default_rng(0 if source == "constructor" else None)

    def reset(self, *, seed=None, options=None):
        if self.source == "reseeded":
            np.random.seed(seed)
        return super().reset(seed=7 if self.source == "fixed" else seed)

    def draw(self):
        if self.source == "python":
            return np.float32([random.uniform(-1, 1), random.uniform(-1, 1)])
        sources = {"numpy": np.random, "reseeded": np.random, "module": _RNG, "fixed": self.np_random}
        return sources.get(self.source, self.rng).uniform(-1, 1, 2).astype(np.float32)


class Deaf(Homing):
    """Compares the action with a word."""

    def step(self, action):
        return super().step(action == "right")


class PaidLate(Cue):
    def __init__(self, delay):
        self.delay = delay

    def score(self, action):
        self.owed = [*(self.owed if self.t else [0.0] * self.delay), super().score(action)]
        return self.owed.pop(0)


class Slow(Cue):
    calls = 0

    def step(self, action):
        Slow.calls += 1
        time.sleep(0.1)
        return super().step(action)


class ManyCues(gym.Env):
    """Copy each of two one-hot cues out of six, 20 times. Each reward follows from that step's action alone."""

    observation_space = spaces.MultiDiscrete([6, 6])
    action_space = spaces.MultiDiscrete([6, 6])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, self.np_random.integers(6, size=2)
        return self.cue, {}

    def step(self, action):
        reward = float((action == self.cue).all())
        self.t, self.cue = self.t + 1, self.np_random.integers(6, size=2)
        return self.cue, reward, self.t == 20, False, {}


class Pair(ParallelEnv):
    """Both are paid for copying a cue, which the blind one is not shown. Chance is 4, and the best 8."""

    metadata: ClassVar[dict] = {}
    possible_agents: ClassVar[list] = ["blind", "seeing"]

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def show(self):
        self.cue = int(self.rng.integers(2))
        return {"blind": int(self.rng.integers(2)), "seeing": self.cue}

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        return self.show(), {}

    def step(self, actions):
        rewards = {agent: float(action == self.cue) for agent, action in actions.items()}
        self.t += 1
        done = dict.fromkeys(actions, self.t == 8)
        self.agents = [] if self.t == 8 else self.agents
        return self.show(), rewards, done, dict.fromkeys(actions, False), {}


class Costs(Cue):
    """Control: a miss costs 1, and a hit nothing."""

    def score(self, action):
        return super().score(action) - 1


class Rectified(Net):
    """Ends its `head` in an activation: a layer, or a function in forward()."""

    def __init__(self, observation_space, action_space, head="actor", layer="ReLU"):
        super().__init__(observation_space, action_space)
        self.called = layer == "function"
        if not self.called:
            getattr(self, head).append(getattr(nn, layer)())

    def finish(self, logits):
        return logits.relu() if self.called else logits


class RectifiedQ(nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.q = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 1), nn.ReLU())

    def forward(self, obs, actions):
        return self.q(torch.cat([obs, actions], 1))


class KeepsState(Net):
    """Carries a GRU's state from call to call. Unless it `adapts`, a batch of another size breaks it."""

    def __init__(self, observation_space, action_space, adapts=True):
        super().__init__(observation_space, action_space)
        self.adapts, self.gru, self.hidden = adapts, nn.GRU(2, 2), None

    def forward(self, obs):
        if self.hidden is None or (self.adapts and self.hidden.shape[1] != len(obs)):
            self.hidden = torch.zeros(1, len(obs), 2)
        output, hidden = self.gru(obs[None], self.hidden)
        self.hidden = hidden.detach()
        return super().forward(output[0])


class Crew(Pair):
    """Both are shown one cue, and each is paid by the `rule`. With `told`, they also see who they are."""

    possible_agents: ClassVar[list] = ["north", "south"]

    def __init__(self, rule="roles", told=False):
        self.rule, self.told = rule, told

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def show(self):
        self.cue = int(self.rng.integers(2))
        return {"north": self.cue, "south": self.cue + 2 * self.told}

    def step(self, actions):
        north, south = actions["north"], actions["south"]
        rewards = {
            "roles": (north == self.cue, south != self.cue),
            "team": [(north == self.cue) + (south != self.cue)] * 2,
            "differ": [north != south] * 2,
            "agree": (north == self.cue, south == self.cue),
        }[self.rule]
        obs, _, terminated, truncated, _ = super().step(actions)
        paid = dict(zip(self.possible_agents, map(float, rewards), strict=True))
        return obs, paid, terminated, truncated, {agent: {} for agent in obs}

    def reset(self, seed=None, options=None):
        obs, _ = super().reset(seed)
        return obs, {agent: {} for agent in obs}


class BatchAsOneEnv(gym.Env):
    """Eight copies in one object, which declares the spaces of all of them or of one."""

    action_space = spaces.MultiDiscrete([3] * 8)

    def __init__(self, declared=(8, 1)):
        self.observation_space = spaces.Box(0, 1, tuple(declared), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random((8, 1), np.float32), {}

    def step(self, action):
        return self.np_random.random((8, 1), np.float32), np.float32(action), np.ones(8, bool), np.zeros(8, bool), {}


class Year(gym.Env):
    """Follow a fixed profile for `length` steps. It declares no time limit, and `chance` says where luck comes in."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=2000, chance=None):
        self.length, self.chance, self.wear = length, chance, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.bonus = self.chance == "hidden" and np.random.default_rng(seed).random() < 0.15
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        self.wear += self.chance == "wear"
        reward = float(action == (np.sin(self.t / 9) > 0))
        if self.t == self.length:
            source = {"late": self.np_random, "global": np.random, "module": _RNG}.get(self.chance)
            reward += self.bonus + self.wear + (source is not None and source.random() < 0.15)
        return np.float32([np.sin(self.t / 9)]), reward, self.t == self.length, False, {}


def env(name, **kwargs):
    return [f"env.id={__file__}:{name}", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


def model(name, **kwargs):
    return ["model=custom", f"model.id={__file__}:{name}", *(f"model.kwargs.{k}={v}" for k, v in kwargs.items())]


def warning(run, code):
    (found,) = [warning for warning in run.record["warnings"] if warning["code"] == code]
    return found
