"""A multi-layer perceptron over the flattened observation."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.envs.spaces.observations import Leaf
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.models.policy import Tensors

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}
# A small last layer starts the policy near uniform (Andrychowicz et al., 2021).
HIDDEN_GAIN = math.sqrt(2)
POLICY_GAIN = 0.01
VALUE_GAIN = 1.0


def initialized(layer: nn.Linear | nn.Conv2d, gain: float) -> nn.Module:
    """`layer`, with orthogonal weights of this gain and a bias of 0."""
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def hidden_layers(sizes: Sequence[int], activation: str) -> list[nn.Module]:
    """A linear layer and an activation from each of `sizes` to the next."""
    pairs = [(initialized(nn.Linear(a, b), HIDDEN_GAIN), ACTIVATIONS[activation]()) for a, b in pairwise(sizes)]
    return [layer for pair in pairs for layer in pair]


def features(leaves: Iterable[Leaf], obs: Tensors) -> list[Tensor]:
    """Each prepared leaf as [B, leaf.width], with indices one-hot."""
    columns = []
    for leaf in leaves:
        values = obs[leaf.name]
        if values.ndim != 2:
            values = values.reshape(values.shape[0], math.prod(leaf.shape))
        if leaf.kind == "index":
            offsets = values.new_tensor(np.cumsum([0, *leaf.sizes.ravel()[:-1]]).tolist())
            values = values.new_zeros((values.shape[0], leaf.width), dtype=torch.float32).scatter(
                1, values + offsets, 1.0
            )
        columns.append(values)
    return columns


class Mlp(nn.Module):
    """Separate actor and critic MLPs, so large value errors cannot drown the policy's gradient."""

    def __init__(self, spec: PolicySpec, hidden_sizes: Sequence[int], activation: str, critic: bool) -> None:
        super().__init__()
        self.leaves = list(spec.observations.leaves.values())
        self.activation = activation
        sizes = [sum(leaf.width for leaf in self.leaves), *hidden_sizes]

        def stack(outputs: int, gain: float) -> nn.Sequential:
            return nn.Sequential(*hidden_layers(sizes, activation), initialized(nn.Linear(sizes[-1], outputs), gain))

        self.actor = stack(spec.actions.num_outputs, POLICY_GAIN)
        self.critic = stack(1, VALUE_GAIN) if critic else None

    def forward(self, obs: Tensors) -> tuple[Tensor, Tensor | None]:
        """Logits or action means [B, n], and values [B] if there is a critic."""
        columns = features(self.leaves, obs)
        inputs = columns[0] if len(columns) == 1 else torch.cat(columns, -1)
        return self.actor(inputs), None if self.critic is None else self.critic(inputs).squeeze(-1)
