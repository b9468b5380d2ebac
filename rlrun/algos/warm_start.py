"""Keeping a policy that starts well, from `pretrain` or `init_from`, from being undone by its first updates."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.algos.algorithm import Algorithm, rescored
from rlrun.algos.off_policy import OffPolicy
from rlrun.algos.policy_gradient import PolicyGradient
from rlrun.algos.return_trend import ReturnTrend
from rlrun.algos.supervised import ROWS, minibatch_rows, output_layer, side_optimizer
from rlrun.algos.updater import Target
from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Rollout, Targets
from rlrun.envs.spaces.observations import Arrays
from rlrun.models.distributions import MASKED
from rlrun.models.sequences import PLACE, shuffled_sequences, single_steps


class WarmStart:
    """Stands between the loop and an algorithm. For one that it does not know, it only raises the rates slowly.

    The others are held near their start: less tightly as time passes or returns rise, and more as returns fall.
    """

    FIRST_RATE = 0.3  # the share of the policy's rate
    RISING_STEPS = 10_000
    NOISE = (-1.0, 2.0)  # changes of the return, in standard errors, that are put down to chance

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self.setup = algorithm.setup
        self.updater = next((own for own in self.setup.updaters if own.module is algorithm.policy), None)
        self.trend = ReturnTrend(self.setup.ranks)

    @property
    def leeway(self) -> float:
        """1 while the returns could be the start's, above 1 as they rise clearly, and below as they fall."""
        return float(4 ** (self.trend.z - np.clip(self.trend.z, *self.NOISE)))

    def learn(self, rollout: Rollout, rate: float) -> Mapping[str, float] | None:
        """In place of the algorithm's own. `rate` is the share of their peak rates that its optimizers have."""
        progress = self.setup.progress
        if not progress.iterations:
            self._follow(1.0)  # they were copied from a network that knew nothing
        if self.updater:
            self.updater.stepper.set_rate(rate * min(self.FIRST_RATE + progress.steps / self.RISING_STEPS, 1))
        if rollout.final:
            self.trend.observe(rollout)
        return self._learn(rollout, rate)

    def _learn(self, rollout: Rollout, rate: float) -> Mapping[str, float] | None:
        return self.algorithm.learn(rollout)

    def _follow(self, share: float) -> None:
        for updater in self.setup.updaters:
            for target in updater.targets:
                target.follow(share)

    def state_dict(self) -> dict[str, Any]:
        """What does not follow from the run's progress."""
        return {"trend": self.trend.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        self.trend.load_state_dict(state["trend"])


class OnPolicyStart(WarmStart):
    """The critic is fitted to the first rollouts by value iteration. Only then does the actor learn from one.

    On a stepped env, a penalty on the KL divergence from the start keeps noise in the advantages from moving it away.
    """

    algorithm: PolicyGradient
    FIRST_RATE = 1.0  # its steps are small already, since it learns from one rollout at a time
    CRITIC_STEPS = 500
    ROUNDS = 6  # each takes the values as far ahead as the estimator looks
    EPOCHS = 8  # of a round; with smaller minibatches fewer, for as many updates
    MOST_ROWS = 2_048
    KL_WEIGHT = 0.01  # at first, in deviations of the advantages
    KL_HALF_LIFE = 100_000  # steps
    LEAST_KL_WEIGHT = 0.002  # one below this is not worth a pass through the network
    LARGEST_LOG_RATIO = 10.0

    def __init__(self, algorithm: PolicyGradient) -> None:
        super().__init__(algorithm)
        self.start: Tensor | None = None  # its weights

    def _learn(self, rollout: Rollout, rate: float) -> Mapping[str, float] | None:
        setup = self.setup
        if setup.progress.steps < self.CRITIC_STEPS:
            counts = setup.ranks.gather((int(rollout.valid.sum()), rollout.values.any()))
            is_central = len(setup.updaters) > 1
            if min(count for count, _ in counts) and (is_central or any(has_critic for _, has_critic in counts)):
                rollout = self._fit_central_critic(rollout) if is_central else self._fit_critic(rollout, rate)
                if setup.progress.steps + sum(count for count, _ in counts) < self.CRITIC_STEPS:
                    return None
        self.algorithm.penalties = self._penalties(rollout) if rollout.final and rollout.valid.any() else None
        return self.algorithm.learn(rollout)

    def _penalties(self, rollout: Rollout) -> np.ndarray | None:
        """Weighted log-ratios of each action's probability to the start's, whose mean is the KL divergence."""
        weights = self.algorithm.updater.stepper.flat.weights.detach()
        if self.start is None:
            self.start = weights.clone()
        weight = self.KL_WEIGHT * 0.5 ** (self.setup.progress.steps / self.KL_HALF_LIFE) / self.leeway
        if weight < self.LEAST_KL_WEIGHT:
            return None
        present = weights.clone()
        try:  # a user's model may not allow a copy of itself
            weights.copy_(self.start)
            log_ratios = rollout.log_probs - rescored(self.algorithm, rollout)
        finally:
            weights.copy_(present)
        return weight * log_ratios.clip(-self.LARGEST_LOG_RATIO, self.LARGEST_LOG_RATIO)

    def _fit_central_critic(self, rollout: Rollout) -> Rollout:
        for _ in range(self.ROUNDS):
            self.algorithm.estimator.estimate(rollout)  # which trains it
        return rollout

    def _fit_critic(self, rollout: Rollout, rate: float) -> Rollout:
        """Returns the rollout with the fitted critic's values. Layers that the actor shares keep its outputs."""
        actor = TorchActor(self.algorithm.policy)
        batch = rollout.batch(Targets(rollout.rewards))
        places = batch.obs.get(PLACE)
        order = self.setup.rng.permutation(len(batch)) if places is None else shuffled_sequences(places, self.setup.rng)
        rows = minibatch_rows(self.setup.spec)
        count = -(-min(*self.setup.ranks.gather(len(batch)), self.MOST_ROWS) // rows)
        minibatches = [(index, batch.take(index)) for index in np.array_split(order[: count * rows], count)]
        tensor = self.algorithm.tensor
        before = [actor.decide(part).distribution.log_prob(tensor(part.actions)).detach() for _, part in minibatches]
        lr = self.algorithm.updater.stepper.peak_rates[0] * rate * 3
        with side_optimizer(self.setup, "critic", lr, "optim.lr") as updater:
            for _ in range(self.ROUNDS):
                targets = self.algorithm.estimator.estimate(rollout).values
                if targets is None:
                    break
                targets = rollout.flattened(targets).astype(np.float32)
                for (index, part), log_probs in [*zip(minibatches, before, strict=True)] * (self.EPOCHS * rows // ROWS):
                    distribution, values, _ = actor.decide(part)
                    assert values is not None
                    drift = (distribution.log_prob(tensor(part.actions)) - log_probs).square().mean()
                    error = (values - tensor(targets[index])).square().mean()
                    updater.minimize(error + 100 * drift * error.detach(), {"value": error})
                reached = _values(actor, rollout.next_obs())
                next_values = np.where(rollout.terminated(), 0, reached)
                rollout = dataclasses.replace(rollout, values=_values(actor, rollout.obs), next_values=next_values)
        self.algorithm.actor.refresh()
        return rollout

    def state_dict(self) -> dict[str, Any]:
        """With the start's weights."""
        return super().state_dict() | {"start": self.start}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        super().load_state_dict(state)
        self.start = state["start"]


def _values(actor: TorchActor, obs: Arrays) -> np.ndarray:
    """The critic's values of a rollout's observations, [time, copies, agents]."""
    rows = {name: array.reshape(-1, *array.shape[3:]) for name, array in single_steps(obs).items()}
    shape = next(iter(obs.values())).shape[:3]
    starts = range(0, math.prod(shape), ROWS)
    parts = [actor.act({name: own[start : start + ROWS] for name, own in rows.items()}, None, None) for start in starts]
    return np.concatenate([acted[2] for acted in parts]).reshape(shape)


class OffPolicyStart(WarmStart):
    """The critic is fitted before the policy changes, which then stays near its start for a while.

    It may go a distance that grows. An actor is pulled back whenever it is further. A policy that is its own critic,
    as DQN's, has the gaps between its Q-values tied to the start's, by a weight that rises while it is further and
    otherwise fades. So an action that was never tried stays behind, and the values' common level is left alone.
    """

    algorithm: OffPolicy
    CRITIC_UPDATES = 1_000
    TARGET_SHARE = 0.01  # of the way that target networks move in each of those, so that values travel further
    # The policy gains a quarter of its freedom in so many updates, and the rest in so many more, at a leeway of 1.
    EARLY_UPDATES = 2_500
    LATE_UPDATES = 15_000
    # At first and at last: a root mean square, in halves of the actions' range or with another choice as 1.
    DISTANCES = (0.02, 1.0)
    TIES = 0.01  # a share of other choices that is put down to near ties
    UNDONE_SHARE = 0.9  # of updates that change too many choices. The rest keeps the values moving
    PULL_EVERY = 5  # updates
    WEIGHTS = (0.3, 0.001)  # the least of the tie, likewise
    WEIGHT_FACTORS = (0.98, 1.04)  # in one update, when it is near and when it is far
    MOST_WEIGHT = 10.0
    LEAD = 0.03  # of the start's choice in Q-values, whose scale is about 1. More would drown the real gaps
    LOGITS_LEAD = 0.2  # a start that leads by more does not hold Q-values
    # Values bootstrapped from the states after a time limit, which nothing is fitted to, run away on narrow data.
    CUT_WEIGHTS = (0.0, 0.5)  # theirs at first, and from CUT_UPDATES on
    CUT_UPDATES = 10_000

    def __init__(self, algorithm: OffPolicy) -> None:
        super().__init__(algorithm)
        self.start = Target(algorithm.policy, self.updater.stepper.flat) if self.updater else None
        self.critics = [own for own in self.setup.updaters if own.targets and own is not self.updater]
        self.fitted = False
        self.weight = 1.0
        self._has_choices = algorithm.policy.spec.actions.kind == "categorical"

    @property
    def _freedom(self) -> float:
        """From 0, where the policy is held at its start. From 1 on, it is free."""
        updates = self.fitted * self.algorithm.updates
        early = min(updates, self.EARLY_UPDATES)
        return (0.25 * early / self.EARLY_UPDATES + 0.75 * (updates - early) / self.LATE_UPDATES) * self.leeway

    @property
    def _allowed(self) -> float:
        return float(np.interp(self._freedom, (0, 1), self.DISTANCES))

    def _learn(self, rollout: Rollout, rate: float) -> Mapping[str, float] | None:
        algorithm = self.algorithm
        if self.updater and self._has_choices:
            self.updater.penalty = self._tie if self._freedom < 1 else None
            algorithm.cut_weight = float(np.interp(algorithm.updates, (0, self.CUT_UPDATES), self.CUT_WEIGHTS))
        if not self.fitted:
            algorithm.remember(rollout)
            is_due = self.setup.progress.steps >= algorithm.replay.learning_starts
            if is_due and all(self.setup.ranks.gather(len(algorithm.buffer) > 0)):
                self._fit_critic(rate)
            return None
        if self.updater is None or self._freedom >= 1:
            return algorithm.learn(rollout)
        updates = algorithm.updates
        before = self.updater.stepper.flat.weights.detach().clone()
        metrics = algorithm.learn(rollout)
        if self._has_choices and algorithm.updates > updates:
            self._undo_if_far(before)
        elif algorithm.updates // self.PULL_EVERY > updates // self.PULL_EVERY:
            self._pull_back()
        return metrics

    def _fit_critic(self, rate: float) -> None:
        """The algorithm's own updates, with a rate of 0 for all but the critics."""
        if self._has_choices and not self.critics:
            self._as_values()
        if self.start:
            self.start.follow()
        for updater in self.setup.updaters:
            is_critic = updater in self.critics if self.critics else updater is self.updater
            updater.stepper.set_rate(rate if is_critic else 0.0)
        for _ in range(self.CRITIC_UPDATES):
            self.algorithm.updates += 1
            self.algorithm.update()
            self._follow(self.TARGET_SHARE)
        for updater in self.setup.updaters:
            updater.finish("")  # in a row of metrics, the watchers would take the held policy for a stuck one
        self.algorithm.updates = 0
        self.algorithm.fit = None
        self.fitted = True

    @torch.no_grad()
    def _as_values(self) -> None:
        """A clone's logits lie far apart, where Q-values differ little. Scaling them keeps every greedy choice."""
        batch = self.algorithm.buffer.sample(ROWS)
        log_probs = self.algorithm.policy(batch.obs, batch.masks).distribution.log_probs
        behind = log_probs.amax(-1, keepdim=True) - log_probs
        leads = behind[(behind > 0) & (log_probs > MASKED / 4)]
        lead = self.setup.ranks.gather(leads.median().item() if len(leads) else 0.0)[0]
        layer = output_layer(self.algorithm.policy)
        for parameter in layer.parameters() if layer and lead > self.LOGITS_LEAD else ():
            parameter.mul_(self.LEAD / lead)
        self._follow(1.0)

    def _tie(self) -> Tensor | None:
        """The squared change of the gaps between legal choices, also in the states that targets look at."""
        batch = self.algorithm.latest
        if batch is None or self.start is None:
            return None
        obs = {name: torch.cat([own, batch.next_obs[name]]) for name, own in batch.obs.items()}
        masks = None if batch.masks is None else torch.cat([batch.masks, batch.next_masks])
        now, before = (own(obs, masks).distribution.log_probs for own in (self.algorithm.policy, self.start))
        is_far = (now.argmax(-1) != before.argmax(-1)).float().mean().item() > self.TIES + self._allowed**2
        first, last = self.WEIGHTS
        weight = self.weight * self.WEIGHT_FACTORS[is_far]
        self.weight = min(max(weight, first * (last / first) ** self._freedom), self.MOST_WEIGHT)
        legal = before > MASKED / 4
        changes = (now - before) * legal
        common = changes.sum(-1, keepdim=True) / legal.sum(-1, keepdim=True).clamp(min=1)
        loss: Tensor = self.weight * ((changes - common) * legal).square().sum(-1).mean()
        return loss

    @torch.no_grad()
    def _undo_if_far(self, before: Tensor) -> None:
        """The tie needs dozens of updates to mend a choice that has flipped, and the policy acts meanwhile."""
        assert self.start is not None and self.updater is not None
        batch = self.algorithm.buffer.sample(ROWS)
        first = self.start(batch.obs, batch.masks).distribution.sample(None)
        weights = self.updater.stepper.flat.weights

        def changed() -> float:
            choices = self.algorithm.policy(batch.obs, batch.masks).distribution.sample(None)
            return float(np.mean(self.setup.ranks.gather((choices != first).float().mean().item())))

        if (share := changed()) > 2 * self.TIES + self._allowed**2:
            after = weights.clone()
            weights.lerp_(before, self.UNDONE_SHARE)
            if changed() >= share:
                weights.copy_(after)

    @torch.no_grad()
    def _pull_back(self) -> None:
        batch = self.algorithm.latest
        if batch is None or self.start is None or self.updater is None:
            return
        now, before = (
            own(batch.obs, batch.masks).distribution.sample(None) for own in (self.algorithm.policy, self.start)
        )
        distance = math.sqrt(np.mean(self.setup.ranks.gather((now - before).float().square().mean().item())))
        if distance > self._allowed:
            self.updater.stepper.flat.weights.lerp_(self.start.weights, 1 - self._allowed / distance)

    def state_dict(self) -> dict[str, Any]:
        """The start's weights, whether the critic has been fitted, and the tie's weight."""
        own = {"start": self.start and self.start.state_dict(), "fitted": self.fitted, "weight": self.weight}
        return super().state_dict() | own

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        super().load_state_dict(state)
        if self.start:
            self.start.load_state_dict(state["start"])
        self.fitted = state["fitted"]
        self.weight = state["weight"]


def warm_start(algorithm: Algorithm) -> WarmStart:
    """The one that suits the algorithm."""
    if isinstance(algorithm, OffPolicy):
        return OffPolicyStart(algorithm)
    return OnPolicyStart(algorithm) if isinstance(algorithm, PolicyGradient) else WarmStart(algorithm)
