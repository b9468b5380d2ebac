"""Guards around a policy's updates: skipping bad ones, and catching an optimizer that ruins the weights."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlrun.guards.diagnostics import Diagnostic, Fault, Warn
from rlrun.guards.values import spell
from rlrun.optim.parameters import FlatParameters, norm_of, quick_view

# An iteration that moves the average weight by this much, and by this many times its size, has destroyed it.
EXPLODED = 100.0
TOTAL = "total"  # the name under which the loss itself stands among its terms
MODEL_TERMS = ("value", "q", "policy", "entropy")  # those that only the model's outputs can spoil


def first_bad_term(terms: Mapping[str, float]) -> str | None:
    """The term to blame for a loss that is not finite."""
    if math.isfinite(terms[TOTAL] + terms.get("entropy", 0.0)):
        return None
    order = [*(name for name in MODEL_TERMS if name in terms), *(name for name in terms if name != TOTAL), TOTAL]
    return next(name for name in order if not math.isfinite(terms[name]))


def own_name(parameter: str) -> str:
    """A parameter's or layer's name as its author knows it, without the modules that rlrun puts around it."""
    return parameter.removeprefix("network.").removeprefix("model.")


class UpdateGuard:
    """Watches the updates of one optimizer, and keeps the weights from before the iteration."""

    def __init__(
        self, flat: FlatParameters, max_skipped: int, agent: str | None, warn: Warn, lr_key: str = "optim.lr"
    ) -> None:
        self.lr_key = lr_key
        self.flat = flat
        self.max_skipped = max_skipped
        self.agent = agent
        self.warn = warn
        self.weights = quick_view(flat.weights)
        self.good_weights = quick_view(flat.weights.clone())
        self.skipped = 0

    def begin(self) -> None:
        """Note the weights, before an iteration's first step."""
        self.good_weights[:] = self.weights

    def skip(self, terms: Mapping[str, float], culprit: str | None, evidence: Callable[[], dict[str, Any]]) -> None:
        """Count an update whose loss or gradient is not finite, and stop the run after too many.

        `culprit` is the term whose own gradient is not finite, if that is known.
        """
        self.movement(evidence)
        self.skipped += 1
        record = self._cause(terms, culprit)
        if self.skipped > self.max_skipped:
            record.before = f"{self.skipped} updates were skipped, more than guards.max_skipped_updates"
            raise Fault(record, evidence())
        message = f"an update was skipped: {record.message}"
        hint = f"{record.hint} The run stops past guards.max_skipped_updates={self.max_skipped}."
        self.warn(Diagnostic("update_skipped", message, hint, record.source, record.field, self.agent))

    def _cause(self, terms: Mapping[str, float], culprit: str | None) -> Diagnostic:
        parameter = self.flat.first_not_finite(gradients=True)
        field = parameter and own_name(parameter)
        if term := first_bad_term(terms):
            message = f"the {term} loss is {spell(terms[term])}"
            message += f", and so is the gradient of {field}." if field else "."
            if term not in MODEL_TERMS:
                hint = f"Look for a log, root, division or exp, or a mean over nothing, where {term} is computed."
                return Diagnostic("loss_not_finite", message, hint, "objective", f"loss/{term}", self.agent)
            hint = f"Look for a log, root, division or exp in the model that can overflow, or lower {self.lr_key}."
            return Diagnostic("loss_not_finite", message, hint, "model", field or f"loss/{term}", self.agent)
        if culprit:
            message = f"the {culprit} loss is finite, but its gradient is not."
            hint = f"Look in {culprit} for a root, log, norm or division at 0; an epsilon inside it usually helps."
            return Diagnostic("gradient_not_finite", message, hint, "objective", f"loss/{culprit}", self.agent)
        if field is None:
            message = "the gradient's norm overflows float32."
            hint = "Set optim.max_grad_norm, which survives this."
        else:
            message = f"the gradient of {field} is not finite, though the loss is."
            hint = f"Look near {field} for a root, log, norm or division at 0; an epsilon inside it usually helps."
        return Diagnostic("gradient_not_finite", message, hint, "model", field, self.agent)

    @np.errstate(all="ignore")  # an overflow gets a message of its own
    def movement(self, evidence: Callable[[], dict[str, Any]]) -> float:
        """How far the weights have moved since `begin`, relative to their size. Stops if they are ruined."""
        distance = norm_of(self.weights - self.good_weights)
        ratio = distance / max(norm_of(self.good_weights), 1.0)
        typical = distance / math.sqrt(len(self.weights))
        if not (typical < EXPLODED or ratio < EXPLODED):
            parameter = self.flat.first_not_finite(gradients=False)
            if parameter:
                message = f"the optimizer's step made {own_name(parameter)} non-finite, from finite gradients."
                hint = f"Lower {self.lr_key}; in an optimizer of your own, look for a division by zero."
                record = Diagnostic("weights_not_finite", message, hint, "optimizer", own_name(parameter), self.agent)
            else:
                message = f"the optimizer moved the weights by {spell(typical)} each in one iteration."
                hint = f"{self.lr_key} is far too high: usual rates lie between 1e-5 and 1e-2."
                hint += " Check optim.weight_decay too." * (self.lr_key == "optim.lr")
                record = Diagnostic("weights_exploded", message, hint, "optimizer", self.lr_key, self.agent)
            raise Fault(record, evidence())
        return ratio

    def restore(self) -> None:
        """Put back the weights that `begin` noted."""
        self.weights[:] = self.good_weights
