"""The back end whose kernels run the whole MLP with memory."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor

from rlrun.algos.objectives import Objective
from rlrun.algos.terms import Losses
from rlrun.collect.actor import Acted
from rlrun.collect.rollout import Batch
from rlrun.envs.observations import Arrays
from rlrun.kernels import cells
from rlrun.kernels.backend import HeadBackend, fitted
from rlrun.kernels.mlp_backend import flattened
from rlrun.kernels.stack import TO_INPUTS, Stack
from rlrun.models.normalizer import CLIP
from rlrun.models.policy import Policy
from rlrun.models.recurrence import RecurrentMlp, Tower
from rlrun.models.sequences import MEMORY, PLACE, Sequences
from rlrun.optim.parameters import FlatParameters

_NO_VALUES = np.empty(0, np.float32)


class OpenStack(Stack):
    """A Stack whose last layer's arrays a cell works on."""

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor, weights: Tensor, rows: int) -> "OpenStack":
        layers: Any = [SimpleNamespace(weight=weight, bias=bias, in_features=weight.shape[1])]
        return cls(layers, weights, rows)

    def last(self) -> tuple[np.ndarray, np.ndarray]:
        return self._outputs, self._deltas

    def replace_inputs_by_gradients(self, deltas: np.ndarray) -> None:
        self._backward(TO_INPUTS, deltas, self.inputs.reshape(-1))


class CompiledTower:
    """A Tower, with room for the activations of `rows` steps."""

    def __init__(self, tower: Tower, weights: Tensor, rows: int) -> None:
        from_inputs, from_state, bias, state_bias = tower.memory.weights()
        self.rows = rows
        self.width = width = tower.memory.width
        self.is_lstm = tower.memory.is_lstm
        self.seen = OpenStack.of(from_inputs, bias, weights, rows)
        self.recalled = OpenStack.of(from_state, state_bias, weights, rows)
        self.layers = OpenStack(tower.layers, weights, rows)
        gates, self._deltas = self.seen.last()
        recalled, self._recalled_deltas = self.recalled.last()
        self._cell_before, self._cell, squashed, *self._carried = np.zeros((5, rows, width), np.float32)
        self._arrays = (
            *(gates, recalled, self.recalled.inputs, self.layers.inputs),
            *(self._cell_before, self._cell, squashed, self._deltas, self._recalled_deltas, *self._carried),
        )
        panels = np.zeros((2, cells.scratch_size(from_state.numel())), np.float32)
        self._weights = from_state.detach().numpy(), state_bias.detach().numpy(), panels
        self._run = cells.compiled_cell()
        self.pack()

    def pack(self) -> None:
        """Call it whenever the weights have changed."""
        self._run(cells.PACK, *self._weights, np.empty(0, np.intp), self._arrays)

    def forward(self, inputs: np.ndarray, first: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """`inputs` lie by time, and `first` holds each sequence's first state."""
        self.seen.inputs[: len(inputs)] = inputs
        self.seen.forward(len(inputs))
        self.recalled.inputs[: len(first)] = first[:, : self.width]
        if self.is_lstm:
            self._cell_before[: len(first)] = first[:, self.width :]
        self._run(cells.FORWARDS, *self._weights, counts, self._arrays)
        return self.layers.forward(len(inputs))

    def following(self, rows: int) -> list[np.ndarray]:
        """The parts of the state after a `forward` of single steps."""
        return [self.layers.inputs[:rows], self._cell[:rows]][: 1 + self.is_lstm]

    def backward(self, deltas: np.ndarray, counts: np.ndarray, gradients: np.ndarray) -> None:
        self.layers.add_gradients(deltas, gradients)
        self.layers.replace_inputs_by_gradients(deltas)
        for carried in self._carried:
            carried[: counts[0]] = 0
        self._run(cells.BACKWARDS, *self._weights, counts, self._arrays)
        self.seen.add_gradients(self._deltas[: len(deltas)], gradients)
        self.recalled.add_gradients(self._recalled_deltas[: len(deltas)], gradients)


class RecurrentBackend(HeadBackend):
    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        network = policy.network
        assert isinstance(network, RecurrentMlp)
        super().__init__(policy, flat, objective)
        self._leaves = network.leaves
        self._towers = [tower for tower in (network.actor, network.critic) if tower is not None]
        self._compiled = [CompiledTower(tower, flat.weights, 1) for tower in self._towers]
        self._batch_inputs = _NO_VALUES
        self._new_weights = True

    def refresh(self) -> None:
        super().refresh()
        self._batch_inputs = _NO_VALUES
        self._new_weights = True

    def _inputs(self, obs: Arrays) -> np.ndarray:
        """What `FlatPolicy.prepare` and `features` give."""
        columns = []
        for leaf in self._leaves:
            values = flattened(leaf, obs)
            if normalizer := self.policy.normalizers.get(leaf.name):
                mean, inverse_std = normalizer.mean.numpy().ravel(), normalizer.inverse_std.numpy().ravel()
                values = ((values - mean) * inverse_std).clip(-CLIP, CLIP)
            columns.append(values / np.float32(255) if leaf.is_bytes else values)
        return columns[0] if len(columns) == 1 else np.concatenate(columns, 1)

    def _forward(self, inputs: np.ndarray, first: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The actor's outputs, and the critic's if there is one."""
        if self._compiled[0].rows < len(inputs):
            rows = len(inputs) + len(inputs) // 4  # whole episodes make batches of ever other sizes
            self._compiled = [CompiledTower(tower, self.flat.weights, rows) for tower in self._towers]
        size = self.policy.memory_size // len(self._compiled)
        first = fitted(first, (counts[0], self.policy.memory_size))
        results = []
        for position, tower in enumerate(self._compiled):
            if self._new_weights:
                tower.pack()
            results.append(tower.forward(inputs, first[:, position * size : (position + 1) * size], counts))
        self._new_weights = False
        return results[0], results[1].reshape(-1) if len(results) > 1 else _NO_VALUES

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        inputs = self._inputs(obs)
        rows = len(inputs)
        outputs, values = self._forward(inputs, obs[MEMORY], np.array([rows], np.intp))
        choosing = self._choosing(rows, mask, noise)
        self._act(*self._shared, outputs, *choosing)
        following = np.concatenate([part for tower in self._compiled for part in tower.following(rows)], 1)
        return *self._acted(choosing, values.copy() if len(values) else np.zeros(rows, np.float32)), following

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        if batch is not self._batch:
            assert len(self._towers) > 1 or batch.targets is None
            self._batch_inputs = self._inputs(batch.obs)
        sequences = Sequences(batch.obs[PLACE][index])
        index = index[sequences.packed]
        counts = sequences.counts.astype(np.intp)
        scoring = self._scoring(batch, index)
        self._new_weights = True
        given = self._forward(self._batch_inputs[index], batch.obs[MEMORY][index[: counts[0]]], counts)
        self._new_weights = True  # an update follows
        deltas = [np.zeros_like(array) for array in given]
        self._gradients(*self._shared, *given, *deltas, *scoring)
        for tower, own in zip(self._compiled, deltas, strict=False):
            tower.backward(own.reshape(len(index), -1), counts, self._gradient)
        return self._losses(scoring[-1], batch)
