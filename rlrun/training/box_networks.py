"""The networks of algorithms that follow a critic's gradient through Box actions, from the `model` keys."""

import dataclasses

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rlrun.config.parts import Part
from rlrun.config.sections.model import CnnModel, CustomModel, MlpModel, ModelConfig
from rlrun.envs.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.models.cnn import is_image
from rlrun.models.policy import FlatPolicy
from rlrun.models.q_network import CustomQLayers, QLayers, QNetwork

# Beside a custom model that brings no Q-network.
DEFAULT_SIZES = (256, 256)


def check_squashable(spec: PolicySpec, model: ModelConfig, algo: str) -> None:
    space, layout, whose = spec.action_space, spec.actions, spec.who or "this env"
    if not isinstance(model, MlpModel | CnnModel | CustomModel):
        raise UsageError(f"algo={algo} takes model=mlp, cnn or custom. With model={model.name}, use algo=ppo.")
    if not isinstance(space, spaces.Box):
        others = "algo=dqn or algo=ppo" if isinstance(space, spaces.Discrete) else "algo=ppo or algo=a2c"
        raise UsageError(f"algo={algo} needs Box actions, and those of {whose} are {space}. Use {others}.")
    with np.errstate(over="ignore"):
        ranges = layout.high - layout.low
    if not ((ranges == 0) | np.isclose(ranges, 2 * layout.radius)).all():
        raise UsageError(
            f"algo={algo} spreads its actions between their bounds, and those of {whose} are open or too wide: "
            f"{space}. Give action_space the bounds that make sense, or use algo=ppo."
        )


def with_deviations(spec: PolicySpec) -> PolicySpec:
    """The spec of a network that gives a log deviation after the means, one for each."""
    return dataclasses.replace(spec, action_space=spaces.Box(-1, 1, (2 * spec.actions.width,)))


def q_network(model: ModelConfig, policy: FlatPolicy) -> QNetwork:
    spec, device = policy.spec, next(policy.parameters()).device
    network = QNetwork(policy, _q_layers(model, spec).to(device))
    if isinstance(network.network, CustomQLayers):
        # Now, so that lazy layers take their sizes and a wrong shape is named before training.
        obs = {name: torch.as_tensor(zeros, device=device) for name, zeros in spec.observations.zeros(3).items()}
        network(obs, torch.zeros(3, spec.actions.width, device=device))
    return network


def _q_layers(model: ModelConfig, spec: PolicySpec) -> nn.Module:
    if isinstance(model, MlpModel):
        return QLayers(spec, model.hidden_sizes, model.activation)
    if isinstance(model, CnnModel):
        return QLayers(spec, model.hidden_sizes, "relu", model.channels)
    if isinstance(model, CustomModel) and model.q_network:
        part = Part.read(model.q_network, "model.q_network")
        built = part.build(spec.observation_space, spec.action_space)
        if not isinstance(built, nn.Module):
            raise UsageError(f"model.q_network={part.id} gave a {type(built).__name__}, not a torch.nn.Module.")
        return CustomQLayers(spec, built)
    pictured = any(leaf.is_bytes and is_image(leaf) for leaf in spec.observations.leaves.values())
    return QLayers(spec, DEFAULT_SIZES, "relu", CnnModel().channels if pictured else None)
