"""What computes a policy's actions and gradients. This torch version is the reference for any other."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rlrun.algos.objectives import MAX_LOG_RATIO, OVERFLOWS, Minibatch, Objective
from rlrun.algos.terms import Losses, as_numbers, with_total
from rlrun.algos.updater import Updater
from rlrun.collect.actor import Actor, TorchActor
from rlrun.collect.rollout import Batch
from rlrun.collect.rollout_builder import LARGE_BYTES
from rlrun.guards.diagnostics import Fault
from rlrun.guards.exceptions import raised
from rlrun.guards.updates import TOTAL
from rlrun.models.policy import Decision, Policy
from rlrun.optim.parameters import FlatParameters

WIDE_ELEMENTS = 4096  # of one observation
# Observation elements scored at once. A minibatch of 256 Atari frames is one part.
CPU_ELEMENTS = 7_500_000
GPU_ELEMENTS = 120_000_000


class Backend(Actor, Protocol):
    """Acts for a policy, and computes the gradient of a policy-gradient objective."""

    objective: Objective

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        """Overwrite the flat gradient buffer with the objective's gradient on `batch[index]`."""

    def update_minibatches(
        self, updater: Updater, batch: Batch, minibatches: Iterator[np.ndarray], max_kl: float
    ) -> Iterator[np.ndarray]:
        """Take those of the updates that it can by itself, and yield the others, each when its turn has come.

        It ends at an update of its own whose KL exceeds `max_kl`.
        """


class TorchBackend(TorchActor):
    """Runs the policy and the objective in torch, on any device."""

    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        super().__init__(policy)
        self.flat = flat
        self.objective = objective

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        """See `Backend`. A batched problem's minibatch goes through in chunks, to bound the memory."""
        self.flat.gradients.zero_()
        if batch.valid is None:
            terms = self.terms(batch.take(index))
            if terms[TOTAL].requires_grad:
                terms[TOTAL].backward()
            return as_numbers(terms)
        count = self.policy.backward_passes(len(index), batch.valid[0].size, batch.static or {})
        chunks = np.array_split(index, min(len(index), count))
        decisions = batch.valid[index].sum()
        sums: Losses = {}
        for chunk in chunks:
            share = float(batch.valid[chunk].sum() / decisions)
            terms = self.terms(batch.take(chunk))
            (terms[TOTAL] * share).backward()
            for name, value in as_numbers(terms).items():
                sums[name] = sums.get(name, 0.0) + value * (1 if name == OVERFLOWS else share)
        return sums

    def update_minibatches(
        self, updater: Updater, batch: Batch, minibatches: Iterator[np.ndarray], max_kl: float
    ) -> Iterator[np.ndarray]:
        """Leaves every update to the caller."""
        return minibatches

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        """The objective's terms on all of `batch`, and its loss under TOTAL."""
        decision = self.decide(batch)
        minibatch = self.minibatch(batch)
        agent = self.policy.spec.who
        try:
            result = self.objective(decision, minibatch)
        except Fault:
            raise
        except Exception as error:
            raise raised(error, "objective", "the objective", agent=agent) from error
        loss, named = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        terms = with_total(loss, named, "objective", agent)
        return terms if "kl" in terms and "entropy" in terms else _watched(decision, minibatch) | terms

    def minibatch(self, batch: Batch) -> Minibatch:
        """`batch` as the tensors that an objective gets."""
        nest = self.policy.spec.observations.nest
        return Minibatch(
            obs=nest(self.tensors(batch.obs | (batch.static or {}))),
            masks=self.tensor(batch.masks),
            actions=torch.as_tensor(batch.actions, device=self.device),
            log_probs=torch.as_tensor(batch.log_probs, device=self.device),
            advantages=torch.as_tensor(batch.advantages, device=self.device),
            targets=self.tensor(batch.targets),
            valid=None if batch.valid is None or batch.valid.all() else self.tensor(batch.valid),
            rewards=self.tensor(batch.rewards),
            terminated=self.tensor(batch.terminated),
            next_obs=batch.next_obs and nest(self.tensors(batch.next_obs)),
            extras=self.tensors(batch.extras or {}),
        )


@torch.no_grad()
def _watched(decision: Decision, batch: Minibatch) -> dict[str, Tensor]:
    """What the guards and algo.target_kl read, for an objective that does not report it."""
    log_ratio = batch.kept(decision.distribution.log_prob(batch.actions) - batch.log_probs).clamp(max=MAX_LOG_RATIO)
    return {"entropy": batch.kept(decision.distribution.entropy()).mean(), "kl": (log_ratio.expm1() - log_ratio).mean()}


def is_large(batch: Batch) -> bool:
    """Whether its observations, such as frames, would take much more memory as floats than they do as bytes."""
    size = sum(array.nbytes for array in batch.obs.values())
    return batch.valid is None and size >= LARGE_BYTES and _elements(batch) >= WIDE_ELEMENTS


def gradients_in_parts(backend: Backend, flat: FlatParameters, batch: Batch, index: np.ndarray) -> Losses:
    """For an objective that is a mean over transitions. Only one part at a time is turned into floats."""
    budget = CPU_ELEMENTS if flat.gradients.device.type == "cpu" else GPU_ELEMENTS
    parts = np.array_split(index, min(len(index), -(-len(index) * _elements(batch) // budget)))
    if len(parts) == 1:
        return backend.gradients(batch, index)
    total = torch.zeros_like(flat.gradients)
    sums = Losses()
    for part in parts:
        share = len(part) / len(index)
        for name, value in backend.gradients(batch, part).items():
            sums[name] = sums.get(name, 0.0) + value * (1 if name == OVERFLOWS else share)
        total.add_(flat.gradients, alpha=share)
    flat.gradients.copy_(total)
    return sums


def sample_of(batch: Batch) -> Batch:
    """Transitions from all over the batch, few enough to keep as evidence while the next one is collected."""
    return batch.take(np.arange(0, len(batch), -(-len(batch) * _elements(batch) // CPU_ELEMENTS)))


def _elements(batch: Batch) -> int:
    return sum(array[0].size for array in batch.obs.values())
