"""Models with memory whose state can be worked out by hand, and parts that watch a run with memory."""

import torch
from torch import nn

import rlrun


class Counter(nn.Module):
    """Its state counts its steps, and its value is the count before the step."""

    memory_size = 1

    def __init__(self, observation_space, action_space, quirk=None):
        super().__init__()
        self.quirk = quirk
        self.logits = nn.Parameter(torch.zeros(action_space.n))
        self.root = Root()

    def forward(self, obs, memory):
        logits, value = self.logits.expand(len(memory), -1), memory[:, 0].clone()
        if self.quirk == "alternates":
            logits = logits + 9 * torch.cat([1 - memory % 2, memory % 2], 1)
        if self.quirk == "pair":
            return logits, value
        if self.quirk == "tuple":
            return logits, value, (memory, memory)
        memory += 1  # in place, which must not reach the rollout
        if self.quirk == "root":
            memory = memory + 0 * self.root(18 - memory)
        return logits, value, memory, {"count": value}


class Root(nn.Module):
    def forward(self, values):
        return values.sqrt()


class FirstRatio(rlrun.PolicyGradient):
    """Before each iteration's updates, the largest error of a log-probability, over sequences cut anywhere."""

    def learn(self, rollout):
        return super().learn(rollout) | {"error": self.error}

    def update(self, batch):
        obs = self.tensors(batch.obs)
        decision = self.policy(obs, None if batch.masks is None else self.tensor(batch.masks))
        errors = decision.distribution.log_prob(self.tensor(batch.actions)) - self.tensor(batch.log_probs)
        self.error = max(getattr(self, "error", 0.0), errors.abs().max().item())
        super().update(batch)


class Forgetful(rlrun.PolicyGradient):
    def act(self, obs, mask, noise):
        return super().act(obs, mask, noise)[:3]


def counted(decision, batch):
    loss = -(decision.distribution.log_prob(batch.actions) * batch.advantages).mean()
    return loss, {"longest": decision.extras["count"].max(), "odd": (decision.extras["count"] - decision.value).sum()}
