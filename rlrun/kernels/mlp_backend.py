"""The back end whose kernels run the whole MLP."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import nn

from rlrun.algos.objectives import Objective
from rlrun.algos.terms import Losses
from rlrun.algos.updater import Updater
from rlrun.collect.actor import Acted
from rlrun.collect.rollout import Batch
from rlrun.envs.observations import Arrays, Leaf
from rlrun.kernels import mirrored, passes
from rlrun.kernels.backend import KernelBackend, fitted
from rlrun.kernels.layers import BLOCK, LAYER, LINEAR, RELU, TANH
from rlrun.kernels.optimizers import OptimizerState, is_covered
from rlrun.kernels.rows import LOSSES, scratch_size
from rlrun.models.mlp import Mlp
from rlrun.models.normalizer import CLIP
from rlrun.models.policy import Policy
from rlrun.optim.parameters import FlatParameters

_LINE = 16  # floats in a cache line; a vector that straddles two takes twice as long to load
_GAP = 5 * _LINE  # between buffers, or their rows would lie multiples of 4 KB apart, where loads wait for stores
_BUNDLE_ROWS = 65_536  # of one compiled call, which a signal has to wait for


class MlpBackend(KernelBackend):
    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        network = policy.network
        assert isinstance(network, Mlp)
        super().__init__(policy, flat, objective)
        self._act, self._descend = passes.compiled(passes.mlp_act), passes.compiled(passes.mlp_descend)
        self._mirrors_update = not mirrored.changed(mirrored.UPDATE)
        self._leaves, self._has_critic = network.leaves, network.critic is not None
        self._features = sum(leaf.width for leaf in self._leaves)
        first = self._leaves[0]
        is_vector = len(self._leaves) == 1 and first.kind != "index" and len(first.shape) == 1
        self._vector = first.name if is_vector else None  # the usual case, which needs no flattening
        self._reserved = scratch_size(self._layout)
        layers = self._layers(network)
        scratch = np.zeros(self._reserved + _LINE, np.float32)
        scratch = scratch[-scratch.ctypes.data // scratch.itemsize % _LINE :]
        self._scaling = np.empty((3, self._features), np.float32)
        self.shared = self._head, self._weights, scratch, layers, len(network.actor) // 2 + 1, self._scaling
        self._batch_inputs = np.empty((0, self._features), np.float32)
        self._new_weights = True
        self._optimizer: OptimizerState | None = None
        self._scale()

    def _reserve(self, size: int) -> int:
        start = self._reserved + -self._reserved % _LINE
        self._reserved = start + size + _GAP
        return start

    def _layers(self, network: Mlp) -> np.ndarray:
        """The actor's layers, then the critic's."""
        records, observations = [], self._reserve(BLOCK * self._features)
        for stack in (network.actor, network.critic or ()):
            inputs, linears = observations, [module for module in stack if isinstance(module, nn.Linear)]
            for linear in linears:
                fan_out, fan_in = linear.weight.shape
                activation = LINEAR if linear is linears[-1] else {"tanh": TANH, "relu": RELU}[network.activation]
                weight, bias = self._offset(linear.weight), self._offset(linear.bias)
                transposed, outputs, deltas = (self._reserve(n * fan_out) for n in (fan_in, BLOCK, BLOCK))
                records.append((fan_in, fan_out, activation, weight, bias, transposed, inputs, outputs, deltas))
                inputs = outputs
        return np.array(records, LAYER)

    def _scale(self) -> None:
        """What `FlatPolicy.prepare` does, as a center, a scale and a bound for each feature."""
        start = 0
        for leaf in self._leaves:
            center, scale, bound = self._scaling[:, start : start + leaf.width]
            start += leaf.width
            if normalizer := self.policy.normalizers.get(leaf.name):
                center[:], scale[:] = normalizer.mean.numpy().ravel(), normalizer.inverse_std.numpy().ravel()
                bound[:] = CLIP
            else:
                center[:], scale[:], bound[:] = 0, 1 / 255 if leaf.is_bytes else 1, math.inf

    def refresh(self) -> None:
        super().refresh()
        self._batch_inputs = np.empty((0, self._features), np.float32)
        self._new_weights = True
        if self.policy.normalizers:
            self._scale()

    def _inputs(self, obs: Arrays) -> np.ndarray:
        if self._vector:
            values = obs[self._vector]
            return fitted(values, (len(values), self._features))
        if len(self._leaves) == 1:
            return flattened(self._leaves[0], obs)
        return np.concatenate([flattened(leaf, obs) for leaf in self._leaves], 1)

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        inputs = self._inputs(obs)
        choosing, values = self._choosing(len(inputs), mask, noise), np.zeros(len(inputs), np.float32)
        self._act(*self.shared, inputs, *choosing, values, self._new_weights)
        self._new_weights = False
        return self._acted(choosing, values)

    def _scoring(self, batch: Batch, index: np.ndarray) -> tuple[Any, ...]:
        if batch is not self._batch:
            assert self._has_critic or batch.targets is None
            self.refresh()
            self._batch_inputs = fitted(self._inputs(batch.obs), (len(batch), self._features))
        return super()._scoring(batch, index)

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        scoring = self._scoring(batch, index)
        passes.compiled(passes.mlp_gradients)(*self.shared, self._batch_inputs, *scoring)
        return self._losses(scoring[-1], batch)

    def descend(
        self, updater: Updater, batch: Batch, minibatches: Iterator[np.ndarray], max_kl: float
    ) -> Iterator[np.ndarray]:
        stepper = updater.stepper
        if not (self._mirrors_update and updater.ranks.size == 1 and is_covered(stepper)):
            yield from minibatches
            return
        if self._optimizer is None or self._optimizer.stepper is not stepper:
            self._optimizer = OptimizerState(stepper)
        state = self._optimizer
        max_norm = math.inf if stepper.max_grad_norm is None else float(stepper.max_grad_norm)
        # With a limit on the KL, an epoch's order is drawn only once that epoch is reached.
        for waiting in _bundles(minibatches, len(batch) if max_kl < math.inf else _BUNDLE_ROWS):
            while waiting:
                edges = np.array([0, *itertools.accumulate(map(len, waiting))], np.intp)
                *scoring, _ = self._scoring(batch, np.concatenate(waiting))
                sums = np.zeros(2 * LOSSES + 1)
                updater.begin()
                taken, too_far = self._descend(
                    *self.shared, self._batch_inputs, *scoring, sums, edges, state.segments(), max_norm, max_kl
                )
                state.count(taken)
                updater.updates += taken
                if taken or too_far:
                    updater.tally(self._losses(sums[:LOSSES], batch), float(sums[LOSSES]), taken + too_far)
                if too_far:
                    return
                yield from waiting[taken : taken + 1]  # not finite, which the guards look into
                waiting = waiting[taken + 1 :]


def _bundles(minibatches: Iterator[np.ndarray], rows: int) -> Iterator[list[np.ndarray]]:
    """Successive minibatches, as soon as they hold `rows` together."""
    bundle: list[np.ndarray] = []
    held = 0
    for index in minibatches:
        bundle.append(index)
        held += len(index)
        if held >= rows:
            yield bundle
            bundle, held = [], 0
    yield bundle


def flattened(leaf: Leaf, obs: Arrays) -> np.ndarray:
    """[rows, leaf.width] float32, with indices one-hot."""
    values = obs[leaf.name]
    rows = len(values)
    if leaf.kind != "index":
        values = fitted(values, (rows, *leaf.shape))
        return values if values.ndim == 2 else values.reshape(rows, -1)
    sizes = leaf.sizes.ravel()
    columns = (values - leaf.start).reshape(rows, -1) + (sizes.cumsum() - sizes)
    hot = np.zeros((rows, sizes.sum()), np.float32)
    hot[np.arange(rows)[:, None], columns] = 1
    return hot
