"""A torch optimizer's settings and state as the kernels take them. The state stays where torch keeps it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import optimizer as torch_optimizer

from rlrun.kernels.rules import ADAMW, HYBRID, LION, SEGMENT, SETTINGS
from rlrun.optim import Hybrid, Lion
from rlrun.optim.adamw import AdamW
from rlrun.optim.stepper import Stepper

_RULES: dict[type, int] = {AdamW: ADAMW, Lion: LION, Hybrid: HYBRID}
_MOMENTS = ("exp_avg", "exp_avg_sq", "momentum")  # in the order of SEGMENT's fields
_KEPT = {ADAMW: _MOMENTS[:2], LION: _MOMENTS[2:], HYBRID: _MOMENTS}
_TENSORS = _KEPT | {ADAMW: (*_KEPT[ADAMW], "step")}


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
    def __init__(self, stepper: Stepper) -> None:
        self.stepper = stepper
        self._rule = _RULES[type(stepper.optimizer)]
        self._addresses: list[int] = []
        self._alive: list[Tensor] = []  # so that no other tensor can come to have one of those addresses
        self._states: list[dict[str, Any]] = []
        self._steps: list[np.ndarray] = []  # views of AdamW's counts
        self._segments = np.empty(0, SEGMENT)

    def segments(self) -> np.ndarray:
        """They hold addresses, so ask anew for each call: loading a checkpoint replaces the tensors."""
        optimizer = self.stepper.optimizer
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._states = [optimizer.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, self._states, strict=True):
            if not state:
                state.update(self._first_state(parameter))
        tensors = parameters + [state[name] for name in _TENSORS[self._rule] for state in self._states]
        addresses = [tensor.data_ptr() for tensor in tensors]
        if addresses != self._addresses:
            self._segments = np.array(list(map(self._segment, parameters, self._states)), SEGMENT)
            self._steps = [state["step"].numpy() for state in self._states if self._rule == ADAMW]
            self._addresses, self._alive = addresses, [tensor.detach() for tensor in tensors]
        self._segments["steps"] = self._steps or [state.get("step", 0) for state in self._states]
        settings, first = self._segments[SETTINGS], 0
        for group in optimizer.param_groups:
            betas = *group["betas"], *group.get("lion_betas", group["betas"])
            stop = first + len(group["params"])
            settings[first:stop] = float(group["lr"]), group["weight_decay"], group.get("eps", 0.0), *betas
            first = stop
        return self._segments

    def _segment(self, parameter: Tensor, state: dict[str, Any]) -> tuple[float, ...]:
        """Without its count of steps and its settings."""
        weights, size = self.stepper.flat.weights, parameter.numel()
        start = (parameter.data_ptr() - weights.data_ptr()) // weights.element_size()
        if not 0 <= start <= len(weights) - size:
            raise ValueError("The optimizer holds a parameter that is not the policy's.")
        addresses = [_address(state[name], size) if name in _KEPT[self._rule] else 0 for name in _MOMENTS]
        return self._rule, start, size, 0, *addresses, *[0.0] * len(SETTINGS)

    def _first_state(self, parameter: Tensor) -> dict[str, Any]:
        """What the optimizer's first step would begin with."""
        steps = {ADAMW: {"step": torch.zeros((), dtype=torch.float32)}, LION: {}, HYBRID: {"step": 0}}[self._rule]
        return steps | {name: torch.zeros_like(parameter.detach()) for name in _KEPT[self._rule]}  # type: ignore[operator]

    def count(self, steps: int) -> None:
        """Note the steps that a kernel has taken."""
        for view in self._steps:
            view[()] = view.item() + steps
        for state in self._states if self._rule == HYBRID else ():
            state["step"] += steps


def _address(moment: Tensor, size: int) -> int:
    """Kernels write through it, so anything but the expected memory must never reach them."""
    if not (moment.numel() == size and moment.dtype == torch.float32 and moment.is_cpu and moment.is_contiguous()):
        raise ValueError(f"The optimizer's state of shape {list(moment.shape)} does not fit its parameter.")
    return moment.data_ptr()
