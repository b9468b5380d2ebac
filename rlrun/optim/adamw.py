"""AdamW's step on a flat buffer, without the bookkeeping that costs four times the step itself."""

import torch

from rlrun.optim.parameters import FlatParameters


def can_step_directly(optimizer: torch.optim.Optimizer, flat: FlatParameters) -> bool:
    """Whether it is torch's own fused AdamW over the whole buffer, on the CPU."""
    if type(optimizer) is not torch.optim.AdamW or not flat.weights.is_cpu:
        return False
    group = optimizer.param_groups[0]
    return group["params"][0] is flat.weights and group["fused"] and not group["amsgrad"]


def step_directly(optimizer: torch.optim.Optimizer, flat: FlatParameters) -> None:
    """The call that `optimizer.step()` ends in, on the optimizer's own state."""
    state, group = optimizer.state[flat.weights], optimizer.param_groups[0]
    if not state:
        optimizer.step()
        return
    state["step"].numpy()[()] += 1
    torch._fused_adamw_(
        [flat.weights.detach()],
        [flat.gradients],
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
