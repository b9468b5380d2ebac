"""What each row of metrics reads from the latest rollouts: early warnings, and signals for a later diagnosis."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlrun.algos.estimators import explained_variance, standardized
from rlrun.algos.learner import Learner
from rlrun.collect.rollout import Rollout, Targets, make_batch
from rlrun.config.per_policy import policy_configs
from rlrun.config.schema import Config
from rlrun.diagnosis.deadline import harmless
from rlrun.diagnosis.model_checks import RATIO_KEY, drowned, gradient_ratio, spread_rows
from rlrun.envs.goals import ACHIEVED
from rlrun.envs.spaces.actions import ActionLayout
from rlrun.guards.diagnostics import Diagnostic, Warn
from rlrun.guards.watchers import EnvWatcher, PolicyWatcher, WatchedSettings, scales_rewards
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.metrics import MetricAccumulator
from rlrun.training.module import RLModule
from rlrun.training.preflight import twin_of

SAMPLED_DECISIONS = 256
MOST_DECISIONS = 8_192
# Gradients are first compared at this step, and again each time the run is four times as long, as returns grow.
FIRST_COMPARISON = 4_000
COMPARED_ROWS = 128


class Monitors:
    """Looks at the latest rollouts once a row, which keeps that work out of the training loop."""

    def __init__(self, config: Config, module: RLModule, warn: Warn) -> None:
        self.module = module
        self.warn = warn
        specs = {name: learner.policy.spec for name, learner in module.learners.items()}
        self.configs = policy_configs(config, {name: spec.agents for name, spec in specs.items()})
        self.policies = {}
        for name, own in self.configs.items():
            entropy_coef = getattr(own.algo, "entropy_coef", None) or 0.0
            settings = WatchedSettings(
                own.total_steps, own.optim.lr, entropy_coef, own.algo.discount, vars(own.algo), own.model.normalize_obs
            )
            self.policies[name] = PolicyWatcher(settings, specs[name].who)
        has_goals = any(leaf.path[:1] == (ACHIEVED,) for s in specs.values() for leaf in s.observations.leaves.values())
        self.env = EnvWatcher(vars(config.algo), has_goals and not getattr(config.algo, "hindsight", False))
        self.waits = not config.eval.max_episode_steps  # an evaluation cuts only episodes that do not end

    def signals(self, name: str, last_row: int) -> dict[str, float]:
        """A policy's state, and the figures of its latest rollout. `last_row` is the step of the row before."""
        module = self.module
        config = self.configs[name]
        learner = module.learners[name]
        signals = dict(learner.counters())
        if (log_std := learner.policy.head.log_std) is not None:
            stds = log_std.detach().exp().tolist()
            signals |= {"guards/std_min": min(stds), "guards/std_max": max(stds)}
        if module.latest:
            rollout = module.latest.rollouts[name]
            signals |= rollout_signals(rollout, learner.algorithm.value_targets(rollout), learner.policy.spec.actions)
            if config.guards.enabled and module.ranks.rank == 0 and _comparison_due(last_row, module.steps):
                signals |= compare_gradients(config, name, learner, rollout, self.warn)
        return signals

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


def _comparison_due(before: int, now: int) -> bool:
    """Whether gradients are compared at the row of step `now`, after one at step `before`."""
    passed = [math.floor(math.log2(max(steps, 1) / FIRST_COMPARISON) / 2) for steps in (before, now)]
    return passed[1] > max(passed[0], -1)


def compare_gradients(config: Config, name: str, learner: Learner, rollout: Rollout, warn: Warn) -> dict[str, float]:
    """On the rollout that `learner` has just learnt from. Returns the metric, if actor and critic share layers."""
    targets = learner.algorithm.value_targets(rollout)
    value_coef = getattr(config.algo, "value_coef", 0.0)
    if not config.model.may_share_layers or targets is None or not value_coef or learner.policy.spec.batched:
        return {}
    with harmless("Comparing gradients"), own_globals(derive_seed(config.seed, "gradients")):
        advantages = targets - rollout.values
        if getattr(config.algo, "normalize_advantages", False):
            advantages = standardized(advantages, rollout.valid)
        batch = spread_rows(make_batch(rollout, Targets(advantages, targets)), COMPARED_ROWS)
        ratio = gradient_ratio(twin_of(config, name, learner), batch, value_coef)
        if ratio is not None:
            # rlrun's own shared networks learn well at such ratios, so for them it is only evidence.
            scaled = scales_rewards(vars(config.algo))
            for record in drowned(ratio, batch, learner.policy.spec.who, scaled) if config.model.is_users else ():
                warn(record)
            return {RATIO_KEY: ratio}
    return {}
