"""The back end whose kernels run the whole MLP."""

import math

import numpy as np
from torch import nn

from rlrun.algos.objectives import Objective
from rlrun.algos.terms import Losses
from rlrun.collect.actor import Acted
from rlrun.collect.rollout import Batch
from rlrun.envs.observations import Arrays, Leaf
from rlrun.kernels import heads, passes
from rlrun.kernels.backend import KernelBackend, fitted
from rlrun.kernels.layers import BLOCK, LAYER, LINEAR, RELU, TANH
from rlrun.models.mlp import Mlp
from rlrun.models.normalizer import CLIP
from rlrun.models.policy import Policy
from rlrun.optim.parameters import FlatParameters

_LINE = 16  # floats in a cache line; a vector that straddles two takes twice as long to load


class MlpBackend(KernelBackend):
    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        network = policy.network
        assert isinstance(network, Mlp)
        super().__init__(policy, flat, objective)
        self._act, self._gradients = passes.compiled(passes.mlp_act), passes.compiled(passes.mlp_gradients)
        self._leaves, self._has_critic = network.leaves, network.critic is not None
        self._features = sum(leaf.width for leaf in self._leaves)
        first = self._leaves[0]
        is_vector = len(self._leaves) == 1 and first.kind != "index" and len(first.shape) == 1
        self._vector = first.name if is_vector else None  # the usual case, which needs no flattening
        self._reserved = heads.scratch_size(self._layout)
        layers = self._layers(network)
        scratch = np.zeros(self._reserved + _LINE, np.float32)
        scratch = scratch[-scratch.ctypes.data // scratch.itemsize % _LINE :]
        self._scaling = np.empty((3, self._features), np.float32)
        self._shared = self._head, self._weights, scratch, layers, len(network.actor) // 2 + 1, self._scaling
        self._batch_inputs = np.empty((0, self._features), np.float32)
        self._new_weights = True
        self._scale()

    def _reserve(self, size: int) -> int:
        start = self._reserved + -self._reserved % _LINE
        self._reserved = start + size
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
        self._act(*self._shared, inputs, *choosing, values, self._new_weights)
        self._new_weights = False
        return self._acted(choosing, values)

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        if batch is not self._batch:
            assert self._has_critic or batch.targets is None
            self.refresh()
            self._batch_inputs = fitted(self._inputs(batch.obs), (len(batch), self._features))
        scoring = self._scoring(batch, index)
        self._gradients(*self._shared, self._batch_inputs, *scoring)
        return self._losses(scoring[-1], batch)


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
