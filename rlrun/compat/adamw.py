"""AdamW's step on a flat buffer, without the bookkeeping that costs four times the step itself.

It calls a private kernel of torch's, after a trial against the public step, which is the fallback.
"""

import functools
import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from rlrun.compat.torch_hooks import has_step_hooks


class AdamW(torch.optim.AdamW):
    """torch's own, less the wrappers that hide its methods from torch.compile. Those import the compiler: a second."""

    add_param_group = inspect.unwrap(torch.optim.AdamW.add_param_group)
    state_dict = inspect.unwrap(torch.optim.AdamW.state_dict)
    load_state_dict = inspect.unwrap(torch.optim.AdamW.load_state_dict)
    zero_grad = inspect.unwrap(torch.optim.AdamW.zero_grad)
    step = torch.no_grad()(inspect.unwrap(torch.optim.AdamW.step))


def adamw(parameters: Iterable[Any], **settings: Any) -> torch.optim.AdamW:
    """torch's fused AdamW."""
    return (torch.optim.AdamW if _step_is_patched() else AdamW)(parameters, fused=True, **settings)


def can_step_directly(optimizer: torch.optim.Optimizer, weights: Tensor) -> bool:
    """Whether it is torch's own fused AdamW over the whole buffer, on the CPU."""
    if type(optimizer) not in (AdamW, torch.optim.AdamW) or not weights.is_cpu or _step_is_patched():
        return False
    group = optimizer.param_groups[0]
    return group["params"][0] is weights and group["fused"] and not group["amsgrad"] and _direct_step_is_right()


class DirectStep:
    """The call that `optimizer.step()` ends in, on the optimizer's own state."""

    def __init__(self, optimizer: torch.optim.Optimizer, weights: Tensor, gradients: Tensor) -> None:
        self._optimizer = optimizer
        self._weights = weights
        self._buffers = [weights.detach()], [gradients]
        self._count: Tensor | None = None
        self._count_view: Any = None  # which NumPy increments in a fraction of torch's time

    def __call__(self) -> None:
        optimizer = self._optimizer
        state = optimizer.state[self._weights]
        group = optimizer.param_groups[0]
        if not state or has_step_hooks(optimizer):
            optimizer.step()
            return
        count = state["step"]
        if count is not self._count:  # as after loading a checkpoint
            self._count = count
            self._count_view = count.numpy()
        self._count_view[()] = self._count_view.item() + 1
        beta1, beta2 = group["betas"]
        torch._fused_adamw_(
            *self._buffers,
            [state["exp_avg"]],
            [state["exp_avg_sq"]],
            [],
            [count],
            lr=group["lr"],
            beta1=beta1,
            beta2=beta2,
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=group["maximize"],
        )


def _step_is_patched() -> bool:
    """Whether code from outside torch has replaced or wrapped the step of torch's class."""

    def is_foreign(function: Any) -> bool:
        return not getattr(function, "__globals__", {}).get("__name__", "").startswith("torch.")

    return is_foreign(inspect.unwrap(torch.optim.AdamW.step, stop=is_foreign))


@functools.cache
def _direct_step_is_right() -> bool:
    """The kernel is private, so a release of torch may drop it or change what it takes."""
    try:
        return _trial_steps(direct=True) == _trial_steps(direct=False)
    except (AttributeError, KeyError, RuntimeError, TypeError):
        return False


def _trial_steps(direct: bool) -> list[float]:
    """Three weights after two fused steps."""
    weights = torch.tensor([1.0, -2.0, 3.0], device="cpu")
    weights.grad = gradients = weights / 7
    optimizer = AdamW([weights], 0.1, (0.8, 0.9), 1e-3, 0.2, fused=True)
    optimizer.step()
    if direct:
        DirectStep(optimizer, weights, gradients)()
    else:
        optimizer.step()
    return weights.tolist()
