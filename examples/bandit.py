"""A kind of env of your own: a contextual bandit on a table, which is played a whole batch at a time.

python -m rlrun env=task env.id=./examples/bandit.py:Bandit total_steps=20000
"""

import numpy as np
from gymnasium import spaces

import rlrun


class Bandit(rlrun.Task):
    """Each row has features and a payoff for each arm. Its rows are split into training, validation and test."""

    default_episodes = (500, 500)

    def __init__(self, config, ranks, warn, rows=5000, features=8, arms=4):
        super().__init__(config, ranks, warn)
        rng = np.random.default_rng(0)  # the same table for every seed
        self.features = rng.normal(size=(rows, features)).astype(np.float32)
        self.payoffs = np.tanh(self.features @ rng.normal(size=(features, arms))).astype(np.float32)
        training, validation, test = np.split(np.arange(rows), [int(0.8 * rows), int(0.9 * rows)])
        self.rows = {"training": training, "validation": validation, "test": test}
        self.spec = rlrun.PolicySpec(spaces.Box(-np.inf, np.inf, (features,), np.float32), spaces.Discrete(arms))

    @property
    def specs(self):
        return {"policy": self.spec}

    def collector(self, actors):
        return Batches(self, actors["policy"])

    def evaluate(self, actors, request):
        rows = self.rows[request.purpose][: request.episodes]
        actor = actors["policy"]
        actor.refresh()
        arms = actor.act({"obs": self.features[rows]}, None, None)[0][:, 0]  # without noise, the likeliest
        earned = self.payoffs[rows, arms]
        return rlrun.Evaluation(earned.tolist(), {"regret": float(np.mean(self.payoffs[rows].max(1) - earned))})

    def summary(self, result):
        return [*super().summary(result), f"regret {result['regret']:.3f}"]


class Batches(rlrun.Collector):
    """Draws training rows, each an episode of one step."""

    def __init__(self, task, actor):
        self.task = task
        self.actor = actor
        self.size = task.config.env.num_envs * task.config.algo.rollout_steps
        self.rng = task.generator("rows")

    def collect(self):
        rows = self.rng.choice(self.task.rows["training"], self.size)
        obs = self.task.features[rows]
        self.actor.refresh()
        noise = self.task.spec.actions.noise(self.rng, self.size)
        actions, log_probs, values = self.actor.act({"obs": obs}, None, noise)
        rewards = self.task.payoffs[rows, actions[:, 0]]

        def shaped(array):
            return array[None, :, None]  # [time, instances, agents, ...]

        everywhere = shaped(np.ones(self.size, bool))
        rollout = rlrun.Rollout(
            obs={"obs": shaped(obs)},
            masks=None,
            actions=shaped(actions),
            log_probs=shaped(log_probs),
            values=shaped(values),
            next_values=shaped(np.zeros_like(values)),
            rewards=shaped(rewards),
            ends=everywhere,
            valid=everywhere,
            final=rlrun.FinalObservations({"obs": obs}, None, []),
        )
        return rlrun.Collected({"policy": rollout}, self.size, returns=rewards.tolist(), lengths=[1] * self.size)

    def state_dict(self):
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state, replay):
        self.rng.bit_generator.state = state["rng"]
        return 0
