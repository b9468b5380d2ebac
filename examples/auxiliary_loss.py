"""An auxiliary loss: the policy's hidden layer also learns to predict the next observation.

python -m rlrun model=custom model.id=./examples/auxiliary_loss.py:Predictor \\
    algo.objective=./examples/auxiliary_loss.py:WithPrediction
"""

from torch import nn

import rlrun


class Predictor(nn.Module):
    def __init__(self, observation_space, action_space, width=64):
        super().__init__()
        size = observation_space.shape[0]
        self.body = nn.Sequential(nn.Linear(size, width), nn.Tanh())
        self.actor, self.predictor = nn.Linear(width, action_space.n), nn.Linear(width, size)
        self.critic = nn.Sequential(nn.Linear(size, width), nn.Tanh(), nn.Linear(width, 1))

    def forward(self, obs):
        hidden = self.body(obs)
        return self.actor(hidden), self.critic(obs), {"next_obs": self.predictor(hidden)}


class WithPrediction(rlrun.Objective):
    def __init__(self, weight=0.1):
        self.weight = weight

    def __call__(self, decision, batch):
        loss, terms = super().__call__(decision, batch)
        terms["prediction"] = nn.functional.mse_loss(decision.extras["next_obs"], batch.next_obs)
        return loss + self.weight * terms["prediction"], terms
