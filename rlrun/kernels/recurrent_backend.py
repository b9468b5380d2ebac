"""The back end whose kernels run the whole recurrent MLP."""

import numpy as np
from torch import Tensor

from rlrun.algos.objectives import Objective
from rlrun.algos.terms import Losses
from rlrun.collect.actor import Acted
from rlrun.collect.rollout import Batch
from rlrun.envs.spaces.observations import Arrays
from rlrun.kernels import cells
from rlrun.kernels.backend import HeadBackend
from rlrun.kernels.mlp import CompiledMlp, Dense, MlpInputs, NotCompiled, dense_layers, fitted
from rlrun.models.policy import Policy
from rlrun.models.recurrence import RecurrentMlp, Tower
from rlrun.models.sequences import MEMORY, PLACE, Sequences
from rlrun.optim.parameters import FlatParameters

_NO_VALUES = np.empty(0, np.float32)


class CompiledTower:
    """A Tower with so many `inputs` and `outputs`, and room for the activations of `rows` steps."""

    def __init__(self, tower: Tower, weights: Tensor, inputs: int, outputs: int, rows: int) -> None:
        from_inputs, from_state, bias, state_bias = tower.memory.weights()
        self.rows = rows
        self.width = width = tower.memory.width
        self.is_lstm = tower.memory.is_lstm
        if not len(from_inputs) == len(from_state) == (4 if self.is_lstm else 3) * width:
            raise NotCompiled("the recurrent layer has other gates than an LSTM or a GRU")
        self.seen = CompiledMlp([[Dense(from_inputs, bias)]], weights, inputs, rows)
        self.recalled = CompiledMlp([[Dense(from_state, state_bias)]], weights, width, rows)
        self.layers = CompiledMlp([dense_layers(tower.layers, outputs)], weights, width, rows)
        self._cell_before, self._cell, squashed, *self._carried = np.zeros((5, rows, width), np.float32)
        self._arrays = (
            *(*self.seen.outputs, *self.recalled.outputs, self.recalled.inputs, self.layers.inputs),
            *(self._cell_before, self._cell, squashed, *self.seen.deltas, *self.recalled.deltas, *self._carried),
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
        self.seen(inputs)
        self.recalled.inputs[: len(first)] = first[:, : self.width]
        if self.is_lstm:
            self._cell_before[: len(first)] = first[:, self.width :]
        self._run(cells.FORWARDS, *self._weights, counts, self._arrays)
        return self.layers.forward(len(inputs))[0]

    def following(self, rows: int) -> list[np.ndarray]:
        """The parts of the state after a `forward` of single steps."""
        return [self.layers.inputs[:rows], self._cell[:rows]][: 1 + self.is_lstm]

    def backward(self, deltas: np.ndarray, counts: np.ndarray, gradients: np.ndarray) -> None:
        """Add to the flat `gradients`, given the loss's gradient in the outputs of the last `forward`."""
        rows = len(deltas)
        self.layers.add_gradients(deltas, gradients)
        self.layers.inputs[:rows] = self.layers.input_gradients(deltas)
        for carried in self._carried:
            carried[: counts[0]] = 0
        self._run(cells.BACKWARDS, *self._weights, counts, self._arrays)
        for share in (self.seen, self.recalled):
            share.add_gradients(share.deltas[0][:rows], gradients)


class RecurrentBackend(HeadBackend):
    """Kernels run the recurrent MLP's towers too, forwards and backwards through time."""

    runs_network = True

    def __init__(self, policy: Policy, flat: FlatParameters, objective: Objective) -> None:
        network = policy.network
        assert isinstance(network, RecurrentMlp)
        super().__init__(policy, flat, objective)
        self._features = MlpInputs(policy)
        self._towers = [tower for tower in (network.actor, network.critic) if tower is not None]
        self._compiled = self._compile(rows=1)
        self._batch_inputs = _NO_VALUES
        self._new_weights = True

    def refresh(self) -> None:
        """See `Actor`."""
        super().refresh()
        self._batch_inputs = _NO_VALUES
        self._new_weights = True

    def _compile(self, rows: int) -> list[CompiledTower]:
        widths = zip(self._towers, (self._layout.num_outputs, 1), strict=False)
        return [CompiledTower(tower, self.flat.weights, self._features.width, n, rows) for tower, n in widths]

    def _forward(self, inputs: np.ndarray, first: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The actor's outputs, and the critic's if there is one."""
        if self._compiled[0].rows < len(inputs):
            rows = len(inputs) + len(inputs) // 4  # whole episodes make batches of ever other sizes
            self._compiled = self._compile(rows)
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
        """See `Actor`."""
        inputs = self._features.scaled(obs)
        rows = len(inputs)
        outputs, values = self._forward(inputs, obs[MEMORY], np.array([rows], np.intp))
        choosing = self._choosing(rows, mask, noise)
        self._act(*self._shared, outputs, *choosing)
        following = np.concatenate([part for tower in self._compiled for part in tower.following(rows)], 1)
        return *self._acted(choosing, values.copy() if len(values) else np.zeros(rows, np.float32)), following

    def gradients(self, batch: Batch, index: np.ndarray) -> Losses:
        """See `Backend`."""
        if batch is not self._batch:
            assert len(self._towers) > 1 or batch.targets is None
            self._batch_inputs = self._features.scaled(batch.obs)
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
