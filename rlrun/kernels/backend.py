"""What the compiled back ends share, and the one that leaves the network itself to torch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.algos.objectives import OVERFLOWS, Objective
from rlrun.algos.terms import Losses
from rlrun.algos.updater import Updater
from rlrun.collect.actor import Acted
from rlrun.collect.rollout import Batch
from rlrun.envs.spaces.observations import Arrays
from rlrun.guards.updates import TOTAL
from rlrun.kernels import heads, passes
from rlrun.kernels.mlp import fitted, offset_of
from rlrun.kernels.rows import LOSSES, scratch_size
from rlrun.models.policy import FlatPolicy, Policy
from rlrun.models.sequences import MEMORY
from rlrun.optim.parameters import FlatParameters

NO_MASK = np.empty((0, 0), bool)
_NO_NOISE = np.empty((0, 0), np.float32)
_NO_VALUES = np.empty(0, np.float32)


class KernelBackend:
    """The base of the compiled back ends. They work on the torch module's own weights and gradients."""

    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        self.policy = policy
        self.flat = flat
        self.objective = objective
        self._layout = layout = policy.spec.actions
        log_std = -1 if layout.sizes else offset_of(policy.head.log_std, (layout.width,), flat.weights)
        self._head = heads.pack(log_std, layout)
        self._weights = flat.weights.detach().numpy()
        self._gradient = flat.gradients.numpy()
        self._batch: Batch | None = None
        self._columns: tuple[np.ndarray, ...] = ()

    def refresh(self) -> None:
        """See `Actor`."""
        self._batch = None  # so that it is freed before the next rollout
        self._columns = ()

    def update_minibatches(
        self, updater: Updater, batch: Batch, minibatches: Iterator[np.ndarray], max_kl: float
    ) -> Iterator[np.ndarray]:
        """Leaves every update to the caller."""
        return minibatches

    def _choosing(self, rows: int, mask: np.ndarray | None, noise: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """The mask, the noise, and arrays for the actions and their log-probabilities."""
        choices = self._layout.num_choices
        width = self._layout.width
        return (
            NO_MASK if mask is None else fitted(mask, (rows, choices), bool),
            _NO_NOISE if noise is None else fitted(noise, (rows, choices or width)),
            np.empty((rows, width), np.float32),
            np.empty(rows, np.float32),
        )

    def _acted(self, choosing: tuple[np.ndarray, ...], values: np.ndarray) -> Acted:
        return choosing[2].astype(np.int64) if self._layout.sizes else choosing[2], choosing[3], values

    def _scoring(self, batch: Batch, index: np.ndarray) -> tuple[Any, ...]:
        """The index, the batch's columns, the objective's settings, and a zeroed gradient and losses."""
        if batch is not self._batch:
            rows = len(batch)
            self._columns = (
                NO_MASK if batch.masks is None else fitted(batch.masks, (rows, self._layout.num_choices), bool),
                fitted(batch.actions, (rows, self._layout.width)),
                fitted(batch.log_probs, (rows,)),
                fitted(batch.advantages, (rows,)),
                _NO_VALUES if batch.targets is None else fitted(batch.targets, (rows,)),
            )
            self._batch = batch
        objective = self.objective
        clip_range = -1 if objective.clip_range is None else objective.clip_range
        settings = float(clip_range), float(objective.value_coef), float(objective.entropy_coef)
        self._gradient.fill(0)
        return index, self._columns, settings, self._gradient, np.zeros(LOSSES)

    def _losses(self, sums: np.ndarray, batch: Batch) -> Losses:
        policy, value, entropy, kl, clipped, overflows = sums.tolist()
        losses = {"policy": policy, "entropy": entropy, "kl": kl, "clip_fraction": clipped, OVERFLOWS: overflows}
        losses[TOTAL] = policy + self.objective.value_coef * value - self.objective.entropy_coef * entropy
        if batch.targets is not None:
            losses["value"] = value
        return losses


class HeadBackend(KernelBackend):
    """Torch runs the network, forwards and backwards. Kernels do the distribution and the objective.

    Around a small network, those take more of torch's operations than the network does.
    """

    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        assert isinstance(policy, FlatPolicy)
        super().__init__(policy, flat, objective)
        self._network = policy.outputs
        self._act = passes.compiled(passes.head_act)
        self._gradients = passes.compiled(passes.head_gradients)
        self._shared = self._head, self._weights, np.zeros(scratch_size(self._layout), np.float32)

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """See `Actor`."""
        with torch.no_grad():
            # Copies, since a user's model may change its input in place, or return a tensor that it keeps.
            inputs = {name: torch.from_numpy(array.copy()) for name, array in obs.items()}
            outputs, values, extras = self._network(inputs)
        rows = len(next(iter(obs.values())))
        choosing = self._choosing(rows, mask, noise)
        self._act(*self._shared, _array(outputs, (rows, self._layout.num_outputs)), *choosing)
        acted = self._acted(choosing, np.zeros(rows, np.float32) if values is None else _array(values, (rows,)).copy())
        return (*acted, extras[MEMORY].numpy(force=True).copy()) if self.policy.memory_size else acted

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        """See `Backend`."""
        scoring = self._scoring(batch, index)
        outputs, values, _ = self._network({name: torch.from_numpy(array[index]) for name, array in batch.obs.items()})
        given = [_array(outputs, (len(index), self._layout.num_outputs)), _NO_VALUES]
        tensors = [outputs]
        if batch.targets is not None:
            assert values is not None
            given[1] = _array(values, (len(index),))
            tensors.append(values)
        deltas = [np.empty_like(array) for array in given]
        self._gradients(*self._shared, *given, *deltas, *scoring)
        learning = [i for i, tensor in enumerate(tensors) if tensor.requires_grad]
        if learning:
            torch.autograd.backward([tensors[i] for i in learning], [torch.from_numpy(deltas[i]) for i in learning])
        return self._losses(scoring[-1], batch)


def _array(tensor: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    return fitted(tensor.float().numpy(force=True), shape)
