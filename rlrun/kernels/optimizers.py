"""A torch optimizer's settings and state as the kernels take them. The state stays where torch keeps it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import optimizer as torch_optimizer

from rlrun.kernels.rules import ADAMW, HYBRID, LION, SEGMENT
from rlrun.optim import Hybrid, Lion
from rlrun.optim.adamw import AdamW
from rlrun.optim.stepper import Stepper

_RULES: dict[type, int] = {AdamW: ADAMW, Lion: LION, Hybrid: HYBRID}
_MOMENTS = ("exp_avg", "exp_avg_sq", "momentum")  # in the order of SEGMENT's fields
_KEPT = {ADAMW: _MOMENTS[:2], LION: _MOMENTS[2:], HYBRID: _MOMENTS}


def is_covered(stepper: Stepper) -> bool:
    """Whether the optimizer is a built-in one, whose step nobody has replaced or hooked into."""
    optimizer = stepper.optimizer
    rule = _RULES.get(type(optimizer))
    if rule is None or "step" in vars(optimizer) or "step" in vars(stepper):
        return False
    hooked = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    if hooked or torch_optimizer._global_optimizer_pre_hooks or torch_optimizer._global_optimizer_post_hooks:
        return False
    groups = optimizer.param_groups
    return rule != ADAMW or not any(group["amsgrad"] or group["maximize"] for group in groups)


class OptimizerState:
    """`segments` hold addresses, so it is read anew for each call: loading a checkpoint replaces the tensors."""

    def __init__(self, stepper: Stepper) -> None:
        optimizer, weights = stepper.optimizer, stepper.flat.weights
        self._rule = rule = _RULES[type(optimizer)]
        self._states: list[dict[str, Any]] = []
        records = []
        for group in optimizer.param_groups:
            lion_betas = group.get("lion_betas", group["betas"])
            settings = float(group["lr"]), group["weight_decay"], group.get("eps", 0.0), *group["betas"], *lion_betas
            for parameter in group["params"]:
                state = optimizer.state[parameter]
                if not state:
                    state.update(self._first_state(parameter))
                start = (parameter.data_ptr() - weights.data_ptr()) // weights.element_size()
                size = parameter.numel()
                if not 0 <= start <= len(weights) - size:
                    raise ValueError("The optimizer holds a parameter that is not the policy's.")
                addresses = [_address(state[name], size) if name in _KEPT[rule] else 0 for name in _MOMENTS]
                records.append((rule, start, size, int(state.get("step", 0)), *addresses, *settings))
                self._states.append(state)
        self.segments = np.array(records, SEGMENT)

    def _first_state(self, parameter: Tensor) -> dict[str, Any]:
        """What the optimizer's first step would begin with."""
        steps = {ADAMW: {"step": torch.zeros((), dtype=torch.float32)}, LION: {}, HYBRID: {"step": 0}}[self._rule]
        return steps | {name: torch.zeros_like(parameter.detach()) for name in _KEPT[self._rule]}  # type: ignore[operator]

    def count(self, steps: int) -> None:
        """Note the steps that a kernel has taken."""
        for state in self._states:
            if self._rule == ADAMW:
                state["step"].numpy()[()] += steps
            elif self._rule == HYBRID:
                state["step"] += steps


def _address(moment: Tensor, size: int) -> int:
    """Kernels write through it, so anything but the expected memory must never reach them."""
    if not (moment.numel() == size and moment.dtype == torch.float32 and moment.is_cpu and moment.is_contiguous()):
        raise ValueError(f"The optimizer's state of shape {list(moment.shape)} does not fit its parameter.")
    return moment.data_ptr()
