"""Networks that value an observation together with a Box action."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlrun.compat.cudnn import allow_recurrent_training
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.guards.exceptions import raised
from rlrun.models.cnn import ImageEncoder, is_image
from rlrun.models.mlp import VALUE_GAIN, features, hidden_layers, initialized
from rlrun.models.policy import FlatPolicy, Tensors


class QLayers(nn.Module):
    """An MLP over the features and the action. With `channels`, images pass through convolutions first."""

    def __init__(
        self, spec: PolicySpec, hidden_sizes: Sequence[int], activation: str, channels: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        leaves = spec.observations.leaves.values()
        self.images = [leaf for leaf in leaves if channels is not None and is_image(leaf)]
        self.others = [leaf for leaf in leaves if leaf not in self.images]
        encoders = [ImageEncoder(leaf.shape, channels or ()) for leaf in self.images]
        width = sum(part.width for part in encoders) + sum(leaf.width for leaf in self.others) + spec.actions.width
        sizes = [width, *hidden_sizes]
        self.encoders = nn.ModuleList(encoders)
        self.layers = nn.Sequential(*hidden_layers(sizes, activation), initialized(nn.Linear(sizes[-1], 1), VALUE_GAIN))

    def forward(self, obs: Tensors, actions: Tensor) -> Tensor:
        """Values [B] of prepared leaves and actions."""
        seen = [encoder(obs[leaf.name]) for encoder, leaf in zip(self.encoders, self.images, strict=True)]
        values: Tensor = self.layers(torch.cat([*seen, *features(self.others, obs), actions], -1))
        return values.squeeze(-1)


class CustomQLayers(nn.Module):
    """A user's Q-network, held to the shape that rlrun expects of it."""

    def __init__(self, spec: PolicySpec, model: nn.Module) -> None:
        super().__init__()
        self.spec = spec
        self.model = model.float()

    def forward(self, obs: Tensors, actions: Tensor) -> Tensor:
        """Values [B]. Raises a Fault if the user's network raises, or gives another shape."""
        rows = len(actions)
        try:
            values = self.model(self.spec.observations.nest(obs), actions)
        except Exception as error:
            hint = f"It is called as forward(obs, actions), with actions of shape {list(actions.shape)}."
            raise raised(error, "model", "the forward() of model.q_network", hint, self.spec.who) from error
        if not isinstance(values, Tensor) or values.shape not in ((rows,), (rows, 1)):
            given = f"shape {list(values.shape)}" if isinstance(values, Tensor) else f"a {type(values).__name__}"
            message = f"model.q_network returned {given}, but [B] or [B, 1] with B = {rows} is expected."
            hint = "Return one value for each pair of an observation and an action."
            raise Fault(Diagnostic("output_shape", message, hint, "model", "q", self.spec.who))
        return values.reshape(rows)


class QNetwork(nn.Module):
    """Raw observations and actions [B, width] in, values [B] out. It scales observations as its policy does."""

    def __init__(self, policy: FlatPolicy, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        # A function, so that the policy is no part of this module, nor of a copy of it.
        self._policy = lambda: policy
        self.eval()
        allow_recurrent_training(self)

    def forward(self, obs: Tensors, actions: Tensor) -> Tensor:
        """Values [B] in float32."""
        policy = self._policy()
        obs = policy.prepare(obs)
        with policy.autocast(actions):
            values: Tensor = self.network(obs, actions)
        return values.float()
