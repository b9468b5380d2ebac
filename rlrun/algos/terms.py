"""A loss and its named terms: checking them, reading them as numbers, and finding the one at fault."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.guards.updates import MODEL_TERMS, TOTAL

Losses = dict[str, float]  # the terms as numbers, and the loss itself under TOTAL


def with_total(loss: Any, terms: Any, source: str, agent: str | None) -> dict[str, Tensor]:
    """Every term and the loss as a scalar tensor. `source` gave them, and is blamed for any other shape."""

    def refused(message: str, hint: str, field: str | None = None) -> Fault:
        return Fault(Diagnostic("loss_invalid", message, hint, source, field, agent))

    if not isinstance(loss, Tensor):
        raise refused(f"the {source}'s loss is a {type(loss).__name__}.", "Keep it a tensor: call no .item() on it.")
    if not isinstance(terms, Mapping):
        raise refused(f"the {source}'s terms are a {type(terms).__name__}.", 'Give a dict, as {"name": tensor}.')
    scalars = {}
    for name, term in {**terms, TOTAL: loss}.items():
        if isinstance(term, int | float):
            term = loss.new_tensor(term)
        if not isinstance(term, Tensor) or term.numel() != 1:
            given = f"has shape {list(term.shape)}" if hasattr(term, "shape") else f"is a {type(term).__name__}"
            raise refused(f"the {name} loss {given}, not one number.", "Take its .mean().", f"loss/{name}")
        scalars[str(name)] = term.reshape(()) if term.ndim else term
    return scalars


@torch.no_grad()
def as_numbers(terms: Mapping[str, Tensor]) -> Losses:
    """In one transfer, since each would wait for a GPU."""
    return dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True))


def term_with_bad_gradient(terms: Mapping[str, Tensor], parameters: Sequence[Tensor]) -> str | None:
    """A user's term whose own gradient is not finite, unless the model spoils that of the usual terms too."""
    bad = []
    for name, term in terms.items():
        if name != TOTAL and term.requires_grad:
            gradients = torch.autograd.grad(term, parameters, retain_graph=True, allow_unused=True)
            if not all(gradient is None or gradient.isfinite().all() for gradient in gradients):
                bad.append(name)
    return bad[0] if bad and not set(bad) & set(MODEL_TERMS) else None
