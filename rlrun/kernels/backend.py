"""The MLP's actions and gradients through the kernels, on the torch module's own memory."""

import math

import numpy as np
from torch import Tensor, nn

from rlrun.algos.backend import Acted
from rlrun.algos.objectives import Losses, Objective
from rlrun.algos.rollout import Batch
from rlrun.envs.observations import Arrays, Leaf
from rlrun.kernels import heads, passes
from rlrun.kernels.layers import BLOCK, LAYER, LINEAR, RELU, TANH
from rlrun.models.mlp import Mlp
from rlrun.models.normalizer import CLIP
from rlrun.models.policy import Policy
from rlrun.optim.parameters import FlatParameters

_LINE = 16  # floats in a cache line; a vector that straddles two takes twice as long to load
_NO_MASK, _NO_NOISE = np.empty((0, 0), bool), np.empty((0, 0), np.float32)
_NO_TARGETS = np.empty(0, np.float32)


class NumbaBackend:
    """It keeps no state of its own, so optimizers, guards and checkpoints need not know about it."""

    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        network = policy.network
        assert isinstance(network, Mlp)
        self.policy, self.flat, self.objective = policy, flat, objective
        self._act, self._gradients = passes.compiled()
        self._leaves, self._actions = network.leaves, policy.spec.actions
        self._features = sum(leaf.width for leaf in self._leaves)
        self._noise_width = self._actions.num_choices or self._actions.width
        # The scratch buffer starts with the heads' logits and work.
        self._reserved = 2 * self._actions.num_choices + self._actions.width + 1
        layers = self._layers(network)
        log_std = -1 if policy.head.log_std is None else self._offset(policy.head.log_std)
        head = heads.pack(len(network.actor) // 2 + 1, log_std, self._actions)
        scratch = np.zeros(self._reserved + _LINE, np.float32)
        scratch = scratch[-scratch.ctypes.data // scratch.itemsize % _LINE :]
        self._scaling = np.empty((3, self._features), np.float32)
        self._network = layers, head, flat.weights.detach().numpy(), scratch, self._scaling
        self._gradient = flat.gradients.numpy()
        self._batch: Batch | None = None
        self._columns: tuple[np.ndarray, ...] = ()
        self._new_weights = True
        self._scale()

    def _offset(self, parameter: Tensor) -> int:
        return (parameter.data_ptr() - self.flat.weights.data_ptr()) // parameter.element_size()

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
        self._new_weights = True
        if self.policy.normalizers:
            self._scale()

    def _inputs(self, obs: Arrays) -> np.ndarray:
        if len(self._leaves) == 1:
            return _flattened(self._leaves[0], obs)
        return np.concatenate([_flattened(leaf, obs) for leaf in self._leaves], 1)

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        inputs, layout = self._inputs(obs), self._actions
        rows = len(inputs)
        mask = _NO_MASK if mask is None else _fitted(mask, (rows, layout.num_choices), bool)
        noise = _NO_NOISE if noise is None else _fitted(noise, (rows, self._noise_width))
        actions = np.empty((rows, layout.width), np.float32)
        log_probs, values = np.empty(rows, np.float32), np.zeros(rows, np.float32)
        self._act(*self._network, inputs, mask, noise, actions, log_probs, values, self._new_weights)
        self._new_weights = False
        return actions.astype(np.int64) if layout.sizes else actions, log_probs, values

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        if batch is not self._batch:
            self.refresh()
            rows, layout = len(batch), self._actions
            self._batch, self._columns = (
                batch,
                (
                    _fitted(self._inputs(batch.obs), (rows, self._features)),
                    _NO_MASK if batch.masks is None else _fitted(batch.masks, (rows, layout.num_choices), bool),
                    _fitted(batch.actions, (rows, layout.width)),
                    _fitted(batch.log_probs, (rows,)),
                    _fitted(batch.advantages, (rows,)),
                    _NO_TARGETS if batch.targets is None else _fitted(batch.targets, (rows,)),
                ),
            )
        objective = self.objective
        clip_range = -1.0 if objective.clip_range is None else objective.clip_range
        settings = float(clip_range), float(objective.value_coef), float(objective.entropy_coef)
        return Losses(*self._gradients(*self._network, *self._columns, index, self._gradient, *settings))


def _fitted(array: np.ndarray, shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """Kernels read through pointers, so a wrong shape must never reach them."""
    if array.shape != shape:
        raise ValueError(f"The kernels got an array of shape {array.shape} where {shape} is needed.")
    return np.ascontiguousarray(array, dtype)


def _flattened(leaf: Leaf, obs: Arrays) -> np.ndarray:
    """[rows, leaf.width] float32, with indices one-hot."""
    values = obs[leaf.name]
    rows = len(values)
    if leaf.kind != "index":
        values = _fitted(values, (rows, *leaf.shape))
        return values if values.ndim == 2 else values.reshape(rows, -1)
    sizes = leaf.sizes.ravel()
    columns = (values - leaf.start).reshape(rows, -1) + (sizes.cumsum() - sizes)
    hot = np.zeros((rows, sizes.sum()), np.float32)
    hot[np.arange(rows)[:, None], columns] = 1
    return hot
