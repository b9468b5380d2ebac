"""Whether torch's layers and optimizers have hooks, which compiled code would not call.

torch has no public way to ask. If a release moves its tables, everything counts as hooked, which only costs time.
"""

from torch import Tensor, nn
from torch.nn.modules import module
from torch.optim import Optimizer, optimizer


def has_step_hooks(own: Optimizer) -> bool:
    """Its own, those of all optimizers, or a `step` that was set on the instance."""
    return bool(
        "step" in vars(own)
        or getattr(own, "_optimizer_step_pre_hooks", True)
        or getattr(own, "_optimizer_step_post_hooks", True)
        or getattr(optimizer, "_global_optimizer_pre_hooks", True)
        or getattr(optimizer, "_global_optimizer_post_hooks", True)
    )


def has_call_hooks(layer: nn.Module) -> bool:
    """On its forward or backward pass, on those of all layers or on its gradients, or a `forward` set on it."""
    tables = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
    if "forward" in vars(layer) or any(map(_has_gradient_hooks, layer.parameters(recurse=False))):
        return True
    return any(getattr(layer, name, True) or getattr(module, f"_global{name}", True) for name in tables)


def _has_gradient_hooks(parameter: Tensor) -> bool:
    return any(getattr(parameter, name, True) for name in ("_backward_hooks", "_post_accumulate_grad_hooks"))
