"""Showing the guards' watchers what a run's latest row and rollouts hold."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlrun.collect.rollout import Rollout
from rlrun.config.per_policy import policy_configs
from rlrun.config.schema import Config
from rlrun.guards.records import Record
from rlrun.guards.watchers import EnvWatcher, PolicyWatcher, WatchedSettings
from rlrun.training.accumulator import MetricAccumulator
from rlrun.training.module import RLModule

SAMPLED_DECISIONS = 256


class EarlyWarnings:
    def __init__(self, config: Config, module: RLModule) -> None:
        self.module = module
        specs = {name: learner.policy.spec for name, learner in module.learners.items()}
        self.policies = {}
        for name, own in policy_configs(config, {name: spec.agents for name, spec in specs.items()}).items():
            entropy_coef = getattr(own.algo, "entropy_coef", 0.0)
            settings = WatchedSettings(own.total_steps, own.optim.lr, entropy_coef, own.algo.gamma, vars(own.algo))
            self.policies[name] = PolicyWatcher(settings, specs[name].who)
        self.env = EnvWatcher(vars(config.algo))

    def review(self, accumulator: MetricAccumulator, signals: Mapping[str, Mapping[str, float]]) -> Iterator[Record]:
        """`signals` are each policy's metrics over the accumulator."""
        module, means = self.module, accumulator.means("")
        assert module.latest
        for key in means.keys() & {"train/return", "train/episode_length"}:
            self.env.see(key, round(means[key], 9), round(means[key], 9))
        # One row's mean cannot vary, and with many copies a whole run may have one row.
        for key, values in (("train/return", module.latest.returns), ("train/episode_length", module.latest.lengths)):
            if len(values):
                self.env.see(key, round(float(min(values)), 9), round(float(max(values)), 9))
        improved = self.env.improved(means.get("train/return"))
        for name, rollout in module.latest.rollouts.items():
            if rollout.valid.any():
                yield from self._review_policy(name, rollout, dict(signals[name]), improved)
        last = module.steps >= module.progress.total_steps
        yield from self.env.review(module.steps, accumulator.episodes, module.collector.longest_episode(), last)

    def _review_policy(
        self, name: str, rollout: Rollout, signals: dict[str, float], improved: bool
    ) -> Iterator[Record]:
        watcher, policy = self.policies[name], self.module.learners[name].policy
        rewards = rollout.rewards[rollout.valid]
        self.env.see(f"reward/{name}", float(rewards.min()), float(rewards.max()))
        sampled = tuple(axis[:: 1 + rewards.size // SAMPLED_DECISIONS] for axis in rollout.valid.nonzero())
        if policy.spec.actions.num_choices and "loss/entropy" in signals:
            # A decision with one legal action has no entropy to lose.
            legal = policy.spec.actions.num_choices if rollout.masks is None else rollout.masks[sampled].sum(-1)
            free = float(np.mean(legal > len(policy.spec.actions.sizes)))
            signals["loss/entropy"] = signals["loss/entropy"] / free if free else np.inf
        yield from watcher.review(signals, self.module.steps, improved, self.env.seen["largest_reward"])
        static = rollout.static
        scaled = {*policy.normalizers, *policy.scale_free_leaves}
        for leaf in policy.spec.observations.leaves.values():
            if leaf.kind == "real" and not leaf.is_bytes and leaf.name not in scaled:
                samples = static[leaf.name] if leaf.name in static else rollout.obs[leaf.name][sampled]
                yield from watcher.review_scale(leaf.name, samples)

    def state_dict(self) -> dict[str, Any]:
        return {"env": self.env.seen, "changes": {name: item.largest_change for name, item in self.policies.items()}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.env.seen = state["env"]
        for name, change in state["changes"].items():
            self.policies[name].largest_change = change
