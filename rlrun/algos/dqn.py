"""Deep Q-learning (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016) and n-step returns."""

from typing import cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional as F

from rlrun.algos.algorithm import Models, Setup
from rlrun.algos.off_policy import OffPolicy, ReplayConfig
from rlrun.algos.replay import Transitions
from rlrun.algos.value_units import ValueUnits
from rlrun.collect.actor import Acted
from rlrun.collect.rollout import Rollout
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.models.policy import Policy, Tensors

# The Huber loss discounts errors past one unit. Were that one deviation, rare failures would seem milder than they are.
HUBER_DEVIATIONS = 3.0


def q_values(policy: Policy, obs: Tensors) -> Tensor:
    """[B, choices]: what the network computes, before it is taken for logits."""
    values: Tensor = policy.outputs(obs).outputs  # type: ignore[operator]
    return values.float()


class Dqn(OffPolicy):
    """The policy's logits are the Q-values, so its most likely action is the greedy one.

    The arguments are the keys of the same names under `algo`.
    """

    def __init__(
        self,
        setup: Setup,
        replay: ReplayConfig | None = None,
        n_steps: int = 3,
        target_every: int = 100,
        epsilon_start: float = 1.0,
        epsilon_end: float = 0.05,
        epsilon_steps: int = 10_000,
    ) -> None:
        super().__init__(setup, replay or ReplayConfig(minibatch_size=64, updates_per_step=0.25))
        self.units = ValueUnits(HUBER_DEVIATIONS)
        self.n_steps = n_steps
        self.target_every = target_every
        self.epsilon_start = epsilon_start
        self.epsilon_end = epsilon_end
        self.epsilon_steps = epsilon_steps
        self.updater = setup.optimizer(self.policy)
        self.target = self.updater.target()

    @classmethod
    def build_policy(cls, models: Models, spec: PolicySpec) -> Policy:
        """A Q-network with an output for each Discrete action."""
        space = spec.action_space
        if not isinstance(space, spaces.Discrete):
            others = "algo=sac or algo=ppo" if isinstance(space, spaces.Box) else "algo=ppo or algo=a2c"
            raise UsageError(
                f"algo=dqn needs Discrete actions, and those of {spec.who or 'this env'} are {space}. Use {others}."
            )
        return models.policy(spec, critic=False)

    @property
    def epsilon(self) -> float:
        """The chance of a random legal action."""
        if self.warming_up:
            return 1.0
        share = min(self.setup.progress.steps / self.epsilon_steps, 1.0)
        return self.epsilon_start + share * (self.epsilon_end - self.epsilon_start)

    def explore(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray) -> Acted:
        """Epsilon-greedy among the legal actions."""
        actions, log_probs, values = self.actor.act(obs, mask, None)
        random = self.setup.rng.random(len(actions)) < self.epsilon
        if np.count_nonzero(random):
            legal_noise = noise if mask is None else np.where(mask, noise, -np.inf)
            actions[random, 0] = legal_noise.argmax(1)[random]
        return actions, log_probs, values

    def learn(self, rollout: Rollout) -> dict[str, float]:
        """Adds `epsilon` to the metrics."""
        return super().learn(rollout) | {"epsilon": self.epsilon}

    def update(self) -> dict[str, float]:
        """One step down the loss. Every `target_every` updates, the target network catches up."""
        batch = self.sample(self.n_steps)
        loss, q = self.backend.loss(batch)
        self.updater.minimize(loss, {"q": loss})
        if self.updates % self.target_every == 0:
            self.target.follow()
        return {"q": q}

    def loss(self, batch: Transitions) -> tuple[Tensor, float]:
        """The Huber loss, and the mean value of the actions that were taken."""
        with torch.no_grad():
            ranking = q_values(self.policy, batch.next_obs)
            if batch.next_masks is not None:
                ranking = ranking.masked_fill(~batch.next_masks, -torch.inf)
            next_values = q_values(cast(Policy, self.target.module), batch.next_obs).gather(
                1, ranking.argmax(1, keepdim=True)
            )
            targets = batch.rewards + batch.discounts * next_values.squeeze(1)
        values = q_values(self.policy, batch.obs).gather(1, batch.actions).squeeze(1)
        self.fit = values.detach(), targets
        return F.huber_loss(values, targets), values.detach().mean().item()
