"""What fitting a policy to given targets needs: in cloning, in fine-tuning, and for a warm start's critic."""

import contextlib
import math
from collections.abc import Iterator

import torch
from torch import nn

from rlrun.algos.algorithm import Setup
from rlrun.algos.updater import Updater
from rlrun.compat.adamw import adamw
from rlrun.envs.spaces.spec import PolicySpec
from rlrun.guards.diagnostics import Fault
from rlrun.guards.updates import UpdateGuard
from rlrun.models.policy import FlatPolicy, Policy
from rlrun.optim.parameters import FlatParameters
from rlrun.optim.stepper import Stepper

ROWS = 256  # scored at once
WIDE_ELEMENTS = 1_000  # of one observation: images and graphs get smaller minibatches


def minibatch_rows(spec: PolicySpec) -> int:
    """How many rows a supervised update takes."""
    is_wide = sum(math.prod(leaf.shape) for leaf in spec.observations.leaves.values()) > WIDE_ELEMENTS
    return ROWS // 4 if is_wide else ROWS


@contextlib.contextmanager
def side_optimizer(setup: Setup, name: str, lr: float, lr_key: str) -> Iterator[Updater]:
    """A guarded Adam for the policy, for supervised fitting that must leave the algorithm's optimizers as they are."""
    policy = setup.policy
    # Buffers of its own would take two more copies of the weights.
    flat = next((own.stepper.flat for own in setup.updaters if own.module is policy), None) or FlatParameters(policy)
    stepper = Stepper(flat, adamw([flat.weights], lr=lr, weight_decay=0.0), max_grad_norm=1.0)
    most_skipped = next((own.guard.max_skipped for own in setup.updaters if own.guard), 0)
    guard = UpdateGuard(flat, most_skipped, setup.spec.who, setup.warn, lr_key) if setup.guarded else None
    updater = Updater(name, policy, stepper, guard, policy, setup.ranks)
    try:
        yield updater
    except Fault:
        updater.undo()
        raise
    finally:
        for own in setup.updaters:
            own.stepper.flat.attach()  # which takes the weights back into its own buffer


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
