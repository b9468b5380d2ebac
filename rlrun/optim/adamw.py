"""AdamW's step on a flat buffer, without the bookkeeping that costs four times the step itself."""

import functools
import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from rlrun.optim.parameters import FlatParameters


class AdamW(torch.optim.AdamW):
    """torch's own, less the wrappers that hide its methods from torch.compile. Those import the compiler: a second."""

    add_param_group = inspect.unwrap(torch.optim.AdamW.add_param_group)
    state_dict = inspect.unwrap(torch.optim.AdamW.state_dict)
    load_state_dict = inspect.unwrap(torch.optim.AdamW.load_state_dict)
    zero_grad = inspect.unwrap(torch.optim.AdamW.zero_grad)
    step = torch.no_grad()(inspect.unwrap(torch.optim.AdamW.step))


def adamw(parameters: Iterable[Any], **settings: Any) -> torch.optim.AdamW:
    """torch's AdamW, fused wherever this release of torch can do that."""
    fused = _trial_steps(direct=False) is not None
    optimizer = AdamW(parameters, fused=fused, **settings)
    if not fused:
        optimizer.register_load_state_dict_post_hook(_unfuse)  # a checkpoint brings its own setting
    return optimizer


def can_step_directly(optimizer: torch.optim.Optimizer, flat: FlatParameters) -> bool:
    """Whether it is torch's own fused AdamW over the whole buffer, on the CPU."""
    if type(optimizer) not in (AdamW, torch.optim.AdamW) or not flat.weights.is_cpu:
        return False
    group = optimizer.param_groups[0]
    return group["params"][0] is flat.weights and group["fused"] and not group["amsgrad"] and _direct_step_is_right()


def step_directly(optimizer: torch.optim.Optimizer, flat: FlatParameters) -> None:
    """The call that `optimizer.step()` ends in, on the optimizer's own state."""
    _call_kernel(optimizer, flat.weights, flat.gradients)


def _call_kernel(optimizer: torch.optim.Optimizer, weights: Tensor, gradients: Tensor) -> None:
    state, group = optimizer.state[weights], optimizer.param_groups[0]
    if not state:
        optimizer.step()
        return
    state["step"].numpy()[()] += 1
    torch._fused_adamw_(
        [weights.detach()],
        [gradients],
        [state["exp_avg"]],
        [state["exp_avg_sq"]],
        [],
        [state["step"]],
        lr=group["lr"],
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        weight_decay=group["weight_decay"],
        eps=group["eps"],
        amsgrad=False,
        maximize=group["maximize"],
    )


def _direct_step_is_right() -> bool:
    """The kernel is private, so a release of torch may drop it or change what it takes."""
    own = _trial_steps(direct=True)
    return own is not None and own == _trial_steps(direct=False)


@functools.cache
def _trial_steps(direct: bool) -> list[float] | None:
    """Three weights after two fused steps, or None if those fail."""
    weights = torch.tensor([1.0, -2.0, 3.0], device="cpu")
    weights.grad = gradients = weights / 7
    try:
        optimizer = AdamW([weights], 0.1, (0.8, 0.9), 1e-3, 0.2, fused=True)
        optimizer.step()
        if direct:
            _call_kernel(optimizer, weights, gradients)
        else:
            optimizer.step()
    except (AttributeError, KeyError, RuntimeError, TypeError):
        return None
    return weights.tolist()


def _unfuse(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        group["fused"] = False
