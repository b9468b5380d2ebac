"""Choosing actions: what a collector asks, the version that runs a policy in torch, and the check of its outputs."""

import math
from collections.abc import Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rlrun.collect.rollout import Batch
from rlrun.envs.group import EnvGroup
from rlrun.envs.spaces.observations import Arrays
from rlrun.guards.diagnostics import Fault
from rlrun.guards.layers import output_record
from rlrun.models.policy import Decision, Policy, Tensors
from rlrun.models.sequences import MEMORY

# Actions [rows, width], log-probabilities and values [rows]; and from a policy with memory, its next state.
Acted = tuple[np.ndarray, ...]


class Actor(Protocol):
    """What chooses actions for a collector or an evaluation."""

    policy: Policy

    def refresh(self) -> None:
        """Called before acting whenever the weights or normalisers may have changed."""

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """Fresh arrays. Without noise the actions are the modes; without a critic the values are 0."""


class TorchActor:
    """Runs a policy in torch, on NumPy arrays."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.device = next(policy.parameters(), torch.empty(0)).device
        self._encoded: tuple[Arrays, Tensors] | None = None

    def tensor(self, array: np.ndarray | None) -> Tensor | None:
        """An array on the policy's device."""
        return None if array is None else torch.as_tensor(array, device=self.device)

    def tensors(self, arrays: Mapping[str, np.ndarray]) -> Tensors:
        """Arrays by name, on the policy's device."""
        return {name: torch.as_tensor(array, device=self.device) for name, array in arrays.items()}

    def refresh(self) -> None:
        """Forget the cached encodings."""
        self._encoded = None

    @torch.no_grad()
    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """Actions, log-probabilities and values for a batch of rows, without gradients."""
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
        return batch.decision(self.policy, self.tensors, self.tensor(batch.masks))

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


def follow_episodes(actor: Actor, envs: EnvGroup) -> None:
    """Tell an actor which envs it is about to play, if it keeps a state of its own for their episodes."""
    if follow := getattr(actor, "follow_episodes", None):
        follow(envs)


def checked_act(
    actor: Actor,
    envs: EnvGroup,
    obs: Arrays,
    mask: np.ndarray | None,
    noise: np.ndarray | None,
    live: np.ndarray,
    rows: list[int] | None = None,
) -> Acted:
    """`actor.act`, which raises a Fault that names the env copy if an output is not finite.

    Only `live` entries can be at fault. `rows` says which buffer row each entry is, if not its own.
    """
    try:
        acted = actor.act(obs, mask, noise)
    except Fault as fault:
        fault.evidence = actor.policy.evidence(obs=obs, mask=mask)
        raise
    # A NaN or inf in either vector reaches their product. A bad action always has a bad log-probability.
    if envs.faults.check and not math.isfinite(acted[1].dot(acted[2]) + (acted[3].sum() if len(acted) > 3 else 0)):
        spec = actor.policy.spec
        states = [(MEMORY, state.sum(1)) for state in acted[3:]]
        for field, values in (("action", acted[1]), ("value", acted[2]), *states):
            for entry in np.flatnonzero(live & ~np.isfinite(values))[:1].tolist():
                copy, slot = divmod(rows[entry] if rows else entry, spec.slots)
                record = output_record(actor.policy, field, values[entry], spec.agents[slot] if spec.agents else None)
                raise Fault(envs.locate(copy, record).record, actor.policy.evidence(obs=obs, mask=mask, row=entry))
    return acted
