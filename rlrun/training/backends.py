"""The fixed rule that chooses what computes actions and gradients."""

import torch

from rlrun.algos.backend import Actor, Backend, TorchActor, TorchBackend
from rlrun.algos.objectives import Objective
from rlrun.config.schema import Config
from rlrun.models.policy import Policy
from rlrun.optim.parameters import FlatParameters


def choose_backend(config: Config, device: torch.device) -> str:
    return "torch"


def make_backend(name: str, policy: Policy, flat: FlatParameters, objective: Objective) -> Backend:
    return TorchBackend(policy, flat, objective)


def make_actor(name: str, policy: Policy) -> Actor:
    """For evaluating a stored run with the arithmetic that it was trained with."""
    return TorchActor(policy)
