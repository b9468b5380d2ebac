"""TD3 (Fujimoto et al., 2018), as an algorithm of your own.

    python -m rlrun env=pendulum algo=custom algo.id=./examples/td3.py:TD3 total_steps=20000 \\
        env.num_envs=1 algo.rollout_steps=8 model.activation=relu optim.lr=1e-3 optim.max_grad_norm=null

It has no code for replay, units, checkpoints, guards, evaluation or export: the loop gives it those.
"""

import numpy as np
import torch
from torch import nn

import rlrun


class TD3(rlrun.OffPolicy):
    """Actions run from -1 to 1 here, and rlrun scales them to the env's bounds."""

    def __init__(
        self,
        setup,
        buffer_size=200_000,
        learning_starts=1_000,
        minibatch_size=256,
        tau=0.005,
        policy_delay=2,
        exploration=0.1,
        smoothing=0.2,
        smoothing_clip=0.5,
    ):
        super().__init__(setup, rlrun.ReplayConfig(buffer_size, learning_starts, minibatch_size))
        self.tau = tau
        self.policy_delay = policy_delay
        self.exploration = exploration
        self.smoothing = smoothing
        self.smoothing_clip = smoothing_clip
        self.critics = nn.ModuleList(setup.models.q_network(self.policy) for _ in range(2))
        self.policy_optimizer = setup.optimizer(self.policy)
        self.critic_optimizer = setup.optimizer(self.critics, "critic")
        self.target_policy = self.policy_optimizer.target()
        self.target_critics = self.critic_optimizer.target()

    @classmethod
    def build_policy(cls, models, spec):
        return models.squashed_policy(spec)  # of which TD3 uses only the most likely action

    def explore(self, obs, mask, noise):
        actions, log_probs, values = self.actor.act(obs, mask, None)
        if self.warming_up:
            actions = self.setup.rng.uniform(-1, 1, actions.shape).astype(np.float32)
        else:
            actions = (actions + self.exploration * noise).clip(-1, 1)
        return actions, log_probs, values

    def update(self):
        batch = self.sample()
        values = torch.stack([critic(batch.obs, batch.actions) for critic in self.critics])
        error = (values - self.targets(batch)).square().mean()
        self.critic_optimizer.minimize(error, {"q": error})

        if self.updates % self.policy_delay == 0:
            actions = self.policy(batch.obs, None).distribution.sample(None)
            self.policy_optimizer.minimize(-self.critics[0](batch.obs, actions).mean())
            self.target_policy.follow(self.tau)
            self.target_critics.follow(self.tau)
        return {"q": values.detach().mean().item()}

    @torch.no_grad()
    def targets(self, batch):
        """The lower of the two critics' values for a slightly noisy next action."""
        noise = self.smoothing * self.tensor(self.setup.rng.standard_normal(batch.actions.shape, np.float32))
        actions = self.target_policy(batch.next_obs, None).distribution.sample(None)
        actions = (actions + noise.clamp(-self.smoothing_clip, self.smoothing_clip)).clamp(-1, 1)
        first, second = (critic(batch.next_obs, actions) for critic in self.target_critics.module)
        return batch.rewards + batch.discounts * torch.minimum(first, second)
