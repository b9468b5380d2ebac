"""Users' models and algorithms that were written for a GPU."""

import torch
from torch import nn

import rlrun
from tests.toys import Root


class Placed(nn.Module):
    """It moves itself, its input or both to the GPU, if there is one."""

    def __init__(self, observation_space, action_space, moves=("itself", "input")):
        super().__init__()
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.moves = moves
        self.layer = nn.Linear(observation_space.shape[0], int(action_space.n) + 1)
        if "itself" in moves:
            self.to(self.device)

    def forward(self, obs):
        outputs = self.layer(obs.to(self.device) if "input" in self.moves else obs)
        return outputs[:, 1:], outputs[:, 0]


class Lazy(Placed):
    def __init__(self, observation_space, action_space):
        super().__init__(observation_space, action_space)
        self.layer = nn.LazyLinear(int(action_space.n) + 1).to(self.device)


class Wired(nn.Module):
    """It names CUDA outright. Its root is NaN once the observation's second number passes `limit`."""

    def __init__(self, observation_space, action_space, limit=100.0):
        super().__init__()
        self.layer = nn.Linear(observation_space.shape[0], int(action_space.n) + 1).cuda()
        self.root = Root(limit)

    def forward(self, obs):
        obs = obs.to("cuda") * torch.ones(4, device="cuda")
        outputs = self.root(self.layer(obs.cuda()), obs[:, 1:])
        return outputs[:, 1:], outputs[:, 0]


class Recurrent(nn.Module):
    """It reads an observation as a sequence."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        self.lstm = nn.LSTM(1, 4, num_layers=2, dropout=0.5, batch_first=True)
        self.head = nn.Linear(4, int(action_space.n) + 1)

    def forward(self, obs):
        self.lstm.flatten_parameters()
        outputs = self.head(self.lstm(obs[..., None])[0][:, -1])
        return outputs[:, 1:], outputs[:, 0]


class Imitation(rlrun.Algorithm):
    """It makes its own actions likelier, and has a parameter with an optimizer of its own."""

    def __init__(self, setup):
        super().__init__(setup)
        self.scale = nn.Parameter(torch.ones(1))
        self.updaters = [setup.optimizer(setup.policy), setup.optimizer(self.scale, "scale")]

    def learn(self, rollout):
        distribution, *_ = self.policy(self.actor.tensors(rollout.observations()), None)
        log_probs = distribution.log_prob(self.actor.tensor(rollout.actions[rollout.valid]))
        self.updaters[0].minimize(-log_probs.mean())
        self.updaters[1].minimize((self.scale * log_probs.detach()).square().mean())
