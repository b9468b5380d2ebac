"""Users' graph envs and batched problems, as they might write them."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from rlrun.envs.problem import Problem
from rlrun.envs.routing.cvrp import CVRP
from rlrun.envs.routing.tsp import TSP

TINY = ["model=graph_attn", "model.embed_dim=16", "model.num_layers=1", "model.num_heads=2"]


def env(name, *overrides):
    return [*TINY, f"env.id={__file__}:{name}", *overrides]


def problem(name, *overrides):
    return env(name, "env=problem", "env.num_nodes=6", "env.num_envs=8", "env.num_starts=3", *overrides)


class Roads(gym.Env):
    """One step along the cheapest road out of node 0, in a Graph of 3 to `most` nodes."""

    def __init__(self, most=6, bare=False):
        self.most, self.bare = most, bare
        graph = spaces.Graph(spaces.Discrete(2), spaces.Box(0, 1, (1,)))
        self.observation_space = graph if bare else spaces.Dict(map=graph, current=spaces.Discrete(6))
        self.action_space = spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = int(self.np_random.integers(3, self.most + 1))
        self.costs = self.np_random.random((count - 1, 1), dtype=np.float32)
        links = np.array([(0, node) for node in range(1, count)])
        graph = spaces.GraphInstance((np.arange(count) == 0).astype(int), self.costs, links)
        self.obs = graph if self.bare else {"map": graph, "current": 0}
        return self.obs, {}

    def step(self, action):
        assert action <= len(self.costs), "padding was chosen"
        return self.obs, float(action == 1 + self.costs.argmin()), True, False, {}


class TimesAsAdjacency(gym.Env):
    action_space = spaces.Discrete(4)
    observation_space = spaces.Dict(nodes=spaces.Box(0, 1, (4, 2)), adjacency=spaces.Box(0, 1, (4, 4)))

    def __init__(self, rounded=False):
        self.rounded = rounded

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        times = self.np_random.random((4, 4))
        self.obs = {"nodes": self.np_random.random((4, 2)), "adjacency": times.round() if self.rounded else times}
        return self.obs, {}

    def step(self, action):
        return self.obs, -self.obs["adjacency"][0, action], True, False, {}


class PickTwo(Problem):
    """The two nodes of the highest value. `form` is how its size varies."""

    def __init__(self, num_nodes, form="fixed"):
        super().__init__(num_nodes)
        self.form = form

    def generate(self, count, rng):
        sizes = rng.integers(3, self.num_nodes + 1, count)
        if self.form == "list":
            return [rng.random((size, 1)) for size in sizes]
        if self.form == "padded":
            real = np.arange(self.num_nodes) < sizes[:, None]
            return {"nodes": np.where(real, rng.random(real.shape), 9)[..., None], "node_mask": real}
        return rng.random((count, sizes[0] if self.form == "by_call" else self.num_nodes, 1))

    def start(self, instances, starts):
        values = (instances["nodes"] if self.form == "padded" else instances)[..., 0]
        return values, values.new_ones((len(values), starts, values.shape[1]), dtype=torch.bool)

    def observe(self, state):
        return {"action_mask": state[1]}

    def step(self, state, action):
        values, free = state[0], state[1].scatter(-1, action[..., None], False)
        return (values, free), values.gather(1, action), (~free).sum(-1) == 2


class OnlyFiles(PickTwo):
    generate = Problem.generate


class Faulty(PickTwo):
    """It goes wrong on rare instances, so that only training meets them."""

    def __init__(self, num_nodes, fault):
        super().__init__(num_nodes)
        self.fault = fault

    def generate(self, count, rng):
        nodes = super().generate(count, rng)
        return np.where((nodes > 0.995) & (self.fault == "instance"), np.nan, nodes)

    def step(self, state, action):
        state, reward, done = super().step(state, action)
        rare = reward > 0.995
        if self.fault == "raises" and rare.any():
            raise KeyError("rare")
        if self.fault == "mask":
            return (state[0], state[1] & ~rare[..., None]), reward, done
        return state, torch.where(rare & (self.fault == "reward"), torch.nan, reward), done


class Clustered(TSP):
    def generate(self, count, rng):
        return 0.1 * super().generate(count, rng)


class WithProgress(TSP):
    def observe(self, state):
        return super().observe(state) | {"context": state.unvisited.float().mean(-1, keepdim=True)}


class Heights(TSP):
    def draw_instances(self, count, rng):
        return rng.uniform(size=(count, self.num_nodes, 3))


class SmallVans(CVRP):
    def __init__(self, num_nodes):
        super().__init__(num_nodes, capacity=12)
