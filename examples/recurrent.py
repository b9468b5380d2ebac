"""A model of your own with memory: a GRU whose output is read beside the observation.

python -m rlrun env=cartpole_novel model=custom model.id=./examples/recurrent.py:Recurrent
"""

import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, observation_space, action_space, width=32):
        super().__init__()
        size = observation_space.shape[0]
        self.memory_size = width
        self.cell = nn.GRUCell(size, width)
        self.trunk = nn.Sequential(nn.Linear(size + width, 64), nn.Tanh())
        self.actor = nn.Linear(64, action_space.n)
        self.critic = nn.Linear(64, 1)

    def forward(self, obs, memory):
        memory = self.cell(obs, memory)
        hidden = self.trunk(torch.cat([obs, memory], 1))
        return self.actor(hidden), self.critic(hidden), memory
