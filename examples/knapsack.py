"""A batched tensor problem in one file: fill a knapsack with the most valuable items.

python -m rlrun model=graph_attn env=problem env.id=./examples/knapsack.py:Knapsack total_steps=1000000
"""

from typing import NamedTuple

import torch

from rlrun.envs.problem import Problem


class Packing(NamedTuple):
    items: torch.Tensor  # [B, N, 2]: weight, value
    unpacked: torch.Tensor  # [B, S, N]
    room: torch.Tensor  # [B, S, 1]

    def fitting(self):
        return self.unpacked & (self.items[:, None, :, 0] <= self.room)


class Knapsack(Problem):
    def __init__(self, num_nodes, capacity=3.0):
        super().__init__(num_nodes)
        self.capacity = capacity

    def generate(self, count, rng):
        return rng.uniform(size=(count, self.num_nodes, 2))

    def start(self, nodes, starts):
        unpacked = nodes.new_ones((len(nodes), starts, nodes.shape[1]), dtype=torch.bool)
        return Packing(nodes, unpacked, nodes.new_full((len(nodes), starts, 1), self.capacity))

    def observe(self, state):
        fitting = state.fitting()
        # A full knapsack still needs a legal action while the others go on; its rewards are ignored.
        return {"action_mask": fitting | ~fitting.any(-1, keepdim=True), "context": state.room}

    def step(self, state, action):
        chosen = action.unsqueeze(-1)
        weight, value = state.items.gather(1, chosen.expand(-1, -1, 2)).split(1, dim=-1)
        state = Packing(state.items, state.unpacked.scatter(-1, chosen, False), state.room - weight)
        return state, value.squeeze(-1), ~state.fitting().any(-1)
