"""One-step Q-learning, as an off-policy algorithm of your own.

python -m rlrun algo=custom algo.id=./examples/q_learning.py:QLearning algo.rollout_steps=8 total_steps=20000
"""

import numpy as np

import rlrun


class QLearning(rlrun.OffPolicy):
    def __init__(self, setup, learning_starts=100):
        super().__init__(setup, rlrun.ReplayConfig(learning_starts=learning_starts, updates_per_step=0.25))
        self.optimizer = setup.optimizer(self.policy)
        self.target = self.optimizer.target()

    @classmethod
    def build_policy(cls, models, spec):
        return models.policy(spec, critic=False)

    def explore(self, obs, mask, noise):
        """The best action, or one time in ten a random one."""
        greedy, log_probs, values = self.actor.act(obs, mask, None)
        at_random = self.warming_up | (self.setup.rng.random(greedy.shape) < 0.1)
        return np.where(at_random, noise.argmax(1)[:, None], greedy), log_probs, values

    def update(self):
        batch = self.sample()
        best = self.target.module.outputs(batch.next_obs).outputs.max(1).values
        q = self.policy.outputs(batch.obs).outputs.gather(1, batch.actions)[:, 0]
        self.optimizer.minimize((q - batch.rewards - batch.discounts * best).square().mean())
        self.target.follow(0.01)
        return {"q": q.mean().item()}
