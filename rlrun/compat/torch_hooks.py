"""Whether torch's layers and optimizers have hooks, which compiled code would not call.

torch has no public way to ask. If a release moves its tables, everything counts as hooked, which only costs time.
"""

from torch import nn
from torch.optim import Optimizer, optimizer


def has_step_hooks(own: Optimizer) -> bool:
    """Its own, or those of all optimizers."""
    tables: list[tuple[object, str]] = [(own, "_optimizer_step_pre_hooks"), (own, "_optimizer_step_post_hooks")]
    tables += [(optimizer, "_global_optimizer_pre_hooks"), (optimizer, "_global_optimizer_post_hooks")]
    return any(getattr(holder, name, True) for holder, name in tables)


def has_call_hooks(layer: nn.Module) -> bool:
    """Before or after its forward pass, or on its backward pass."""
    return any(getattr(layer, name, True) for name in ("_forward_pre_hooks", "_forward_hooks", "_backward_hooks"))
