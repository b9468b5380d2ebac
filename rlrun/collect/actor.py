"""What a collector asks for actions, and the version that runs a policy in torch."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rlrun.collect.rollout import Batch
from rlrun.envs.observations import Arrays
from rlrun.models.policy import Decision, Policy, Tensors
from rlrun.models.sequences import MEMORY

# Actions [rows, width], log-probabilities and values [rows]; and from a policy with memory, its next state.
Acted = tuple[np.ndarray, ...]


class Actor(Protocol):
    policy: Policy

    def refresh(self) -> None:
        """Called before acting whenever the weights or normalisers may have changed."""

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """Fresh arrays. Without noise the actions are the modes; without a critic the values are 0."""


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
            decision = self.policy.decide_once(self._memory(obs), self.tensors(obs), self.tensor(mask))
        else:
            # A copy, since a user's model may change its input in place.
            inputs = self.tensors({name: array.copy() for name, array in obs.items()})
            decision = self.policy(inputs, self.tensor(mask))
        distribution, values, extras = decision
        actions = distribution.sample(self.tensor(noise))
        log_probs = distribution.log_prob(actions).cpu().numpy()
        estimates = np.zeros_like(log_probs) if values is None else values.detach().cpu().numpy().copy()
        acted = actions.detach().cpu().numpy(), log_probs, estimates
        return (*acted, extras[MEMORY].detach().cpu().numpy().copy()) if self.policy.memory_size else acted

    def decide(self, batch: Batch) -> Decision:
        """The present policy on a batch's observations, with gradients."""
        obs, masks = self.tensors(batch.obs), self.tensor(batch.masks)
        if batch.static is None:
            return self.policy(obs, masks)
        return self.policy.decide(self.policy.encode(self.tensors(batch.static)), obs, masks)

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
