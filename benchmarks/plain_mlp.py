"""The default MLP as a user would write it, to time `model=custom`."""

from torch import nn


def tower(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


class PlainMlp(nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.actor = tower(observation_space.shape[0], int(action_space.n))
        self.critic = tower(observation_space.shape[0], 1)

    def forward(self, obs):
        return self.actor(obs), self.critic(obs)
