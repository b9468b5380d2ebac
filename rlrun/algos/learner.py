"""One policy's half of an iteration: estimate, then a few passes of guarded updates."""

import math
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.algos.backend import Backend
from rlrun.algos.estimators import Estimator, standardized
from rlrun.algos.objectives import Losses
from rlrun.algos.ranks import Ranks
from rlrun.collect.rollout import Batch, Rollout, Targets, make_batch
from rlrun.config.user_code import describe
from rlrun.guards.records import Fault, Record
from rlrun.guards.updates import UpdateGuard
from rlrun.optim.stepper import Stepper


@dataclass(frozen=True)
class Passes:
    epochs: int
    minibatch_size: int | None
    target_kl: float | None
    normalize_advantages: bool


class Learner:
    def __init__(
        self,
        backend: Backend,
        estimator: Estimator,
        stepper: Stepper,
        guard: UpdateGuard | None,
        passes: Passes,
        rng: np.random.Generator,
        ranks: Ranks,
    ) -> None:
        self.backend, self.estimator, self.stepper, self.guard = backend, estimator, stepper, guard
        self.passes, self.rng, self.ranks = passes, rng, ranks
        self.policy = backend.policy
        self.updates = 0

    def learn(self, rollout: Rollout) -> dict[str, float]:
        """Returns this iteration's metrics."""
        targets = self.estimator.estimate(rollout)
        if self.passes.normalize_advantages:
            targets = Targets(standardized(targets.advantages, rollout.valid), targets.values)
        batch = make_batch(rollout, targets)
        if self.guard:
            self.guard.begin()
        try:
            metrics = self._update(batch)
        except Fault as fault:
            if self.guard:
                self.guard.restore()
            # An optimizer's fault is replayed from the weights that it went on to ruin.
            if not fault.evidence or fault.record.source == "optimizer":
                fault.evidence = self._evidence(batch)
            raise
        # Only now, so that every update scored the very policy that had acted.
        if self.policy.normalizers:
            self.policy.observe(rollout.observations(), self.ranks.total)
        return metrics | self.estimator.metrics()

    def _update(self, batch: Batch) -> dict[str, float]:
        guard, target_kl = self.guard, self.passes.target_kl
        seen = []
        for index in self._minibatches(len(batch)):
            losses = self._gradients(batch, index)
            norm = self.stepper.clip()
            if guard and not math.isfinite(norm + losses.policy + losses.value + losses.entropy):
                terms = {"value": losses.value, "policy": losses.policy, "entropy": losses.entropy}
                guard.skip(terms, lambda: self._evidence(batch.take(index)))  # noqa: B023 - called at once
                continue
            seen.append((*losses, norm))
            if target_kl is not None and losses.kl > 1.5 * target_kl:
                break
            self._step(batch, index)
        if not seen:
            return {}
        policy, value, entropy, kl, clipped, overflows, norm = (sum(c) / len(seen) for c in zip(*seen, strict=True))
        metrics = {
            "loss/policy": policy,
            "loss/entropy": entropy,
            "loss/kl": kl,
            "loss/clip_fraction": clipped,
        }
        metrics |= {"guards/gradient_norm": norm, "guards/ratio_overflows": overflows * len(seen)}
        if batch.targets is not None:
            metrics["loss/value"] = value
        if guard:
            metrics["guards/weight_change"] = guard.movement(lambda: self._evidence(batch))
        return metrics

    def _minibatches(self, size: int) -> Iterator[np.ndarray]:
        """Near-equal parts, so that 65 samples in minibatches of 64 leave no batch of one."""
        # Ranks may hold different amounts, yet must take the same number of steps.
        least = min(self.ranks.gather(size))
        count = -(-least // (self.passes.minibatch_size or least)) if least else 0
        for _ in range(self.passes.epochs if count else 0):
            order = self.rng.permutation(size) if count > 1 else np.arange(size)
            for part in range(count):
                yield order[part * size // count : (part + 1) * size // count]

    def _gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        try:
            losses = self.backend.gradients(batch, index)
        except RuntimeError as error:
            hint = "Avoid changing a layer's output in place; if memory ran out, lower algo.minibatch_size."
            raise self._raised(error, "model", "the backward pass", hint) from error
        if self.ranks.size == 1:
            return losses
        # Averaging spreads one rank's NaN to all, so they skip, and stop early, together.
        self.ranks.average(self.stepper.flat.gradients)
        return Losses(*(self.ranks.total(np.array(losses)) / self.ranks.size).tolist())

    def _step(self, batch: Batch, index: np.ndarray) -> None:
        try:
            self.stepper.step(lambda: self.backend.objective.total(self._gradients(batch, index)))
        except Fault:
            raise
        except Exception as error:
            hint = "Fix it at the last line of the traceback, or check optim.kwargs."
            raise self._raised(error, "optimizer", "the optimizer's step()", hint) from error
        self.policy.head.bound()
        self.updates += 1

    def _raised(self, error: Exception, source: str, what: str, hint: str) -> Fault:
        message, details = f"{what} raised {describe(error)}.", "".join(traceback.format_exception(error))
        return Fault(Record(f"{source}_raised", message, hint, source, agent=self.policy.spec.who, details=details))

    def _evidence(self, batch: Batch) -> dict[str, Any]:
        return self.policy.evidence(batch=batch.as_dict())

    def counters(self) -> dict[str, float]:
        """Totals since the start of the run."""
        counters = {"train/updates": self.updates, "guards/gradient_overflows": self.stepper.overflows}
        return {**counters, "guards/skipped_updates": self.guard.skipped} if self.guard else {**counters}

    def state_dict(self) -> dict[str, Any]:
        """All but the weights and the optimizer, which are equal on every rank."""
        return {
            "estimator": self.estimator.state_dict(),
            "rng": self.rng.bit_generator.state,
            "updates": self.updates,
            "skipped": self.guard.skipped if self.guard else 0,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.estimator.load_state_dict(state["estimator"])
        self.rng.bit_generator.state, self.updates = state["rng"], state["updates"]
        if self.guard:
            self.guard.skipped = state["skipped"]
