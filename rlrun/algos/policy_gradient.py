"""REINFORCE, A2C and PPO: estimate advantages, then a few passes of updates on an objective."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from rlrun.algos.algorithm import Algorithm, Setup
from rlrun.algos.backend import Backend, TorchBackend, gradients_in_parts, is_large, sample_of
from rlrun.algos.estimators import Estimator, Gae, standardized
from rlrun.algos.objectives import Objective
from rlrun.algos.terms import Losses
from rlrun.algos.updater import BACKWARD_HINT
from rlrun.collect.rollout import Batch, Rollout, Targets, make_batch
from rlrun.guards.exceptions import raised
from rlrun.guards.updates import TOTAL
from rlrun.models.policy import Policy
from rlrun.models.sequences import PLACE, shuffled_sequences
from rlrun.optim.parameters import FlatParameters
from rlrun.optim.schedules import Schedule

MakeBackend = Callable[[Policy, FlatParameters, Objective], Backend]
COLORED_STEPS = 300_000  # over which the action noise turns white, since its color biases the gradient


@dataclass(frozen=True)
class Passes:
    """How a rollout is cut into updates. The fields are the keys of the same names under `algo`."""

    epochs: int = 10
    minibatch_size: int | None = 128
    target_kl: float | None = None
    normalize_advantages: bool = True


class PolicyGradient(Algorithm):
    """REINFORCE, A2C or, by default, PPO. An algorithm of your own can subclass it to replace `update`."""

    transient: tuple[str, ...] = (
        "_batch",
        "_places",
        "_value_targets",
        "_in_parts",
        "_schedules",
        "passes",
        "backend",
        "penalties",
    )

    first_noise_beta = 0.0  # algo.noise_beta

    def __init__(
        self,
        setup: Setup,
        estimator: Estimator | None = None,
        objective: Objective | None = None,
        passes: Passes | None = None,
        schedules: Mapping[str, Schedule] | None = None,
        make_backend: MakeBackend = TorchBackend,
    ) -> None:
        """`schedules` anneal the objective's coefficients, by name."""
        super().__init__(setup)
        self.estimator = estimator or Gae(setup.gamma, 0.95)
        self.objective = objective or Objective(clip_range=0.2)
        self.passes = passes or Passes()
        self.updater = setup.optimizer(self.policy)
        self.actor = self.backend = make_backend(self.policy, self.updater.stepper.flat, self.objective)
        self._schedules = {name: (getattr(self.objective, name), plan) for name, plan in (schedules or {}).items()}
        self._batch: Batch | None = None
        self._places: np.ndarray | None = None  # of the batch's rows, if the policy is recurrent
        self._value_targets: np.ndarray | None = None
        self._in_parts = False
        self.penalties: np.ndarray | None = None  # a warm start's, to be taken off the advantages in their deviations

    def refresh(self) -> None:
        """Frees the last batch before the next rollout."""
        self._batch = None  # it shares its arrays with the rollout before
        self._places = None
        super().refresh()

    def noise_beta(self) -> float:
        """The color of the next rollout's action noise."""
        return self.first_noise_beta * max(1 - self.setup.progress.steps / COLORED_STEPS, 0.0)

    def learn(self, rollout: Rollout) -> dict[str, float]:
        """Estimate the advantages, flatten the rollout into a batch, and `update` on that."""
        if self.backend.objective is not self.objective:  # a callback or a subclass has replaced it
            self.backend = TorchBackend(self.policy, self.updater.stepper.flat, self.objective)
        metrics = self._anneal()
        targets = self.estimator.estimate(rollout)
        self._value_targets = targets.values
        if self.penalties is not None:
            penalties = self.penalties * targets.advantages[rollout.valid].std()
            targets = Targets(targets.advantages - penalties, targets.values, targets.extras)
        if self.passes.normalize_advantages:
            targets = Targets(standardized(targets.advantages, rollout.valid), targets.values, targets.extras)
        batch = make_batch(rollout, targets, complete=type(self.objective) is not Objective)
        self._places = batch.obs.get(PLACE)
        large = is_large(batch)
        self._in_parts = large and type(self.objective) is Objective
        self._batch = sample_of(batch) if large else batch
        self.update(batch)
        return metrics | self.estimator.metrics()

    def update(self, batch: Batch) -> None:
        """A few epochs of gradient steps on minibatches, until the policy has moved past `target_kl`."""
        updater = self.updater
        max_kl = math.inf if self.passes.target_kl is None else 1.5 * self.passes.target_kl
        minibatches = self.minibatches(len(batch))
        if not self._in_parts:
            # A compiled back end runs the loop below itself, and hands back only what it cannot.
            minibatches = self.backend.update_minibatches(updater, batch, minibatches, max_kl)
        for index in minibatches:
            losses = self._gradients(batch, index)  # of the objective: see objectives.py
            accepted = updater.accept(losses, partial(self._terms, batch, index), partial(self._evidence, batch, index))
            if accepted is None:  # not finite, so the guards have skipped it
                continue
            if accepted["kl"] > max_kl:
                break
            updater.step(partial(self._loss, batch, index))

    def minibatches(self, size: int) -> Iterator[np.ndarray]:
        """Near-equal parts, so that 65 samples in minibatches of 64 leave no batch of one."""
        # Ranks may hold different amounts, yet must take the same number of steps.
        least = min(self.setup.ranks.gather(size))
        count = -(-least // (self.passes.minibatch_size or least)) if least else 0
        for _ in range(self.passes.epochs if count else 0):
            if self._places is not None and len(self._places) == size:
                order = shuffled_sequences(self._places, self.setup.rng)
            else:
                order = self.setup.rng.permutation(size) if count > 1 else np.arange(size)
            for part in range(count):
                yield order[part * size // count : (part + 1) * size // count]

    def _gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        try:
            if self._in_parts:
                return gradients_in_parts(self.backend, self.updater.stepper.flat, batch, index)
            return self.backend.gradients(batch, index)
        except RuntimeError as error:
            raise raised(error, "model", "the backward pass", BACKWARD_HINT, self.policy.spec.who) from error

    def _loss(self, batch: Batch, index: np.ndarray) -> float:
        """The closure of an optimizer that evaluates the loss anew."""
        return self.updater.averaged(self._gradients(batch, index))[TOTAL]

    def _terms(self, batch: Batch, index: np.ndarray) -> dict[str, Tensor]:
        """The terms that a bad gradient can be traced to. With rlrun's objective, the model is always the cause."""
        if type(self.objective) is Objective:
            return {}
        return TorchBackend(self.policy, self.updater.stepper.flat, self.objective).terms(batch.take(index))

    def _evidence(self, batch: Batch, index: np.ndarray) -> dict[str, Any]:
        return self.policy.evidence(batch=batch.take(index).as_dict())

    def _anneal(self) -> dict[str, float]:
        progress = self.setup.progress
        metrics = {}
        for name, (peak, schedule) in self._schedules.items():
            metrics[f"train/{name}"] = value = peak * schedule.factor(progress.iterations, progress.steps)
            setattr(self.objective, name, value)
        return metrics

    def value_targets(self, rollout: Rollout) -> np.ndarray | None:
        """The estimator's."""
        return self._value_targets

    def evidence(self) -> dict[str, Any]:
        """The latest batch, or a sample of a large one."""
        return self.policy.evidence(batch=self._batch.as_dict()) if self._batch else {}
