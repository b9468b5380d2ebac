"""Recurrent policies: an LSTM or a GRU, and the MLP and the CNN around one."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.models.cnn import Cnn
from rlrun.models.mlp import POLICY_GAIN, VALUE_GAIN, features, hidden_layers, initialized
from rlrun.models.policy import NO_EXTRAS, FlatPolicy, Outputs, Tensors
from rlrun.models.sequences import MEMORY, PLACE, Sequences

# At first, the units keep their state for spans that rise evenly in the logarithm between these numbers of steps.
# With torch's own biases, all of them forget within a few (Tallec and Ollivier, 2018).
SHORTEST_SPAN = 0.25
LONGEST_SPAN = 64.0


class Recurrence(nn.Module):
    """One layer. Its state is [rows, state_size]: a GRU's output, or an LSTM's output and then its cell."""

    def __init__(self, kind: str, inputs: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.is_lstm = kind == "lstm"
        self.state_size = 2 * width if self.is_lstm else width
        self.cell = (nn.LSTM if self.is_lstm else nn.GRU)(inputs, width)
        from_inputs, from_state, bias, state_bias = self.weights()
        with torch.no_grad():
            nn.init.normal_(from_inputs, std=inputs**-0.5)
            for gate in from_state.split(width):
                nn.init.orthogonal_(gate)
            bias.zero_()
            state_bias.zero_()
            # In both kinds, the second gate decides how much of the state is kept.
            bias[width : 2 * width] = torch.linspace(math.log(SHORTEST_SPAN), math.log(LONGEST_SPAN), width)
            if self.is_lstm:
                bias[:width] = -bias[width : 2 * width].clamp(min=0) / 2

    def weights(self) -> list[Tensor]:
        """The weights from the inputs and from the state, then their biases."""
        return [getattr(self.cell, f"{name}_l0") for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]

    def forward(self, inputs: Tensor, state: Tensor, sequences: Sequences | None) -> tuple[Tensor, Tensor | None]:
        """The outputs [rows, width] and, for single steps, the next state. In bfloat16 a state would drift."""
        with torch.autocast(inputs.device.type, enabled=False):
            if sequences is None:
                return self._step(inputs.float(), state)
            return self._unroll(inputs.float(), state, sequences), None

    def _step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Spelt out, so that ONNX needs no recurrent operator."""
        from_inputs, from_state, bias, state_bias = self.weights()
        seen = F.linear(inputs, from_inputs, bias)
        recalled = F.linear(state[:, : self.width], from_state, state_bias)
        if self.is_lstm:
            write, keep, candidate, read = (seen + recalled).split(self.width, 1)
            cell = keep.sigmoid() * state[:, self.width :] + write.sigmoid() * candidate.tanh()
            outputs = read.sigmoid() * cell.tanh()
            return outputs, torch.cat([outputs, cell], 1)
        gates = 2 * self.width
        read, keep = (seen[:, :gates] + recalled[:, :gates]).sigmoid().split(self.width, 1)
        candidate = (seen[:, gates:] + read * recalled[:, gates:]).tanh()
        outputs = candidate + keep * (state - candidate)
        return outputs, outputs

    def _unroll(self, inputs: Tensor, state: Tensor, sequences: Sequences) -> Tensor:
        rows = torch.as_tensor(sequences.rows, device=inputs.device)
        first = [part[None].contiguous() for part in state[rows[0]].split(self.width, 1)]
        outputs = self.cell(inputs[rows], tuple(first) if self.is_lstm else first[0])[0]
        positions = torch.as_tensor(sequences.padded_positions(), device=inputs.device)
        return outputs.flatten(0, 1).index_select(0, positions)


class Tower(nn.Module):
    """A recurrent layer, and plain ones after it."""

    def __init__(self, memory: Recurrence, hidden_sizes: Sequence[int], activation: str, outputs: int, gain: float):
        super().__init__()
        sizes = [memory.width, *hidden_sizes]
        self.memory = memory
        self.layers = nn.Sequential(*hidden_layers(sizes, activation), initialized(nn.Linear(sizes[-1], outputs), gain))

    def forward(self, inputs: Tensor, state: Tensor, sequences: Sequences | None) -> tuple[Tensor, Tensor | None]:
        """The outputs and, for single steps, the next state."""
        remembered, following = self.memory(inputs, state, sequences)
        return self.layers(remembered), following


class RecurrentMlp(nn.Module):
    """As in Mlp, the actor and the critic share nothing. The state is the actor's, and then the critic's."""

    def __init__(
        self, spec: PolicySpec, hidden_sizes: Sequence[int], activation: str, critic: bool, kind: str, width: int
    ) -> None:
        super().__init__()
        self.leaves = list(spec.observations.leaves.values())
        inputs = sum(leaf.width for leaf in self.leaves)

        def tower(outputs: int, gain: float) -> Tower:
            return Tower(Recurrence(kind, inputs, width), hidden_sizes, activation, outputs, gain)

        self.actor = tower(spec.actions.num_outputs, POLICY_GAIN)
        self.critic = tower(1, VALUE_GAIN) if critic else None
        self.memory_size = self.actor.memory.state_size * (1 + critic)

    def forward(self, obs: Tensors, state: Tensor, sequences: Sequences | None) -> Outputs:
        """For single steps, the extras hold the next state."""
        inputs = torch.cat(features(self.leaves, obs), -1)
        size = self.actor.memory.state_size
        outputs, following = self.actor(inputs, state[:, :size], sequences)
        if self.critic is None:
            return Outputs(outputs, None, NO_EXTRAS if sequences else {MEMORY: following})
        value, critics = self.critic(inputs, state[:, size:], sequences)
        extras = NO_EXTRAS if sequences else {MEMORY: torch.cat([following, critics], 1)}
        return Outputs(outputs, value.squeeze(-1), extras)


class RecurrentCnn(nn.Module):
    """One recurrent layer over the CNN's features, from which both the actor and the critic read."""

    def __init__(
        self,
        spec: PolicySpec,
        channels: Sequence[int],
        hidden_sizes: Sequence[int],
        critic: bool,
        kind: str,
        width: int,
    ) -> None:
        super().__init__()
        self.cnn = Cnn(spec, channels, hidden_sizes, critic=False)
        self.memory = Recurrence(kind, self.cnn.width, width)
        self.cnn.actor = nn.Identity()
        self.actor = initialized(nn.Linear(width, spec.actions.num_outputs), POLICY_GAIN)
        self.critic = initialized(nn.Linear(width, 1), VALUE_GAIN) if critic else None
        self.memory_size = self.memory.state_size

    def forward(self, obs: Tensors, state: Tensor, sequences: Sequences | None) -> Outputs:
        """For single steps, the extras hold the next state."""
        remembered, following = self.memory(self.cnn(obs)[0], state, sequences)
        value = None if self.critic is None else self.critic(remembered).squeeze(-1)
        return Outputs(self.actor(remembered), value, NO_EXTRAS if sequences else {MEMORY: following})


class RecurrentPolicy(FlatPolicy):
    """Its network has a `memory_size`, and maps prepared leaves, states and their Sequences to Outputs.

    Rows that have a PLACE run as sequences. Rows without are single steps, whose next states are `extras[MEMORY]`.
    """

    def __init__(
        self, spec: PolicySpec, network: nn.Module, init_log_std: float, normalize: bool, sequence_length: int
    ) -> None:
        super().__init__(spec, network, init_log_std, normalize)
        self.memory_size = vars(network)["memory_size"]
        self.sequence_length = sequence_length

    def outputs(self, obs: Tensors) -> Outputs:
        """`obs` holds the rows' states beside the leaves."""
        if MEMORY not in obs:
            message = "the policy has a memory, and was called without its state."
            hint = "Pass on every entry of rollout.obs, or use a model without memory."
            raise Fault(Diagnostic("memory_missing", message, hint, "algorithm", MEMORY, self.spec.who))
        sequences = Sequences(obs[PLACE].cpu().numpy()) if PLACE in obs else None
        leaves = self.prepare({name: value for name, value in obs.items() if name not in (MEMORY, PLACE)})
        with self.autocast(obs[MEMORY]):
            outputs, value, extras = self.network(leaves, obs[MEMORY], sequences)
        return Outputs(outputs, None if value is None else value.float(), extras)
