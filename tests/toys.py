"""Small models and optimizers, healthy and faulty, and the settings that name them and the toy envs as a user would."""

from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

ENVS = Path(__file__).parent / "envs" / "toy_envs.py"


def env(name, **kwargs):
    return [f"env.id={ENVS}:{name}", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())]


def model(name, **kwargs):
    return ["model=custom", f"model.id={__file__}:{name}", *(f"model.kwargs.{k}={v}" for k, v in kwargs.items())]


def optim(name):
    return ["optim=custom", f"optim.id={__file__}:{name}"]


def weights(run, which="last"):
    return torch.load(getattr(run, "dir", run) / "checkpoints" / f"{which}.ckpt", weights_only=True)["state_dict"]


def parameters(run, which="last"):
    """The weights without the normalisers, which move with every rollout."""
    return {key: value for key, value in weights(run, which).items() if ".normalizer_list." not in key}


def same_weights(a, b):
    a, b = weights(a), weights(b)
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def codes(run):
    return [warning["code"] for warning in run.record["warnings"]]


class SpoiltGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values, factor):
        ctx.factor = factor
        return values.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None


class Root(nn.Module):
    def __init__(self, limit):
        super().__init__()
        self.limit = limit

    def forward(self, hidden, obs):
        return hidden + (self.limit - obs[:, :1]).sqrt()


class Net(nn.Module):
    """A user's MLP, with an optional `flaw`."""

    def __init__(self, observation_space, action_space, flaw=None, limit=0.99, updates=None):
        super().__init__()
        outputs = action_space.n if isinstance(action_space, spaces.Discrete) else action_space.shape[0]
        self.flaw, self.updates, self.seen = flaw, updates, 0
        self.body = nn.Linear(observation_space.shape[0], 8)
        self.extra = {"dropout": nn.Dropout(0.5), "batch_norm": nn.BatchNorm1d(8)}.get(flaw, nn.Identity())
        self.root = Root(limit if flaw == "nan_output" else 1e9)
        self.actor, self.critic = nn.Linear(8, outputs), nn.Linear(8, 1)
        self.requires_grad_(flaw != "frozen")

    def forward(self, obs):
        hidden = self.extra(self.body(obs).tanh())
        if self.flaw == "nan_output":
            hidden = self.root(hidden, obs)
        if self.flaw == "forced_dropout":
            hidden = nn.functional.dropout(hidden, 0.5, training=True)
        if self.flaw == "nan_gradient" and len(obs) > 20:
            self.seen += 1
            hidden = SpoiltGradient.apply(hidden, np.nan if self.updates is None or self.seen in self.updates else 1)
        if self.flaw == "huge_gradient":
            hidden = SpoiltGradient.apply(hidden, 1e25)
        if self.flaw == "raises":
            hidden = hidden @ hidden
        logits, value = self.actor(hidden), self.critic(hidden)
        logits = {"deep_logits": logits[:, None], "detached": logits.detach(), "squeezed": logits.squeeze()}.get(
            self.flaw, logits
        )
        return logits, {"deep_value": value[:, None], "no_value": None, "value_10": value * 0 + 10}.get(
            self.flaw, value
        )


class Empty(nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.layers = [nn.Linear(4, 2)]


class Pair(torch.optim.Optimizer):
    """Built from two others, each of which reads `params`."""

    def __init__(self, params, lr):
        self.first, self.second = torch.optim.Adam(params, lr), torch.optim.SGD(params, lr, momentum=0.9)

    def step(self):
        self.first.step()
        self.second.step()
        self.first.zero_grad()


class SpentPair(Pair):
    def __init__(self, params, lr):
        super().__init__((parameter for parameter in params), lr)


class Rebinding(torch.optim.SGD):
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.data = parameter.data - group["lr"] * parameter.grad


class Ruinous(torch.optim.SGD):
    def step(self):
        self.param_groups[0]["params"][0].data.div_(0)
