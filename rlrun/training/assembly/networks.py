"""The networks of each kind of model, from its keys. A ModelConfig names the functions that build its own."""

import inspect

from torch import nn

from rlrun.config.parts import Part
from rlrun.config.sections.model import CnnModel, CustomModel, MlpModel
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.models.cnn import Cnn, is_image
from rlrun.models.custom import CustomNetwork, CustomRecurrentNetwork
from rlrun.models.mlp import Mlp
from rlrun.models.q_network import CustomQLayers, QLayers
from rlrun.models.recurrence import RecurrentCnn, RecurrentMlp

# Beside a custom model that brings no Q-network.
DEFAULT_Q_SIZES = (256, 256)


def mlp(model: MlpModel, spec: PolicySpec, critic: bool) -> nn.Module:
    """The network of `model=mlp`."""
    layers = spec, model.hidden_sizes, model.activation, critic
    return RecurrentMlp(*layers, model.memory, model.memory_size) if model.has_memory else Mlp(*layers)


def mlp_q_layers(model: MlpModel, spec: PolicySpec) -> nn.Module:
    """A Q-network as wide as the policy's."""
    return QLayers(spec, model.hidden_sizes, model.activation)


def cnn(model: CnnModel, spec: PolicySpec, critic: bool) -> nn.Module:
    """The network of `model=cnn`."""
    layers = spec, model.channels, model.hidden_sizes, critic
    return RecurrentCnn(*layers, model.memory, model.memory_size) if model.has_memory else Cnn(*layers)


def cnn_q_layers(model: CnnModel, spec: PolicySpec) -> nn.Module:
    """A Q-network with convolutions of its own."""
    return QLayers(spec, model.hidden_sizes, "relu", model.channels)


def custom(model: CustomModel, spec: PolicySpec, critic: bool) -> nn.Module:
    """The user's module, with checks of what it returns."""
    own = _users_module(Part(model.id, model.kwargs, "model.id"), spec)
    # A module may use that name for something else, so it must also take the state.
    if hasattr(own, "memory_size") and len(inspect.signature(own.forward).parameters) > 1:
        return CustomRecurrentNetwork(spec, own, critic)
    if model.sequence_length != CustomModel.sequence_length:
        raise UsageError(
            f"model.sequence_length is for models with memory, and {model.id} has none. "
            "Leave it out, or give the module a `memory_size` and a forward(obs, memory)."
        )
    return CustomNetwork(spec, own, critic)


def custom_q_layers(model: CustomModel, spec: PolicySpec) -> nn.Module:
    """That of `model.q_network`, or else a built-in one that suits the observations."""
    if model.q_network:
        return CustomQLayers(spec, _users_module(Part.read(model.q_network, "model.q_network"), spec))
    pictured = any(leaf.is_bytes and is_image(leaf) for leaf in spec.observations.leaves.values())
    return QLayers(spec, DEFAULT_Q_SIZES, "relu", CnnModel().channels if pictured else None)


def _users_module(part: Part, spec: PolicySpec) -> nn.Module:
    built = part.build(spec.observation_space, spec.action_space)
    if not isinstance(built, nn.Module):
        raise UsageError(f"{part.key}={part.id} gave a {type(built).__name__}, not a torch.nn.Module.")
    return built
