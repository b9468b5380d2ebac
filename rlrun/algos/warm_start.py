"""Keeping a policy that starts well, from `pretrain` or `init_from`, from being undone by its first updates."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from rlrun.algos.algorithm import Setup
from rlrun.algos.updater import Updater
from rlrun.compat.adamw import adamw
from rlrun.guards.updates import UpdateGuard
from rlrun.models.policy import FlatPolicy, Policy
from rlrun.optim.parameters import FlatParameters
from rlrun.optim.stepper import Stepper

MOST_SKIPPED = 10


@contextlib.contextmanager
def side_optimizer(setup: Setup, name: str, lr: float) -> Iterator[Updater]:
    """A guarded Adam for the policy, for supervised fitting that must leave the algorithm's optimizers as they are."""
    policy = setup.policy
    flat = FlatParameters(policy)
    stepper = Stepper(flat, adamw([flat.weights], lr=lr, weight_decay=0.0), max_grad_norm=1.0)
    guard = UpdateGuard(flat, MOST_SKIPPED, setup.spec.who, setup.warn) if setup.guarded else None
    try:
        yield Updater(name, policy, stepper, guard, policy, setup.ranks)
    finally:
        for updater in setup.updaters:
            updater.stepper.flat.attach()  # which takes the weights back into its own buffer


@torch.no_grad()
def output_layer(policy: Policy) -> nn.Linear | None:
    """The layer that gives the policy's logits, if a linear one does. Scaling it changes no greedy action."""
    if not isinstance(policy, FlatPolicy):
        return None
    given: list[tuple[nn.Linear, torch.Tensor]] = []
    device = next(policy.parameters()).device
    with contextlib.ExitStack() as hooks:
        for layer in policy.modules():
            if type(layer) is nn.Linear and layer.weight.requires_grad:
                hooks.enter_context(layer.register_forward_hook(lambda own, _, result: given.append((own, result))))
        outputs = policy.outputs(
            {name: torch.as_tensor(zeros, device=device) for name, zeros in policy.blank(2).items()}
        )
    return next((layer for layer, result in given if result is outputs.outputs), None)
