"""Driving any optimizer on flat parameters: clipping, the learning rate and state."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rlrun.compat.adamw import DirectStep, can_step_directly
from rlrun.optim.parameters import FlatParameters, norm_of, quick_view


class Stepper:
    """Any optimizer on flat parameters, whether it is torch's, rlrun's or a user's."""

    def __init__(self, flat: FlatParameters, optimizer: torch.optim.Optimizer, max_grad_norm: float | None) -> None:
        self.flat = flat
        self.optimizer = optimizer
        self.max_grad_norm = max_grad_norm
        # A user's optimizer may be built from others, which hold the real rates and state.
        values = [list(v.values()) if isinstance(v, dict) else v for v in vars(optimizer).values()]
        held = [item for v in values for item in (v if isinstance(v, list | tuple) else [v])]
        self.optimizers = [item for item in (optimizer, *held) if isinstance(item, torch.optim.Optimizer)]
        self.optimizers = [item for item in self.optimizers if "param_groups" in vars(item)] or [optimizer]
        self._stateful = [item for item in self.optimizers if hasattr(item, "state_dict")]
        inherited = torch.optim.Optimizer.state_dict
        if optimizer not in self.optimizers and getattr(type(optimizer), "state_dict", inherited) is not inherited:
            self._stateful.append(optimizer)  # it has no groups of its own, but may count its steps
        self.peak_rates = [group.get("lr", 0.0) for group in self.groups()]
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        self.needs_closure = closure is not None and closure.default is inspect.Parameter.empty
        self.foreign = not type(optimizer).__module__.startswith(("torch.optim.", "rlrun."))
        self.overflows = 0
        is_direct = can_step_directly(optimizer, flat.weights)
        self._direct = DirectStep(optimizer, flat.weights, flat.gradients) if is_direct else None
        self.gradients = quick_view(flat.gradients)

    def groups(self) -> list[dict[str, Any]]:
        """The parameter groups of the optimizer, and of those that it is built from."""
        return [group for optimizer in self.optimizers for group in getattr(optimizer, "param_groups", ())]

    def set_rate(self, factor: float) -> float:
        """Set every group to `factor` of its peak rate, and return the first one's."""
        for group, peak in zip(self.groups(), self.peak_rates, strict=True):
            group["lr"] = peak * factor
        return float(self.peak_rates[0] * factor) if self.peak_rates else 0.0

    @np.errstate(all="ignore")  # a NaN or inf is for the guards to report
    def clip(self) -> float:
        """Scale the gradients down to the limit. Returns their norm before, not finite if they are unusable."""
        gradients = self.gradients
        norm = norm_of(gradients)
        if self.max_grad_norm is None:
            return norm
        if math.isinf(norm):
            # Finite gradients whose squares overflow float32 would otherwise be scaled to zero.
            wide = self.flat.gradients.double()
            norm = wide.norm().item()
            if math.isfinite(norm):
                self.overflows += 1
                self.flat.gradients.copy_(wide * (self.max_grad_norm / norm))
        elif norm > self.max_grad_norm:
            gradients *= self.max_grad_norm / norm
        return norm

    def step(self, closure: Callable[[], float]) -> None:
        """One step. Only an optimizer that requires a closure gets it."""
        if self._direct:
            self._direct()
        elif self.needs_closure:
            self.optimizer.step(closure)
        else:
            self.optimizer.step()
        if self.foreign:
            self.flat.attach()

    def state_dict(self) -> dict[str, Any]:
        """The state of each optimizer that has one."""
        states = [optimizer.state_dict() for optimizer in self._stateful]
        return {"optimizers": states, "overflows": self.overflows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Settings that the state lacks stay as they were built."""
        built = self.groups()
        for optimizer, stored in zip(self._stateful, state["optimizers"], strict=False):
            optimizer.load_state_dict(stored)
        for group, settings in zip(self.groups(), built, strict=True):
            group.update(settings | group)  # a checkpoint leaves out settings that are functions or other objects
        self.overflows = state["overflows"]
