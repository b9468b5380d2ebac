"""Parts as users write them, with public names only."""

import copy
import dataclasses
from collections import deque

import numpy as np
import torch
from torch import nn

import rlrun


def pushed_left(decision, batch, entropy_coef, weight=1.0):
    left = -decision.distribution.log_prob(torch.zeros_like(batch.actions)).mean()
    return weight * left, {"left": left, "coefficient": entropy_coef}


class Unchanged(rlrun.Objective):
    pass


class Flawed(rlrun.Objective):
    def __init__(self, flaw):
        self.flaw = flaw
        self.head = nn.Linear(1, 1) if flaw == "parameters" else None

    def __call__(self, decision, batch):
        loss, terms = super().__call__(decision, batch)
        terms["mine"] = {
            "nan": lambda: (-decision.value.square().mean() - 1).log(),
            "gradient": lambda: (0 * decision.value.sum()).sqrt(),
            "shape": lambda: decision.value,
            "raises": lambda: decision.extras["absent"],
        }[self.flaw]()
        return loss + terms["mine"].mean(), terms


class Centred(rlrun.Gae):
    """It has state of several sorts, and no state_dict."""

    def __init__(self):
        self.mean, self.recent, self.rng = np.float32(0), deque(maxlen=3), np.random.default_rng(0)

    def estimate(self, rollout):
        targets = super().estimate(rollout)
        self.recent.append(targets.advantages.mean())
        self.mean = np.float32(0.9) * self.mean + np.float32(0.1) * sum(self.recent)
        noise = self.rng.normal(0, 0.1, targets.advantages.shape)
        return rlrun.Targets(targets.advantages - self.mean + noise, targets.values)

    def metrics(self):
        return {"centre": self.mean}


def flawed_estimate(rollout, flaw):
    ones = np.ones_like(rollout.rewards)
    return {"shape": (ones.ravel(), ones), "nan": (ones * np.nan, ones), "no_values": ones}[flaw]


class Memory:
    def __init__(self):
        self.rows = []


class QLearning(rlrun.Algorithm):
    """The logits are Q-values. It has a target network, a buffer, a second optimizer and its own exploration."""

    def __init__(self, setup, flaw=None):
        super().__init__(setup)
        self.flaw, self.memory, self.rounds = flaw, Memory(), 0
        self.counter = (n for n in range(9)) if flaw == "unsaved" else None
        self.target = copy.deepcopy(self.policy)
        self.scale = nn.Parameter(torch.zeros((), device=setup.device))
        self.optimizer = setup.optimizer(self.policy)
        self.scale_optimizer = setup.optimizer(self.scale, "scale", lr=0.05)

    @classmethod
    def build_policy(cls, models, spec):
        return models.policy(spec, critic=False)

    def act(self, obs, mask, noise):
        actions, log_probs, values = super().act(obs, mask, None)
        explore = self.setup.rng.random(actions.shape) < 0.3
        return np.where(explore, self.setup.rng.integers(2, size=actions.shape), actions), log_probs, values

    def learn(self, rollout):
        columns = rollout.obs["obs"], rollout.actions, rollout.rewards, rollout.next_obs()["obs"], rollout.terminated()
        self.memory.rows.append([rollout.flattened(column) for column in columns])
        drawn = self.memory.rows[self.setup.rng.integers(len(self.memory.rows))]
        obs, actions, rewards, next_obs, terminated = map(self.tensor, drawn)
        future = self.target.outputs({"obs": next_obs}).outputs.detach().amax(1)
        chosen = self.policy.outputs({"obs": obs}).outputs.gather(1, actions)[:, 0]
        error = (chosen - rewards - self.setup.gamma * future * ~terminated).square().mean()
        self.optimizer.minimize(error, {"td": error * (np.nan if self.flaw == "logged_nan" else 1)})
        self.scale_optimizer.minimize((self.scale - error.detach()).square() * (np.nan if self.flaw == "nan" else 1))
        self.rounds += 1
        if self.rounds % 3 == 0:
            self.target.load_state_dict(self.policy.state_dict())
        if self.flaw == "raises":
            raise IndexError("too far")
        if self.flaw == "unsaved":
            self.later = (row for row in self.memory.rows)
        return {"rounds": self.rounds}


class Imitator(rlrun.Algorithm):
    """Imitates earlier steps, which it keeps as records in an array of objects."""

    def __init__(self, setup):
        super().__init__(setup)
        self.optimizer, self.count, self.steps = setup.optimizer(self.policy), 0, np.zeros(1_000, object)

    def learn(self, rollout):
        for step in map(Step, rollout.flattened(rollout.obs["obs"]), rollout.flattened(rollout.actions)):
            self.steps[self.count] = step
            self.count += 1
        drawn = self.steps[self.setup.rng.integers(self.count, size=32)]
        decision = self.policy(self.tensors({"obs": np.array([step.obs for step in drawn])}), None)
        actions = self.tensor(np.array([step.action for step in drawn]))
        self.optimizer.minimize(-decision.distribution.log_prob(actions).mean())


@dataclasses.dataclass(slots=True)
class Step:
    obs: np.ndarray
    action: np.ndarray
