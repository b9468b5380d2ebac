"""The steps of AdamW, Lion and the hybrid as kernels, on the flat buffers and the torch optimizer's own state."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.compat.adamw import AdamW
from rlrun.compat.torch_hooks import has_step_hooks
from rlrun.kernels.compiler import kernel
from rlrun.kernels.matmul import Pointer, at, floats_at
from rlrun.kernels.mlp import offset_of
from rlrun.optim import Hybrid, Lion
from rlrun.optim.stepper import Stepper

ADAMW, LION, HYBRID = range(3)
SETTINGS = ["lr", "weight_decay", "eps", "beta1", "beta2", "lion_beta1", "lion_beta2"]
# One tensor as the optimizer knows it. Its state is given by address, since each part is a tensor of its own.
SEGMENT = np.dtype(
    [(name, np.intp) for name in ("rule", "start", "size", "steps", "exp_avg", "exp_avg_sq", "momentum")]
    + [(name, np.float64) for name in SETTINGS]
)
_ZERO = np.float32(0)
_ONE = np.float32(1)
_TINY = np.finfo(np.float32).tiny
_RULES: dict[type, int] = {AdamW: ADAMW, Lion: LION, Hybrid: HYBRID}
_MOMENTS = ("exp_avg", "exp_avg_sq", "momentum")  # in the order of SEGMENT's fields
_KEPT = {ADAMW: _MOMENTS[:2], LION: _MOMENTS[2:], HYBRID: _MOMENTS}
_TENSORS = _KEPT | {ADAMW: (*_KEPT[ADAMW], "step")}


def is_covered(stepper: Stepper) -> bool:
    """Whether the optimizer is a built-in one, whose step nobody has replaced or hooked into."""
    optimizer = stepper.optimizer
    rule = _RULES.get(type(optimizer))
    if rule is None or "step" in vars(stepper) or has_step_hooks(optimizer):
        return False
    groups = optimizer.param_groups
    return rule != ADAMW or not any(group["amsgrad"] or group["maximize"] for group in groups)


class OptimizerState:
    """A built-in optimizer's settings and state as the kernels take them. The state stays where torch keeps it."""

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
            self._addresses = addresses
            self._alive = [tensor.detach() for tensor in tensors]
        self._segments["steps"] = self._steps or [state.get("step", 0) for state in self._states]
        settings = self._segments[SETTINGS]
        first = 0
        for group in optimizer.param_groups:
            betas = *group["betas"], *group.get("lion_betas", group["betas"])
            stop = first + len(group["params"])
            settings[first:stop] = float(group["lr"]), group["weight_decay"], group.get("eps", 0.0), *betas
            first = stop
        return self._segments

    def _segment(self, parameter: Tensor, state: dict[str, Any]) -> tuple[float, ...]:
        """Without its count of steps and its settings."""
        start = offset_of(parameter, parameter.shape, self.stepper.flat.weights)
        size = parameter.numel()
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


@kernel
def norm_of(values: Pointer, size: int) -> float:
    """The Euclidean norm."""
    total = _ZERO
    for i in range(size):
        total += values[i] * values[i]
    return math.sqrt(float(total))


@kernel
def take_step(segment: Any, parameters: Pointer, gradients: Pointer, scale: float) -> None:
    """One step on the gradients times `scale`. They are used up."""
    weights = at(parameters, segment.start)
    gradient = at(gradients, segment.start)
    size = segment.size
    segment.steps += 1
    factor = np.float32(scale)
    for i in range(size):
        gradient[i] *= factor
    adam_norm = 0.0 if segment.rule == LION else _adam_direction(segment, gradient, segment.rule == ADAMW)
    if segment.rule != ADAMW:
        _lion_direction(segment, gradient)
    # A vector of signs has a norm of at least 1 unless it is all zero.
    length = adam_norm / max(norm_of(gradient, size), 1.0) if segment.rule == HYBRID else 1.0
    kept = np.float32(1 - segment.lr * segment.weight_decay)
    rate = np.float32(segment.lr * length)
    for i in range(size):
        weights[i] = weights[i] * kept - rate * gradient[i]


@kernel
def _adam_direction(segment: Any, gradient: Pointer, replace: bool) -> float:
    """Advances the moments. Returns the direction's norm; with `replace`, it takes the gradient's place."""
    mean = floats_at(segment.exp_avg)
    square = floats_at(segment.exp_avg_sq)
    rate1 = np.float32(1 - segment.beta1)
    rate2 = np.float32(1 - segment.beta2)
    beta2 = np.float32(segment.beta2)
    eps = np.float32(segment.eps)
    unbias1 = np.float32(1 / (1 - segment.beta1 ** float(segment.steps)))
    unbias2 = np.float32(1 / math.sqrt(1 - segment.beta2 ** float(segment.steps)))
    total = _ZERO
    for i in range(segment.size):
        given = gradient[i]
        first = mean[i] + rate1 * (given - mean[i])
        # A dead unit's mean would stay subnormal for ever, and many CPUs are slow on such numbers.
        first = _ZERO if abs(first) < _TINY else first
        second = beta2 * square[i] + rate2 * given * given
        direction = unbias1 * first / (np.sqrt(second) * unbias2 + eps)
        mean[i] = first
        square[i] = second
        gradient[i] = direction if replace else given
        total += direction * direction
    return math.sqrt(float(total))


@kernel
def _lion_direction(segment: Any, gradient: Pointer) -> None:
    """Advances the momentum, and puts the signs in the gradient's place."""
    momentum = floats_at(segment.momentum)
    rate1 = np.float32(1 - segment.lion_beta1)
    rate2 = np.float32(1 - segment.lion_beta2)
    for i in range(segment.size):
        gap = gradient[i] - momentum[i]
        blend = momentum[i] + rate1 * gap
        momentum[i] += rate2 * gap
        gradient[i] = _ONE if blend > _ZERO else -_ONE if blend < _ZERO else _ZERO
