"""What each row of metrics reads from the latest rollouts: early warnings, and signals for a later diagnosis."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlrun.collect.rollout import Rollout
from rlrun.config.per_policy import policy_configs
from rlrun.config.schema import Config
from rlrun.envs.goals import ACHIEVED
from rlrun.envs.spaces.actions import ActionLayout
from rlrun.guards.diagnostics import Diagnostic, Warn
from rlrun.guards.watchers import EnvWatcher, PolicyWatcher, WatchedSettings
from rlrun.training.metrics import MetricAccumulator
from rlrun.training.module import RLModule
from rlrun.training.preflight import compare_gradients, comparison_due

SAMPLED_DECISIONS = 256
MOST_DECISIONS = 8_192


class EarlyWarnings:
    """Shows the guards' watchers what a run's latest row and rollouts hold."""

    def __init__(self, config: Config, module: RLModule) -> None:
        self.module = module
        specs = {name: learner.policy.spec for name, learner in module.learners.items()}
        self.policies = {}
        for name, own in policy_configs(config, {name: spec.agents for name, spec in specs.items()}).items():
            entropy_coef = getattr(own.algo, "entropy_coef", None) or 0.0
            settings = WatchedSettings(
                own.total_steps, own.optim.lr, entropy_coef, own.algo.discount, vars(own.algo), own.model.normalize_obs
            )
            self.policies[name] = PolicyWatcher(settings, specs[name].who)
        has_goals = any(leaf.path[:1] == (ACHIEVED,) for s in specs.values() for leaf in s.observations.leaves.values())
        self.env = EnvWatcher(vars(config.algo), has_goals and not getattr(config.algo, "hindsight", False))
        self.waits = not config.eval.max_episode_steps  # an evaluation cuts only episodes that do not end

    def review(
        self, accumulator: MetricAccumulator, signals: Mapping[str, Mapping[str, float]]
    ) -> Iterator[Diagnostic]:
        """The warnings of one row. `signals` are each policy's metrics since the row before."""
        module = self.module
        means = accumulator.means("")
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
        cut = "eval/cut_episodes" in means
        self.env.see_whole_episodes(means.get("train/episode_length", 0.0))
        self.env.see_whole_episodes(0.0 if cut else means.get("eval/mean_episode_length", 0.0))
        longest = module.collector.longest_episode()
        yield from self.env.review(module.steps, accumulator.episodes, longest, last, cut and self.waits)

    def _review_policy(
        self, name: str, rollout: Rollout, signals: dict[str, float], improved: bool
    ) -> Iterator[Diagnostic]:
        watcher = self.policies[name]
        policy = self.module.learners[name].policy
        rewards = rollout.rewards[rollout.valid]
        self.env.see(f"reward/{name}", float(rewards.min()), float(rewards.max()))
        if (relabelled := signals.get("train/hindsight_reward")) is not None:
            self.env.see(f"reward/{name}", relabelled, relabelled)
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
        """What the watchers have seen so far."""
        return {"env": self.env.seen, "changes": {name: item.largest_change for name, item in self.policies.items()}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        self.env.seen = state["env"]
        for name, change in state["changes"].items():
            self.policies[name].largest_change = change


class RowSignals:
    """The figures that a row takes from the latest rollouts, for a later diagnosis.

    Measured once a row rather than once an iteration, which keeps them out of the training loop.
    """

    def __init__(self, config: Config, module: RLModule, warn: Warn) -> None:
        self.module = module
        self.warn = warn
        agents = {name: learner.policy.spec.agents for name, learner in module.learners.items()}
        self.configs = policy_configs(config, agents)

    def of(self, name: str, last_row: int) -> dict[str, float]:
        """Those of one policy. `last_row` is the step of the row before."""
        module = self.module
        config = self.configs[name]
        if module.latest is None:
            return {}
        learner = module.learners[name]
        rollout = module.latest.rollouts[name]
        signals = rollout_signals(rollout, learner.algorithm.value_targets(rollout), learner.policy.spec.actions)
        if config.guards.enabled and module.ranks.rank == 0 and comparison_due(last_row, module.steps):
            signals |= compare_gradients(config, name, learner, rollout, self.warn)
        return signals


def rollout_signals(rollout: Rollout, targets: np.ndarray | None, layout: ActionLayout) -> dict[str, float]:
    """The share of unusual rewards and of clipped actions, and the critic's explained variance.

    `targets` are what the critic should have said, if there is one.
    """
    valid = np.flatnonzero(rollout.valid)
    if len(valid) < 2:
        return {}
    kept = valid[:: (len(valid) // MOST_DECISIONS) | 1]  # odd, so that it does not keep meeting the same copies
    rewards = rollout.rewards.ravel()[kept]
    usual = np.partition(rewards, len(kept) // 2)[len(kept) // 2]
    signals: dict[str, float] = {"train/reward_rate": float(np.mean(rewards != usual))}
    if targets is not None:
        signals |= explained_variance(rollout.values.ravel()[kept], targets.ravel()[kept])
    if layout.kind == "gaussian":
        actions = rollout.actions.reshape(-1, layout.width)[kept] * layout.radius + layout.center
        clipped = ((actions <= layout.low) | (actions >= layout.high)) & (layout.low < layout.high)
        signals["train/actions_at_bounds"] = float(clipped.mean(0).max())
    return signals


def explained_variance(values: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """1 is a perfect critic, and 0 one no better than a constant. Targets that do not vary have no such figure."""
    targets = targets.astype(np.float64)
    variance = targets.var()
    return {"train/explained_variance": float(1 - (targets - values).var() / variance)} if variance > 0 else {}
