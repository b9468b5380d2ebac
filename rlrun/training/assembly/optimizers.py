"""Building a policy's optimizer from its config."""

import inspect
import pkgutil
from collections.abc import Sequence
from typing import Any

import torch

from rlrun.compat.adamw import adamw
from rlrun.config.parts import instantiated
from rlrun.config.sections.optim import AdaptiveOptim, CustomOptim, HybridOptim, MomentumOptim, OptimConfig
from rlrun.config.user_code import check_arguments, describe, load_object
from rlrun.errors import UsageError, did_you_mean
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.guards.updates import own_name
from rlrun.models.policy import Policy
from rlrun.optim import Hybrid, Lion
from rlrun.optim.parameters import ALL_FROZEN, NO_PARAMETERS, SPENT_GENERATOR, FlatParameters
from rlrun.optim.stepper import Stepper


def build_stepper(optim: OptimConfig, module: torch.nn.Module, label: str = "policy") -> Stepper:
    """The optimizer of the `optim` keys over a module's parameters, which optim.part_lr calls `label`."""
    parameters = list((module.network if isinstance(module, Policy) else module).parameters())
    if not parameters:
        raise _fault("no_parameters", NO_PARAMETERS, "model")
    if not any(parameter.requires_grad for parameter in parameters):
        raise _fault("all_frozen", ALL_FROZEN, "model")
    flat = FlatParameters(module)
    optimizer = pkgutil.resolve_name(optim.builder)(optim, flat, _groups(optim, flat, label))
    return Stepper(flat, optimizer, optim.max_grad_norm)


def check_parts(optim: OptimConfig, steppers: Sequence[tuple[str, Stepper]]) -> None:
    """Refuse a name in optim.part_lr that no labelled stepper has a parameter for."""
    names = [f"{label}.{own_name(name)}" for label, stepper in steppers for name in stepper.flat.named]
    for part in optim.part_rates:
        if not any(_is_in(part, name) for name in names):
            steps = [step for name in names for step in name.split(".") if not step.isdecimal()]
            known = [step for step in dict.fromkeys(steps) if step not in ("policy", "weight", "bias")]
            raise UsageError(
                f"optim.part_lr names {part}, but the model's parts are {', '.join(known)}.{did_you_mean(part, known)}"
            )


def _is_in(part: str, parameter: str) -> bool:
    return f".{part}." in f".{parameter}."


def _groups(optim: OptimConfig, flat: FlatParameters, label: str) -> list[dict[str, Any]]:
    """Parameters by their rate, those at optim.lr first. Empty if none has a rate of its own."""
    rates = optim.part_rates
    by_part: dict[str, list[torch.nn.Parameter]] = {"": []}
    for name, parameter in flat.named.items():
        full = f"{label}.{own_name(name)}"
        # The innermost part wins, so that `encoder` can differ from the rest of `actor`.
        parts = sorted(
            (f".{full}.".rindex(f".{part}.") + len(part), len(part), part) for part in rates if _is_in(part, full)
        )
        by_part.setdefault(parts[-1][2] if parts else "", []).append(parameter)
    if len(by_part) == 1:
        return []
    return [{"params": held, "lr": float(rates.get(part, optim.lr))} for part, held in by_part.items() if held]


# Each OptimConfig names one of these as its builder. `groups` is empty if all parameters have one rate.
# Elementwise optimizers then take the whole buffer as one tensor.


def build_adamw(optim: AdaptiveOptim, flat: FlatParameters, groups: Sequence[Any]) -> torch.optim.Optimizer:
    """That of `optim=adamw`."""
    return adamw(groups or [flat.weights], eps=optim.eps, **_settings(optim))


def build_lion(optim: MomentumOptim, flat: FlatParameters, groups: Sequence[Any]) -> torch.optim.Optimizer:
    """That of `optim=lion`."""
    return Lion(groups or [flat.weights], **_settings(optim))


def build_hybrid(optim: HybridOptim, flat: FlatParameters, groups: Sequence[Any]) -> torch.optim.Optimizer:
    """That of `optim=hybrid`, which needs each tensor's own norm."""
    settings: dict[str, Any] = _settings(optim) | {"lion_betas": tuple(optim.lion_betas)}
    return Hybrid(groups or flat.named.values(), eps=optim.eps, **settings)


def _settings(optim: MomentumOptim) -> dict[str, Any]:
    return {"lr": optim.lr, "betas": tuple(optim.betas), "weight_decay": optim.weight_decay}


def build_custom(optim: CustomOptim, flat: FlatParameters, groups: Sequence[Any]) -> Any:
    """The user's optimizer, or one of torch's by its name."""
    factory = load_object(f"torch.optim:{optim.id}" if optim.id.isidentifier() else optim.id, "optim.id")
    kwargs = {"lr": optim.lr, **instantiated(optim.kwargs, "optim.kwargs")}
    if optim.weight_decay or "weight_decay" in inspect.signature(factory).parameters:
        kwargs["weight_decay"] = optim.weight_decay
    check_arguments(factory, 1, kwargs, "optim")
    try:
        # A list, which an optimizer built from several others can read more than once.
        optimizer = factory(list(groups or flat.named.values()), **kwargs)
    except Exception as error:
        if "empty parameter list" in str(error) or SPENT_GENERATOR in str(error):
            raise _fault("spent_generator", SPENT_GENERATOR, "optimizer") from error
        raise UsageError(f"Building optim.id={optim.id} failed with {describe(error)}.") from error
    if not callable(getattr(optimizer, "step", None)):
        raise UsageError(f"optim.id={optim.id} gave a {type(optimizer).__name__}, which has no step().")
    return optimizer


def _fault(code: str, text: str, source: str) -> Fault:
    cause, _, fix = text.partition(". ")
    return Fault(Diagnostic(code, f"{cause[0].lower()}{cause[1:]}.", fix, source, phase="check"))
