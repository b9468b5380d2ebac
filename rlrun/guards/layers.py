"""Checks of a network's layers, parameters and outputs, and of the optimizer that holds them."""

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.guards.updates import own_name
from rlrun.optim.stepper import Stepper
from rlrun.seeding import own_globals

_TRAINING_ONLY = tuple(getattr(nn, name) for name in nn.modules.__all__ if "Dropout" in name or "BatchNorm" in name)
REMEMBER = (
    "For memory, set model.memory=gru or lstm on a built-in model, or give your module a memory_size and pass its "
    "state through forward(obs, memory)."
)


@contextlib.contextmanager
def layer_outputs(network: nn.Module) -> Iterator[list[tuple[str, list[Tensor]]]]:
    """Collects each layer's description and floating-point outputs, in the order that they are computed."""
    seen: list[tuple[str, list[Tensor]]] = []

    def note(label: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        seen.append((label, _floats(output)))

    with contextlib.ExitStack() as hooks:
        for label, layer in _labelled(network):
            hooks.enter_context(layer.register_forward_hook(functools.partial(note, label)))
        yield seen


def _floats(output: Any) -> list[Tensor]:
    if isinstance(output, tuple | list):
        return [tensor for item in output for tensor in _floats(item)]
    return [output.detach().clone()] if isinstance(output, Tensor) and output.is_floating_point() else []


def layer_records(
    network: nn.Module, forward: Callable[[int], Any], rows: int, agent: str | None
) -> Iterator[Diagnostic]:
    """Layers that would make the policy differ between acting and updating.

    `forward(n)` gives the log-probabilities of the first n of a batch's `rows`.
    """
    passes = []
    results = []
    for count in (rows, rows, (rows + 1) // 2):
        with layer_outputs(network) as outputs, torch.no_grad():
            results.append(forward(count))
        passes.append(outputs)
    unsteady = _differing(passes[0], passes[1], 1e-8)
    by_batch = not unsteady and not _agree(results[0], results[2], 1e-3)  # it uses the statistics of its batch
    if by_batch:
        unsteady = _differing(passes[0], passes[2], 1e-3)
    idle: list[str] = []
    for name, layer in network.named_modules():
        if isinstance(layer, _TRAINING_ONLY) and getattr(layer, "p", None) != 0:
            (idle if getattr(layer, "track_running_stats", True) else unsteady).append(
                f"{own_name(name)} ({type(layer).__name__})"
            )
    if unsteady and not _repeats_when_seeded(lambda: forward(rows)) and (kept := _kept_state(network, rows)):
        message = (
            f"the model keeps state between calls, in {kept}, which mixes episodes and env copies, so updates score "
            "another policy than acted."
        )
        yield Diagnostic("policy_not_repeatable", message, REMEMBER, "model", kept, agent)
    elif unsteady:
        message = f"{unsteady[0]} gives different outputs for one input, so updates score another policy than acted."
        remove = "its randomness or moving state"
        if by_batch:
            message = f"{message} Its output changes with the other rows of the batch."
            remove = "the mean, norm or softmax over dimension 0, in that layer or before it"
        hint = f"Remove {remove}; to normalise, use LayerNorm."
        yield Diagnostic("policy_not_repeatable", message, hint, "model", unsteady[0], agent)
    if idle:
        message = f"{_some(idle)} will do nothing: policies stay in eval mode, so that updates score what acted."
        hint = "Remove dropout; replace batch norm by LayerNorm."
        yield Diagnostic("layer_inactive", message, hint, "model", idle[0], agent)


@torch.no_grad()
def _repeats_when_seeded(forward: Callable[[], Tensor]) -> bool:
    results = []
    for _ in range(2):
        with own_globals(0):
            results.append(forward())
    return torch.equal(*results)


def _kept_state(network: nn.Module, rows: int | None = None) -> str | None:
    """An attribute that holds a recurrent layer's state, or else something for each of the last batch's `rows`."""
    widths = {layer.hidden_size for layer in network.modules() if isinstance(layer, nn.RNNBase | nn.RNNCellBase)}
    for name, layer in network.named_modules():
        for key, value in [*vars(layer).items(), *layer.named_buffers(recurse=False)]:
            if key.startswith("_flat_weights") or isinstance(value, nn.Parameter):
                continue
            if any(one.ndim > 1 and (one.shape[-1] in widths or len(one) == rows) for one in _floats(value)):
                return own_name(f"{name}.{key}")
    return None


def blame_kept_state(network: nn.Module, record: Diagnostic) -> None:
    """A state that is kept from one call breaks the next, on a batch of another size or in a second backward pass."""
    if not hasattr(network, "memory_size") and (kept := _kept_state(network)):
        record.hint = f"The model keeps a recurrent state between calls, in {kept}. {REMEMBER}"


def _differing(
    first: Sequence[tuple[str, list[Tensor]]], second: Sequence[tuple[str, list[Tensor]]], tolerance: float
) -> list[str]:
    return [
        label
        for (label, ones), (_, others) in zip(first, second, strict=False)
        if not all(_agree(a, b, tolerance) for a, b in zip(ones, others, strict=False))
    ]


def _agree(whole: Tensor, part: Tensor, tolerance: float) -> bool:
    """Whether `part` is the first rows of `whole`. Tensors that are not batch-first cannot be compared."""
    whole = whole[: len(part)] if whole.ndim and part.ndim else whole
    return whole.shape != part.shape or torch.allclose(whole, part, max(tolerance, 1e-5), tolerance, equal_nan=True)


def gradient_records(
    network: nn.Module, log_probs: Tensor, values: Tensor | None, agent: str | None, strict: bool
) -> Iterator[Diagnostic]:
    """One backward pass: which parameters it does not reach. With `strict`, a non-finite gradient is a fault."""
    named = {own_name(name): p for name, p in network.named_parameters() if p.requires_grad}
    by_actions, by_value = (_gradients(outputs, named, agent) for outputs in (log_probs, values))
    unreached = [name for name in named if name not in by_actions and name not in by_value]
    if not by_actions:
        unreached = unreached or list(named)  # those that the value alone reaches
        message = (
            "the model's logits or action means are cut off from its parameters: "
            f"{_some(unreached)} get no gradient from them."
        )
        hint = "Remove .detach(), .item(), .numpy(), torch.tensor(...) or no_grad between those layers and the output."
        raise Fault(Diagnostic("no_gradient", message, hint, "model", unreached[0], agent))
    # Without a critic, a model's value head is unused by design.
    if unreached and (values is not None or not getattr(network, "ignores_value", False)):
        hint = "Use those layers in forward() without .detach(), or freeze them with requires_grad_(False)."
        yield Diagnostic(
            "no_gradient",
            f"{_some(unreached)} get no gradient, and will not learn.",
            hint,
            "model",
            unreached[0],
            agent,
        )
    bad = [
        name for found in (by_actions, by_value) for name, gradient in found.items() if not gradient.isfinite().all()
    ]
    if bad and strict:
        hint = f"Look near {bad[-1]} for a root, log, norm or division at 0; an epsilon inside it usually helps."
        raise Fault(
            Diagnostic(
                "gradient_not_finite",
                f"the gradient of {bad[-1]} is not finite.",
                hint,
                "model",
                bad[-1],
                agent,
            )
        )


def _gradients(outputs: Tensor | None, named: dict[str, nn.Parameter], agent: str | None) -> dict[str, Tensor]:
    if outputs is None or not outputs.requires_grad:
        return {}
    try:
        found = torch.autograd.grad(outputs.sum(), list(named.values()), retain_graph=True, allow_unused=True)
    except RuntimeError as error:
        message = f"the backward pass raised: {str(error).partition('. ')[0]}."
        hint = "Avoid changing a layer's output in place."
        raise Fault(
            Diagnostic("model_raised", message, hint, "model", agent=agent, details=traceback.format_exc())
        ) from error
    return {name: gradient.to_dense() for name, gradient in zip(named, found, strict=True) if gradient is not None}


def optimizer_records(stepper: Stepper, agent: str | None) -> Iterator[Diagnostic]:
    """A warning if the optimizer lacks some of the parameters. Raises a Fault if it lacks all."""
    held = {id(p) for group in stepper.groups() for p in group["params"]}
    missing = [own_name(name) for name, p in stepper.flat.named.items() if id(p) not in held]
    if missing and id(stepper.flat.weights) not in held and stepper.groups():
        hint = "In the optimizer of optim.id, pass on every parameter that it is given, not copies."
        record = Diagnostic(
            "not_optimized",
            f"the optimizer does not hold {_some(missing)}.",
            hint,
            "optimizer",
            missing[0],
            agent,
        )
        if len(missing) == len(stepper.flat.named):
            raise Fault(record)
        yield record


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def first_bad_output(network: nn.Module, forward: Callable[[], Any]) -> str | None:
    """The first layer whose output is NaN or inf during `forward`."""
    with layer_outputs(network) as outputs, torch.no_grad():
        forward()
    return next((label for label, tensors in outputs if not all(t.isfinite().all() for t in tensors)), None)


def first_bad_gradient(network: nn.Module, backward: Callable[[], Any]) -> str | None:
    """Where a backward pass first meets NaN or inf: just after a layer's output, or inside a layer."""
    found: list[str] = []

    def note(place: str, gradient: Tensor) -> None:
        if not gradient.isfinite().all():
            found.append(place)

    def watch(label: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.requires_grad:
            output.register_hook(functools.partial(note, f"in what is computed from the output of {label}"))

    with contextlib.ExitStack() as hooks:
        for label, layer in _labelled(network):
            hooks.enter_context(layer.register_forward_hook(functools.partial(watch, label)))
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                hooks.enter_context(parameter.register_hook(functools.partial(note, f"at {own_name(name)}")))
        backward()
    return found[0] if found else None


def _labelled(network: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for name, layer in network.named_modules():
        own = own_name(name)
        kind = type(layer).__name__
        yield f"{kind}.forward" if own in ("", "model") else f"{own} ({kind})", layer


def output_record(policy: nn.Module, field: str, value: float, agent: str | None) -> Diagnostic:
    """`field`, the action or the value, came out as NaN or inf from inputs that had passed their checks."""
    message = f"the model produced {'NaN' if np.isnan(value) else value} for its {field}, from a finite observation."
    hint = "Look for a log, root, division or exp in the model."
    if not getattr(policy, "normalizers", None):
        hint += " For large inputs, set model.normalize_obs=true."
    broken = [name for name, parameter in policy.named_parameters() if not parameter.isfinite().all()]
    if broken:
        field = own_name(broken[0])
        hint = "Check how it is initialised, or loaded."
        message = f"the model's parameter {field} holds NaN or inf."
    return Diagnostic("model_not_finite", message, hint, "model", field, agent)
