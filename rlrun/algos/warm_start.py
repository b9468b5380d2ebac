"""Keeping a policy that starts well, from `pretrain` or `init_from`, from being undone by its first updates."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.algos.algorithm import Algorithm, Setup
from rlrun.algos.off_policy import OffPolicy
from rlrun.algos.policy_gradient import PolicyGradient
from rlrun.algos.updater import Target, Updater
from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Rollout, Targets
from rlrun.compat.adamw import adamw
from rlrun.envs.spaces.observations import Arrays
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.diagnostics import Fault
from rlrun.guards.updates import UpdateGuard
from rlrun.models.distributions import MASKED
from rlrun.models.policy import FlatPolicy, Policy
from rlrun.models.sequences import PLACE, shuffled_sequences, single_steps
from rlrun.optim.parameters import FlatParameters
from rlrun.optim.stepper import Stepper

ROWS = 256  # scored at once
WIDE_ELEMENTS = 1_000  # of one observation: images and graphs get smaller minibatches


class WarmStart:
    """Stands between the loop and an algorithm. For one that it does not know, it only raises the rates slowly."""

    FIRST_RATE = 0.3  # the share of the policy's rate
    RISING_STEPS = 10_000

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self.setup = algorithm.setup
        self.updater = next((own for own in self.setup.updaters if own.module is algorithm.policy), None)

    def learn(self, rollout: Rollout, rate: float) -> Mapping[str, float] | None:
        """In place of the algorithm's own. `rate` is the share of their peak rates that its optimizers have."""
        progress = self.setup.progress
        if not progress.iterations:
            self._follow(1.0)  # they were copied from a network that knew nothing
        if self.updater:
            self.updater.stepper.set_rate(rate * min(self.FIRST_RATE + progress.steps / self.RISING_STEPS, 1))
        return self._learn(rollout, rate)

    def _learn(self, rollout: Rollout, rate: float) -> Mapping[str, float] | None:
        return self.algorithm.learn(rollout)

    def _follow(self, share: float) -> None:
        for updater in self.setup.updaters:
            for target in updater.targets:
                target.follow(share)

    def state_dict(self) -> dict[str, Any]:
        """What does not follow from the run's progress."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""


class OnPolicyStart(WarmStart):
    """The critic is fitted to the first rollouts by value iteration. Only then does the actor learn from one."""

    algorithm: PolicyGradient
    FIRST_RATE = 1.0  # its steps are small already, since it learns from one rollout at a time
    CRITIC_STEPS = 500
    ROUNDS = 6  # each takes the values as far ahead as the estimator looks
    EPOCHS = 8  # of a round; with smaller minibatches fewer, for as many updates
    MOST_ROWS = 2_048

    def _learn(self, rollout: Rollout, rate: float) -> Mapping[str, float] | None:
        setup = self.setup
        if setup.progress.steps < self.CRITIC_STEPS:
            counts = setup.ranks.gather((int(rollout.valid.sum()), rollout.values.any()))
            is_central = len(setup.updaters) > 1
            if min(count for count, _ in counts) and (is_central or any(has_critic for _, has_critic in counts)):
                rollout = self._fit_central_critic(rollout) if is_central else self._fit_critic(rollout, rate)
                if setup.progress.steps + sum(count for count, _ in counts) < self.CRITIC_STEPS:
                    return None
        return self.algorithm.learn(rollout)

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
    FREE_AFTER = 10_000  # updates
    # At first and at last: a root mean square, in halves of the actions' range or with another choice as 1.
    DISTANCES = (0.02, 1.0)
    TIES = 0.01  # a share of other choices that is put down to near ties
    PULL_EVERY = 5  # updates
    WEIGHTS = (0.3, 0.001)  # the least of the tie, likewise
    WEIGHT_FACTORS = (0.98, 1.04)  # in one update, when it is near and when it is far
    MOST_WEIGHT = 10.0
    LEAD = 0.03  # of the start's choice in Q-values, whose scale is about 1. More would drown the real gaps
    LOGITS_LEAD = 0.2  # a start that leads by more does not hold Q-values
    # Values bootstrapped from the states after a time limit, which nothing is fitted to, run away on narrow data.
    CUT_WEIGHTS = (0.0, 0.5)  # theirs at first and from FREE_AFTER on

    def __init__(self, algorithm: OffPolicy) -> None:
        super().__init__(algorithm)
        self.start = Target(algorithm.policy, self.updater.stepper.flat) if self.updater else None
        self.critics = [own for own in self.setup.updaters if own.targets and own is not self.updater]
        self.fitted = False
        self.weight = 1.0
        self._has_choices = algorithm.policy.spec.actions.kind == "categorical"

    @property
    def _age(self) -> float:
        """From 0 to 1, at which the policy is free."""
        return self.fitted * self.algorithm.updates / self.FREE_AFTER

    @property
    def _allowed(self) -> float:
        return float(np.interp(self._age, (0, 1), self.DISTANCES))

    def _learn(self, rollout: Rollout, rate: float) -> Mapping[str, float] | None:
        algorithm = self.algorithm
        if self.updater and self._has_choices:
            self.updater.penalty = self._tie if self._age < 1 else None
            algorithm.cut_weight = float(np.interp(self._age, (0, 1), self.CUT_WEIGHTS))
        if not self.fitted:
            algorithm.remember(rollout)
            is_due = self.setup.progress.steps >= algorithm.replay.learning_starts
            if is_due and all(self.setup.ranks.gather(len(algorithm.buffer) > 0)):
                self._fit_critic(rate)
            return None
        pulls = algorithm.updates // self.PULL_EVERY
        metrics = algorithm.learn(rollout)
        if not self._has_choices and self._age < 1 and algorithm.updates // self.PULL_EVERY > pulls:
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
        self.weight = min(max(weight, first * (last / first) ** self._age), self.MOST_WEIGHT)
        legal = before > MASKED / 4
        changes = (now - before) * legal
        common = changes.sum(-1, keepdim=True) / legal.sum(-1, keepdim=True).clamp(min=1)
        loss: Tensor = self.weight * ((changes - common) * legal).square().sum(-1).mean()
        return loss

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
        return {"start": self.start and self.start.state_dict(), "fitted": self.fitted, "weight": self.weight}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave."""
        if self.start:
            self.start.load_state_dict(state["start"])
        self.fitted = state["fitted"]
        self.weight = state["weight"]


def warm_start(algorithm: Algorithm) -> WarmStart:
    """The one that suits the algorithm."""
    if isinstance(algorithm, OffPolicy):
        return OffPolicyStart(algorithm)
    return OnPolicyStart(algorithm) if isinstance(algorithm, PolicyGradient) else WarmStart(algorithm)


def minibatch_rows(spec: PolicySpec) -> int:
    """How many rows a supervised update takes."""
    is_wide = sum(math.prod(leaf.shape) for leaf in spec.observations.leaves.values()) > WIDE_ELEMENTS
    return ROWS // 4 if is_wide else ROWS


@contextlib.contextmanager
def side_optimizer(setup: Setup, name: str, lr: float, lr_key: str) -> Iterator[Updater]:
    """A guarded Adam for the policy, for supervised fitting that must leave the algorithm's optimizers as they are."""
    policy = setup.policy
    # Buffers of its own would take two more copies of the weights.
    flat = next((own.stepper.flat for own in setup.updaters if own.module is policy), None) or FlatParameters(policy)
    stepper = Stepper(flat, adamw([flat.weights], lr=lr, weight_decay=0.0), max_grad_norm=1.0)
    most_skipped = next((own.guard.max_skipped for own in setup.updaters if own.guard), 0)
    guard = UpdateGuard(flat, most_skipped, setup.spec.who, setup.warn, lr_key) if setup.guarded else None
    updater = Updater(name, policy, stepper, guard, policy, setup.ranks)
    try:
        yield updater
    except Fault:
        updater.undo()
        raise
    finally:
        for own in setup.updaters:
            own.stepper.flat.attach()  # which takes the weights back into its own buffer


@torch.no_grad()
def output_layer(policy: Policy) -> nn.Linear | None:
    """The layer that gives the policy's logits, if a linear one does. Scaling it changes no greedy action."""
    if not isinstance(policy, FlatPolicy):
        return None
    given: list[tuple[nn.Linear, torch.Tensor]] = []
    device = next(policy.parameters()).device
    with contextlib.ExitStack() as hooks:
        for layer in policy.modules():
            if type(layer) is nn.Linear and layer.weight.requires_grad:
                hooks.enter_context(layer.register_forward_hook(lambda own, _, result: given.append((own, result))))
        outputs = policy.outputs(
            {name: torch.as_tensor(zeros, device=device) for name, zeros in policy.blank(2).items()}
        )
    return next((layer for layer, result in given if result is outputs.outputs), None)
