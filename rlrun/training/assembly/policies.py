"""Building a policy from its config."""

import dataclasses
import pkgutil

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rlrun.algos.algorithm import Algorithm
from rlrun.config.schema import Config
from rlrun.config.sections.model import GraphModel, ModelConfig
from rlrun.config.user_code import load_object
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.errors import UsageError
from rlrun.models.custom import CustomNetwork
from rlrun.models.graph_convention import EDGES
from rlrun.models.graph_policy import GraphPolicy, GraphSize
from rlrun.models.policy import FlatPolicy, Policy
from rlrun.models.q_network import CustomQLayers, QNetwork
from rlrun.models.recurrence import RecurrentPolicy
from rlrun.models.squashed import SquashedPolicy
from rlrun.seeding import derive_seed, own_globals


class ConfiguredModels:
    """The Models that an algorithm is given."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def policy(self, spec: PolicySpec, critic: bool | None = None) -> Policy:
        """The policy of the `model` keys. It has a critic where the algorithm's keys call for one, by default."""
        config = self.config
        build = pkgutil.resolve_name(config.env.policy_builder or config.model.builder)
        policy: Policy = build(config.model, spec, config.algo.has_critic if critic is None else critic)
        if policy.memory_size:  # a custom model's shows only now
            config.model.check_memory_pairing(config, "a model with a memory_size")
        return self._materialized(policy)

    def squashed_policy(self, spec: PolicySpec) -> Policy:
        """A tanh-Gaussian policy for bounded Box actions, as SAC has."""
        model = self.config.model
        _check_squashable(spec, model, self.config.algo.name)
        means_only = model.is_users  # it is built for the env's own spaces, as for any algorithm
        network = flat_network(model, spec if means_only else _with_deviations(spec), False)
        if isinstance(network, CustomNetwork):
            # Read in the env's units, a fresh network's means would lie where tanh is flat, for most bounds.
            network.scaled = False
        return self._materialized(SquashedPolicy(spec, network, model.init_log_std, model.normalize_obs, means_only))

    def q_network(self, policy: Policy) -> nn.Module:
        """A new network that values the policy's observations and Box actions."""
        model = self.config.model
        spec = policy.spec
        is_covered = spec.actions.kind == "gaussian" and not policy.memory_size
        if not (model.q_builder and is_covered and isinstance(policy, FlatPolicy)):
            raise UsageError("models.q_network needs Box actions, and model=mlp, cnn or custom without memory.")
        device = next(policy.parameters()).device
        network = QNetwork(policy, pkgutil.resolve_name(model.q_builder)(model, spec).to(device))
        if isinstance(network.network, CustomQLayers):
            # Now, so that lazy layers take their sizes and a wrong shape is named before training.
            obs = {name: torch.as_tensor(zeros, device=device) for name, zeros in spec.observations.zeros(3).items()}
            network(obs, torch.zeros(3, spec.actions.width, device=device))
        return network

    def _materialized(self, policy: Policy) -> Policy:
        for normalizer in policy.normalizers.values():
            normalizer.use_epsilon(self.config.model.normalize_epsilon)
        if any(isinstance(parameter, nn.UninitializedParameter) for parameter in policy.parameters()):
            device = next(policy.network.parameters()).device  # a user's model may have moved itself
            zeros = policy.blank(2)
            policy.to(device)({leaf: torch.as_tensor(zeros[leaf], device=device) for leaf in zeros}, None)
        return policy


def build_policy(config: Config, name: str, spec: PolicySpec) -> Policy:
    """The policy that the config's algorithm trains.

    Its first weights depend on the run's seed and `name` alone, so all ranks start equal.
    """
    reference, _ = config.algo.part
    algorithm = load_object(reference, "algo.id")
    if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)):
        raise UsageError(f"algo.id={reference} must be a subclass of rlrun.Algorithm.")
    with own_globals(derive_seed(config.seed, "weights", name)):
        return algorithm.build_policy(ConfiguredModels(config), spec)


def flat_policy(model: ModelConfig, spec: PolicySpec, critic: bool) -> Policy:
    """A policy around one network, which may be recurrent."""
    network = _network(model, spec, critic)
    if hasattr(network, "memory_size"):
        return RecurrentPolicy(spec, network, model.init_log_std, model.normalize_obs, model.sequence_length)
    return FlatPolicy(spec, network, model.init_log_std, model.normalize_obs)


def flat_network(model: ModelConfig, spec: PolicySpec, critic: bool) -> nn.Module:
    """The model's network, for a policy that keeps no state."""
    network = _network(model, spec, critic)
    if hasattr(network, "memory_size"):
        raise UsageError(
            "This model has a memory, which needs algo=ppo, a2c or reinforce, on an env that is stepped. "
            "Use one of those, or a model without memory."
        )
    return network


def _network(model: ModelConfig, spec: PolicySpec, critic: bool) -> nn.Module:
    network: nn.Module = pkgutil.resolve_name(model.network_builder)(model, spec, critic)
    return network


def graph_policy(model: GraphModel, spec: PolicySpec, critic: bool) -> Policy:
    """The attention policy of `model=graph_attn`."""
    nodes_alone = spec.batched and EDGES not in spec.observations.leaves
    size = GraphSize(
        width=model.embed_dim,
        layers=model.num_layers,
        heads=model.num_heads,
        feedforward=model.feedforward_dim or 2 * model.embed_dim,
        logit_clip=model.logit_clip,
        norm=model.norm if model.norm != "auto" else "instance" if nodes_alone else "layer",
        coordinates=spec.coordinates if model.coordinates is None else model.coordinates,
        compare_nodes=model.compare_nodes,
    )
    return GraphPolicy(spec, size, critic, model.normalize_obs, unit_free=model.normalize_epsilon is None)


def _check_squashable(spec: PolicySpec, model: ModelConfig, algo: str) -> None:
    space = spec.action_space
    layout = spec.actions
    whose = spec.who or "this env"
    if not model.q_builder:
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


def _with_deviations(spec: PolicySpec) -> PolicySpec:
    """The spec of a network that gives a log deviation after the means, one for each."""
    return dataclasses.replace(spec, action_space=spaces.Box(-1, 1, (2 * spec.actions.width,)))
