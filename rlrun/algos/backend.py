"""What computes a policy's actions and gradients. This torch version is the reference for any other."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rlrun.algos.objectives import Losses, Objective
from rlrun.algos.rollout import Batch
from rlrun.envs.observations import Arrays
from rlrun.models.policy import Decision, Policy, Tensors
from rlrun.optim.parameters import FlatParameters

# Decisions × choices scored at once. It bounds the memory of an update on a batched problem.
CHUNK_ELEMENTS = 4_000_000
Acted = tuple[np.ndarray, np.ndarray, np.ndarray]  # actions [rows, width], log-probabilities and values [rows]


class Actor(Protocol):
    policy: Policy

    def refresh(self) -> None:
        """Called before acting whenever the weights or normalisers may have changed."""

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """Fresh arrays. Without noise the actions are the modes; without a critic the values are 0."""


class Backend(Actor, Protocol):
    objective: Objective

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        """Overwrite the flat gradient buffer with the objective's gradient on `batch[index]`."""


class TorchActor:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.device = next(policy.parameters(), torch.empty(0)).device
        self._encoded: tuple[Arrays, Tensors] | None = None

    def tensor(self, array: np.ndarray | None) -> Tensor | None:
        return None if array is None else torch.as_tensor(array, device=self.device)

    def tensors(self, arrays: Mapping[str, np.ndarray]) -> Tensors:
        return {name: torch.as_tensor(array, device=self.device) for name, array in arrays.items()}

    def refresh(self) -> None:
        self._encoded = None

    @torch.no_grad()
    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        if self.policy.static_leaves:
            distribution, values = self.policy.decide_once(self._memory(obs), self.tensors(obs), self.tensor(mask))
        else:
            # A copy, since a user's model may change its input in place.
            inputs = self.tensors({name: array.copy() for name, array in obs.items()})
            distribution, values = self.policy(inputs, self.tensor(mask))
        actions = distribution.sample(self.tensor(noise))
        log_probs = distribution.log_prob(actions).cpu().numpy()
        estimates = np.zeros_like(log_probs) if values is None else values.detach().cpu().numpy().copy()
        return actions.detach().cpu().numpy(), log_probs, estimates

    def _memory(self, obs: Arrays) -> Tensors:
        """Encodings, computed anew only for the rows whose static leaves have changed."""
        static = {name: obs[name].copy() for name in self.policy.static_leaves}
        known, memory = self._encoded or ({}, {})
        if any(name not in known or known[name].shape != array.shape for name, array in static.items()):
            memory = self.policy.encode(self.tensors(static))
        else:
            differs = [(array != known[name]).reshape(len(array), -1).any(1) for name, array in static.items()]
            rows = np.flatnonzero(np.any(differs, 0))
            if rows.size:
                fresh = self.policy.encode(self.tensors({name: array[rows] for name, array in static.items()}))
                for name, value in fresh.items():
                    memory[name][rows] = value
        self._encoded = static, memory
        return memory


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
