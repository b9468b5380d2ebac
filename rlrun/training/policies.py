"""Building a policy from its config, and giving it stored weights."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from rlrun.config.schema import Config
from rlrun.config.sections.model import CnnModel, CustomModel, GraphModel, MlpModel
from rlrun.config.sections.routing import ProblemEnv
from rlrun.config.user_code import check_arguments, describe, load_object
from rlrun.envs.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.models.cnn import Cnn
from rlrun.models.custom import CustomNetwork
from rlrun.models.graph_policy import GraphPolicy, GraphSize
from rlrun.models.mlp import Mlp
from rlrun.models.policy import FlatPolicy, Policy
from rlrun.models.prompts import PromptPolicy, Table
from rlrun.seeding import derive_seed, own_globals


def build_policy(config: Config, name: str, spec: PolicySpec) -> Policy:
    """Its first weights depend on the run's seed and `name` alone, so all ranks start equal."""
    model, critic = config.model, config.algo.baseline == "critic"
    with own_globals(derive_seed(config.seed, "weights", name)):
        if isinstance(model, GraphModel):
            return GraphPolicy(spec, _graph_size(model, config), critic, model.normalize_obs)
        network: nn.Module
        prompts = config.env.kind == "preference"
        if isinstance(model, MlpModel) and prompts and not model.hidden_sizes:
            network = Table(spec, critic)
        elif isinstance(model, MlpModel):
            network = Mlp(spec, model.hidden_sizes, model.activation, critic)
        elif isinstance(model, CnnModel):
            network = Cnn(spec, model.channels, model.hidden_sizes, critic)
        else:
            assert isinstance(model, CustomModel)
            network = CustomNetwork(spec, _users_model(model, spec), critic)
        policy: Policy
        if prompts:
            policy = PromptPolicy(spec, network)
        else:
            policy = FlatPolicy(spec, network, model.init_log_std, model.normalize_obs)
        if any(isinstance(parameter, nn.UninitializedParameter) for parameter in policy.parameters()):
            policy({leaf: torch.as_tensor(zeros) for leaf, zeros in spec.observations.zeros(2).items()}, None)
        return policy


def _graph_size(model: GraphModel, config: Config) -> GraphSize:
    norm = model.norm if model.norm != "auto" else "instance" if config.env.kind == "problem" else "layer"
    feedforward = model.feedforward_dim or 2 * model.embed_dim
    in_the_plane = isinstance(config.env, ProblemEnv) and config.env.routing_kind is not None
    coordinates = 2 * in_the_plane if model.coordinates is None else model.coordinates
    return GraphSize(
        model.embed_dim, model.num_layers, model.num_heads, feedforward, model.logit_clip, norm, coordinates
    )


def _users_model(model: CustomModel, spec: PolicySpec) -> nn.Module:
    factory = load_object(model.id, "model.id")
    check_arguments(factory, 2, model.kwargs, "model")
    try:
        built = factory(spec.observation_space, spec.action_space, **model.kwargs)
    except Exception as error:
        raise UsageError(f"Building model.id={model.id} failed with {describe(error)}.") from error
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
