"""What computes a policy's actions and gradients. This torch version is the reference for any other."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rlrun.algos.objectives import Losses, Objective
from rlrun.collect.actor import Actor, TorchActor
from rlrun.collect.rollout import Batch
from rlrun.models.policy import Decision, Policy
from rlrun.optim.parameters import FlatParameters

# Decisions × choices scored at once. It bounds the memory of an update on a batched problem.
CHUNK_ELEMENTS = 4_000_000


class Backend(Actor, Protocol):
    objective: Objective

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        """Overwrite the flat gradient buffer with the objective's gradient on `batch[index]`."""


class TorchBackend(TorchActor):
    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        super().__init__(policy)
        self.flat, self.objective = flat, objective

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        self.flat.gradients.zero_()
        if batch.valid is None:
            loss, terms = self.loss(batch.take(index))
            if loss.requires_grad:
                loss.backward()
            return Losses(*terms.tolist())
        per_instance = batch.valid[0].size * self.policy.spec.actions.num_choices
        chunks = np.array_split(index, min(len(index), -(-len(index) * per_instance // CHUNK_ELEMENTS)))
        sums, decisions = np.zeros(len(Losses._fields)), batch.valid[index].sum()
        for chunk in chunks:
            share = float(batch.valid[chunk].sum() / decisions)
            loss, terms = self.loss(batch.take(chunk))
            (loss * share).backward()
            sums += terms.cpu().numpy() * np.array([*[share] * (len(sums) - 1), 1])
        return Losses(*sums.tolist())

    def decisions(self, batch: Batch) -> Decision:
        obs, masks = self.tensors(batch.obs), self.tensor(batch.masks)
        if batch.static is None:
            return self.policy(obs, masks)
        return self.policy.decide(self.policy.encode(self.tensors(batch.static)), obs, masks)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        distribution, values = self.decisions(batch)
        log_probs = distribution.log_prob(torch.as_tensor(batch.actions, device=self.device))
        with torch.set_grad_enabled(bool(self.objective.entropy_coef)):
            entropies = distribution.entropy()
        columns = [
            log_probs,
            entropies,
            values,
            *map(self.tensor, (batch.log_probs, batch.advantages, batch.targets)),
        ]
        if batch.valid is not None and not batch.valid.all():
            valid = self.tensor(batch.valid)
            return self.objective(*(None if c is None else c[valid] for c in columns))  # type: ignore[arg-type]
        return self.objective(*columns)  # type: ignore[arg-type]
