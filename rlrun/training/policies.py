"""Building a policy from its config, and giving it stored weights."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from rlrun.algos.algorithm import Algorithm
from rlrun.config.parts import Part
from rlrun.config.schema import Config
from rlrun.config.sections.model import CnnModel, CustomModel, GraphModel, MlpModel, ModelConfig
from rlrun.config.user_code import load_object
from rlrun.envs.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.models.cnn import Cnn
from rlrun.models.custom import CustomNetwork
from rlrun.models.custom_recurrent import CustomRecurrentNetwork
from rlrun.models.graph_convention import EDGES
from rlrun.models.graph_policy import GraphPolicy, GraphSize
from rlrun.models.mlp import Mlp
from rlrun.models.policy import FlatPolicy, Policy
from rlrun.models.recurrence import RecurrentCnn, RecurrentMlp
from rlrun.models.recurrent_policy import RecurrentPolicy
from rlrun.models.squashed import SquashedPolicy
from rlrun.seeding import derive_seed, own_globals
from rlrun.training.box_networks import check_squashable, q_network, with_deviations


class ConfiguredModels:
    """The Models that an algorithm is given."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def policy(self, spec: PolicySpec, critic: bool | None = None) -> Policy:
        config = self.config
        build = pkgutil.resolve_name(config.env.policy_builder or config.model.builder)
        policy: Policy = build(config.model, spec, config.algo.has_critic if critic is None else critic)
        if policy.memory_size:  # a custom model's shows only now
            config.model.check_memory_pairing(config, "a model with a memory_size")
        return self._materialized(policy)

    def squashed_policy(self, spec: PolicySpec) -> Policy:
        model = self.config.model
        check_squashable(spec, model, self.config.algo.name)
        means_only = isinstance(model, CustomModel)  # it is built for the env's own spaces, as for any algorithm
        network = flat_network(model, spec if means_only else with_deviations(spec), False)
        if isinstance(network, CustomNetwork):
            # Read in the env's units, a fresh network's means would lie where tanh is flat, for most bounds.
            network.scaled = False
        return self._materialized(SquashedPolicy(spec, network, model.init_log_std, model.normalize_obs, means_only))

    def q_network(self, policy: Policy) -> nn.Module:
        if not isinstance(policy, FlatPolicy) or policy.spec.actions.kind != "gaussian" or policy.memory_size:
            raise UsageError("models.q_network needs Box actions, and model=mlp, cnn or custom without memory.")
        return q_network(self.config.model, policy)

    def _materialized(self, policy: Policy) -> Policy:
        if any(isinstance(parameter, nn.UninitializedParameter) for parameter in policy.parameters()):
            device = next(policy.network.parameters()).device  # a user's model may have moved itself
            zeros = policy.blank(2)
            policy.to(device)({leaf: torch.as_tensor(zeros[leaf], device=device) for leaf in zeros}, None)
        return policy


def build_policy(config: Config, name: str, spec: PolicySpec) -> Policy:
    """Its first weights depend on the run's seed and `name` alone, so all ranks start equal."""
    reference, _ = config.algo.part
    algorithm = load_object(reference, "algo.id")
    if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)):
        raise UsageError(f"algo.id={reference} must be a subclass of rlrun.Algorithm.")
    with own_globals(derive_seed(config.seed, "weights", name)):
        return algorithm.build_policy(ConfiguredModels(config), spec)


def flat_policy(model: ModelConfig, spec: PolicySpec, critic: bool) -> Policy:
    network = _network(model, spec, critic)
    if hasattr(network, "memory_size"):
        return RecurrentPolicy(spec, network, model.init_log_std, model.normalize_obs, model.sequence_length)
    if isinstance(model, CustomModel) and model.sequence_length != CustomModel.sequence_length:
        raise UsageError(
            f"model.sequence_length is for models with memory, and {model.id} has none. "
            "Leave it out, or give the module a `memory_size` and a forward(obs, memory)."
        )
    return FlatPolicy(spec, network, model.init_log_std, model.normalize_obs)


def flat_network(model: ModelConfig, spec: PolicySpec, critic: bool) -> nn.Module:
    """For a policy that keeps no state."""
    network = _network(model, spec, critic)
    if hasattr(network, "memory_size"):
        raise UsageError(
            "This model has a memory, which needs algo=ppo, a2c or reinforce, on an env that is stepped. "
            "Use one of those, or a model without memory."
        )
    return network


def _network(model: ModelConfig, spec: PolicySpec, critic: bool) -> nn.Module:
    if isinstance(model, MlpModel):
        layers = spec, model.hidden_sizes, model.activation, critic
        return RecurrentMlp(*layers, model.memory, model.memory_size) if model.has_memory else Mlp(*layers)
    if isinstance(model, CnnModel):
        convolutions = spec, model.channels, model.hidden_sizes, critic
        return RecurrentCnn(*convolutions, model.memory, model.memory_size) if model.has_memory else Cnn(*convolutions)
    assert isinstance(model, CustomModel)
    own = _users_model(model, spec)
    # A module may use that name for something else, so it must also take the state.
    if hasattr(own, "memory_size") and len(inspect.signature(own.forward).parameters) > 1:
        return CustomRecurrentNetwork(spec, own, critic)
    return CustomNetwork(spec, own, critic)


def graph_policy(model: GraphModel, spec: PolicySpec, critic: bool) -> Policy:
    nodes_alone = spec.batched and EDGES not in spec.observations.leaves
    size = GraphSize(
        width=model.embed_dim,
        layers=model.num_layers,
        heads=model.num_heads,
        feedforward=model.feedforward_dim or 2 * model.embed_dim,
        logit_clip=model.logit_clip,
        norm=model.norm if model.norm != "auto" else "instance" if nodes_alone else "layer",
        coordinates=spec.coordinates if model.coordinates is None else model.coordinates,
    )
    return GraphPolicy(spec, size, critic, model.normalize_obs)


def _users_model(model: CustomModel, spec: PolicySpec) -> nn.Module:
    built = Part(model.id, model.kwargs, "model.id").build(spec.observation_space, spec.action_space)
    if not isinstance(built, nn.Module):
        raise UsageError(f"model.id={model.id} gave a {type(built).__name__}, not a torch.nn.Module.")
    return built


def load_weights(
    policies: Mapping[str, Policy], checkpoint: Mapping[str, Any], source: str, strict: bool = True
) -> None:
    """Copy each policy's weights from a checkpoint. Unless `strict`, either side may lack the critic."""
    stored_names = list(checkpoint["policies"])
    for name, policy in policies.items():
        if name not in stored_names:
            raise UsageError(f"{source} has no policy {name}, only {', '.join(stored_names)}.")
        prefix, own = f"policies.{stored_names.index(name)}.", policy.state_dict()
        stored = {k.removeprefix(prefix): v for k, v in checkpoint["state_dict"].items() if k.startswith(prefix)}
        for key in own | stored:
            shapes = [list(side[key].shape) if key in side else None for side in (stored, own)]
            optional = not strict and None in shapes and (".critic." in key or ".value." in key)
            if shapes[0] != shapes[1] and not optional:
                raise UsageError(
                    f"The weights of {source} do not fit this env and model: "
                    f"{key} is {shapes[0] or 'absent'} there and {shapes[1] or 'absent'} here."
                )
        policy.load_state_dict(stored, strict=False)
