"""One small control task, for one agent or two, whose units can be changed."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

FEATURES = 4


class Drift(gym.Env):
    """Steer a point to a target. Observed: both, a constant, and a flag that is first on after 100 steps.

    `units` seeds each feature's scale and that of the action. Unless `exact`, they are no powers of two, and come
    with shifts.
    """

    def __init__(self, box=False, units=None, exact=True, reward_scale=1.0, image=False):
        self.box, self.reward_scale, self.image, self.calls = box, reward_scale, image, 0
        self.scale, self.shift = np.ones(FEATURES + 1), np.zeros(FEATURES + 1)
        if units is not None:
            rng = np.random.default_rng(units)
            self.scale = 2.0 ** rng.permutation([-40, -20, 0, 20, 50]) * (1 if exact else rng.uniform(1, 2, 5))
            self.scale[-1] = (2.0**30 if exact else 3e8) ** (-1) ** (units // 2)
            self.shift = self.scale * (0 if exact else rng.uniform(-30, 30, 5))
        vector = spaces.Box(-np.inf, np.inf, (FEATURES,), np.float32)
        picture = spaces.Box(-np.inf, np.inf, (FEATURES, FEATURES), np.float32)
        self.observation_space = spaces.Dict(vector=vector, picture=picture) if image else vector
        low, high = np.float32(self.shift[-1:] - self.scale[-1:]), np.float32(self.shift[-1:] + self.scale[-1:])
        self.action_space = spaces.Box(low, high) if box else spaces.Discrete(3)

    def observe(self):
        plain = np.array([self.place, self.target, 0.3, self.calls > 100 and self.time == 3])
        vector = np.float32(plain * self.scale[:-1] + self.shift[:-1])
        return {"vector": vector, "picture": np.tile(vector, (FEATURES, 1))} if self.image else vector

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.place, self.target = self.np_random.uniform(-1, 1, 2)
        return self.observe(), {}

    def step(self, action):
        self.time, self.calls = self.time + 1, self.calls + 1
        self.place += 0.3 * ((action[0] - self.shift[-1]) / self.scale[-1] if self.box else action - 1)
        reward = self.reward_scale * (1 - abs(self.place - self.target))
        return self.observe(), float(reward), bool(abs(self.place) > 1.5), self.time == 8, {}


class Pair(ParallelEnv):
    """Two agents, each in a Drift of its own, until either's episode ends. With `turns` they alternate."""

    possible_agents = ("left", "right")

    def __init__(self, turns=False, **kwargs):
        self.turns = turns
        self.own = {agent: Drift(**kwargs) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.own[agent].observation_space

    def action_space(self, agent):
        return self.own[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = ["left"] if self.turns else list(self.own)
        return {agent: env.reset(seed=(seed or 0) + len(agent))[0] for agent, env in self.own.items()}, {}

    def step(self, actions):
        results = {agent: self.own[agent].step(action) for agent, action in actions.items()}
        ended = any(result[2] or result[3] for result in results.values())
        if ended or self.turns:
            self.agents = [agent for agent in self.own if agent not in actions and not ended]
        rewards = {agent: results[agent][1] if agent in results else 0.0 for agent in self.own}
        obs = {agent: env.observe() for agent, env in self.own.items()}
        return obs, rewards, dict.fromkeys(self.own, ended), dict.fromkeys(self.own, False), {}
