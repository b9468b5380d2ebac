"""Checking what an optimizer is given, and laying parameters out in one buffer."""

import inspect
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

SPENT_GENERATOR = (
    "The optimizer got a generator of parameters that was already used up. model.parameters() can be read "
    "only once: make a list of it first, or call it again for each optimizer."
)
NO_PARAMETERS = (
    "The model has no parameters. Assign its layers to attributes in __init__, and keep several in an "
    "nn.ModuleList or nn.Sequential, not in a plain list."
)
ALL_FROZEN = (
    "Every parameter of the model is frozen (requires_grad is False). Call requires_grad_(True) on the "
    "layers that should learn."
)
DOT_LIMIT = 2**30  # torch's dot on a GPU refuses 2**31 elements or more


def listed(params: Iterable[Any]) -> list[Any]:
    """Parameters, or groups of them, read once into lists. Raises ValueError when nothing could learn."""
    if isinstance(params, torch.Tensor | nn.Module):
        raise TypeError("Give the optimizer model.parameters(), a list of tensors or a list of groups.")
    items = _read(params)
    tensors = items
    if items and isinstance(items[0], dict):
        items = [{**group, "params": _read(group["params"])} for group in items]
        tensors = [tensor for group in items for tensor in group["params"]]
    if not tensors:
        raise ValueError(NO_PARAMETERS)
    if not any((item[1] if isinstance(item, tuple) else item).requires_grad for item in tensors):
        raise ValueError(ALL_FROZEN)
    return items


def _read(params: Any) -> list[Any]:
    if inspect.isgenerator(params) and inspect.getgeneratorstate(params) == inspect.GEN_CLOSED:
        raise ValueError(SPENT_GENERATOR)
    return [params] if isinstance(params, torch.Tensor) else list(params)


def check_settings(lr: float, weight_decay: float, *betas: tuple[float, float]) -> None:
    """Raise ValueError for a negative rate or decay, or for betas outside [0, 1)."""
    if not (lr >= 0 and weight_decay >= 0):
        raise ValueError(f"lr and weight_decay must be at least 0, not {lr} and {weight_decay}.")
    for pair in betas:
        if len(pair) != 2 or not all(0 <= beta < 1 for beta in pair):
            raise ValueError(f"betas must be two numbers from 0 to below 1, not {pair}.")


def quick_view(buffer: torch.Tensor) -> Any:
    """A CPU tensor as an array, since NumPy's calls take a quarter of the time of torch's. Any other as it is."""
    return buffer.detach().numpy() if buffer.is_cpu else buffer.detach()


def norm_of(vector: Any) -> float:
    """The Euclidean norm of a flat array or tensor of any length."""
    if len(vector) <= DOT_LIMIT:
        return math.sqrt(vector.dot(vector))
    return math.hypot(*(norm_of(vector[start : start + DOT_LIMIT]) for start in range(0, len(vector), DOT_LIMIT)))


class FlatParameters:
    """A module's trainable parameters as views of one buffer, and their gradients as views of another.

    A norm, a finiteness check, an all-reduce or an elementwise optimizer step is then one operation.
    """

    def __init__(self, module: nn.Module) -> None:
        self.named = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.weights = nn.Parameter(torch.cat([p.detach().reshape(-1) for p in self.named.values()]))
        self.gradients = self.weights.grad = torch.zeros_like(self.weights)
        sizes = [p.numel() for p in self.named.values()]
        pieces = zip(self.named.values(), self.weights.detach().split(sizes), self.gradients.split(sizes), strict=True)
        self._views = [(p, weights.view(p.shape), gradients.view(p.shape)) for p, weights, gradients in pieces]
        self.attach()

    def attach(self) -> None:
        """Point the parameters at the buffers again, after code that may have replaced `.data` or `.grad`."""
        self.weights.grad = self.gradients
        for parameter, weights, gradients in self._views:
            if parameter.data_ptr() != weights.data_ptr():
                parameter.data = weights.copy_(parameter.data)
            if parameter.grad is not gradients:
                parameter.grad = gradients

    def first_not_finite(self, gradients: bool) -> str | None:
        """The name of a parameter with a NaN or inf. For gradients it is the last, as they flow backwards."""
        items = reversed(self.named.items()) if gradients else self.named.items()
        for name, parameter in items:
            values = parameter.grad if gradients else parameter
            if values is not None and not values.isfinite().all():
                return name
        return None
