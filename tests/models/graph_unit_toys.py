"""Collecting prizes along roads, as an env and as a batched problem, in units that can be changed."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rlrun.envs.problem import Problem

SIZE = 5
WIDTHS = {"nodes": 3, "edges": 2, "context": 1, "node_context": 1}


class Units:
    """A scale and a shift for each feature, drawn from `seed`; without one, 1 and 0."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        on = seed is not None
        self.scale = {name: 10 ** (on * rng.uniform(-6, 6, width)) for name, width in WIDTHS.items()}
        self.shift = {name: on * scale * rng.uniform(-10, 10, len(scale)) for name, scale in self.scale.items()}

    def shown(self, name, values):
        return np.float32(np.asarray(values) * self.scale[name] + self.shift[name])

    def first_feature(self, name, values):
        return ((values[..., 0].double() - self.shift[name][0]) / self.scale[name][0]).float()


def draw(rng, size):
    """Nodes with a prize, a constant and a rare flag; edges with a cost and a constant."""
    nodes = np.stack([rng.random(size), np.full(size, 0.3), rng.random(size) < 0.02], -1)
    return nodes, np.stack([rng.random((size, size)), np.full((size, size), 0.7)], -1)


class Rounds(gym.Env):
    """With `sparse`, it observes a Graph, in which some roads and the last node are missing."""

    def __init__(self, units=None, reward_scale=1.0, sparse=False):
        self.units, self.reward_scale, self.sparse = Units(units), reward_scale, sparse

        def box(name, *axes):
            return spaces.Box(-np.inf, np.inf, (*axes, WIDTHS[name]))

        graph = {"map": spaces.Graph(box("nodes"), box("edges"))}
        tables = graph if sparse else {"nodes": box("nodes", SIZE), "edges": box("edges", SIZE, SIZE)}
        self.action_space = spaces.Discrete(SIZE)
        self.observation_space = spaces.Dict(
            **tables, current=spaces.Discrete(SIZE), context=box("context"), node_context=box("node_context", SIZE)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.nodes, self.edges = draw(self.np_random, SIZE - self.sparse)
        self.roads = self.np_random.random(self.edges.shape[:2]) < 0.6
        self.visits, self.current = np.zeros((SIZE, 1)), 0
        return self.observe(), {}

    def observe(self):
        shown = self.units.shown
        obs = {"nodes": shown("nodes", self.nodes), "edges": shown("edges", self.edges)}
        if self.sparse:
            obs = {"map": spaces.GraphInstance(obs["nodes"], obs["edges"][self.roads], np.argwhere(self.roads))}
        steps = shown("context", self.visits.sum(0))
        return obs | {"current": self.current, "context": steps, "node_context": shown("node_context", self.visits)}

    def step(self, action):
        reward = self.nodes[action, 0] - self.edges[self.current, action, 0]
        self.nodes[action, 0] = 0
        self.visits[action] += 1
        self.current = int(action)
        return self.observe(), self.reward_scale * reward, bool(self.visits.sum() == SIZE), False, {}


class TwoRounds(ParallelEnv):
    possible_agents = ("van", "truck")

    def __init__(self, **kwargs):
        self.own = {agent: Rounds(**kwargs) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.own[agent].observation_space

    def action_space(self, agent):
        return self.own[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.own)
        return {agent: env.reset(seed=(seed or 0) + len(agent))[0] for agent, env in self.own.items()}, {}

    def step(self, actions):
        results = {agent: self.own[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent in self.agents if not results[agent][2]]
        return tuple({agent: result[i] for agent, result in results.items()} for i in range(5))


class Errands(Problem):
    """Three different stops. With `mixed`, instances differ in size."""

    def __init__(self, num_nodes, units=None, reward_scale=1.0, mixed=False):
        super().__init__(num_nodes)
        self.units, self.reward_scale, self.mixed = Units(units), reward_scale, mixed

    def generate(self, count, rng):
        drawn = [draw(rng, self.num_nodes + self.mixed * (i % 2)) for i in range(count)]
        return [{"nodes": self.units.shown("nodes", n), "edges": self.units.shown("edges", e)} for n, e in drawn]

    def start(self, instances, starts):
        prizes, costs = (self.units.first_feature(name, instances[name]) for name in ("nodes", "edges"))
        free = torch.ones(len(prizes), starts, prizes.shape[1], dtype=torch.bool)
        return prizes[:, None] - costs, free, torch.zeros(len(prizes), starts, dtype=torch.long)

    def observe(self, state):
        gains, free, current = state
        changing = {
            "context": (~free).sum(-1, keepdim=True),
            "node_context": gains[torch.arange(len(gains))[:, None], current, :, None],
        }
        shown = {name: torch.as_tensor(self.units.shown(name, value)) for name, value in changing.items()}
        return shown | {"action_mask": free, "current": current}

    def step(self, state, action):
        gains, free, current = state
        free = free.scatter(-1, action[..., None], False)
        reward = self.reward_scale * gains[torch.arange(len(gains))[:, None], current, action]
        return (gains, free, action), reward, (~free).sum(-1) == 3
