"""Building a policy's optimizer from its config."""

import inspect
from typing import Any

import torch

from rlrun.config.sections.optim import AdaptiveOptim, CustomOptim, HybridOptim, MomentumOptim, OptimConfig
from rlrun.config.user_code import check_arguments, describe, load_object
from rlrun.errors import UsageError
from rlrun.guards.records import Fault, Record
from rlrun.models.policy import Policy
from rlrun.optim import Hybrid, Lion
from rlrun.optim.parameters import ALL_FROZEN, NO_PARAMETERS, SPENT_GENERATOR, FlatParameters
from rlrun.optim.stepper import Stepper


def build_stepper(optim: OptimConfig, module: torch.nn.Module) -> Stepper:
    parameters = list((module.network if isinstance(module, Policy) else module).parameters())
    if not parameters:
        raise _fault("no_parameters", NO_PARAMETERS, "model")
    if not any(parameter.requires_grad for parameter in parameters):
        raise _fault("all_frozen", ALL_FROZEN, "model")
    flat = FlatParameters(module)
    return Stepper(flat, _optimizer(optim, flat), optim.max_grad_norm)


def _optimizer(optim: OptimConfig, flat: FlatParameters) -> torch.optim.Optimizer:
    if isinstance(optim, CustomOptim):
        return _users_optimizer(optim, list(flat.named.values()))
    assert isinstance(optim, MomentumOptim)
    settings: dict[str, Any] = {
        "lr": optim.lr,
        "betas": tuple(optim.betas),
        "weight_decay": optim.weight_decay,
    }
    # Elementwise optimizers take the whole buffer as one tensor; Hybrid needs each tensor's own norm.
    if not isinstance(optim, AdaptiveOptim):
        return Lion([flat.weights], **settings)
    if isinstance(optim, HybridOptim):
        settings["lion_betas"] = tuple(optim.lion_betas)
        return Hybrid(flat.named.values(), eps=optim.eps, **settings)
    return torch.optim.AdamW([flat.weights], eps=optim.eps, fused=True, **settings)


def _users_optimizer(optim: CustomOptim, parameters: list[torch.nn.Parameter]) -> Any:
    factory = load_object(f"torch.optim:{optim.id}" if optim.id.isidentifier() else optim.id, "optim.id")
    kwargs = {"lr": optim.lr, **optim.kwargs}
    if optim.weight_decay or "weight_decay" in inspect.signature(factory).parameters:
        kwargs["weight_decay"] = optim.weight_decay
    check_arguments(factory, 1, kwargs, "optim")
    try:
        # A list, which an optimizer built from several others can read more than once.
        optimizer = factory(parameters, **kwargs)
    except Exception as error:
        if "empty parameter list" in str(error) or SPENT_GENERATOR in str(error):
            raise _fault("spent_generator", SPENT_GENERATOR, "optimizer") from error
        raise UsageError(f"Building optim.id={optim.id} failed with {describe(error)}.") from error
    if not callable(getattr(optimizer, "step", None)):
        raise UsageError(f"optim.id={optim.id} gave a {type(optimizer).__name__}, which has no step().")
    return optimizer


def _fault(code: str, text: str, source: str) -> Fault:
    cause, _, fix = text.partition(". ")
    return Fault(Record(code, f"{cause[0].lower()}{cause[1:]}.", fix, source, phase="check"))
