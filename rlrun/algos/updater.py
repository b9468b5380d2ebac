"""An optimizer with all that the loop gives it (clipping, guards, ranks and metrics), and target networks."""

import copy
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.algos.ranks import Ranks
from rlrun.algos.terms import Losses, as_numbers, term_with_bad_gradient, with_total
from rlrun.guards.diagnostics import Diagnostic, Fault
from rlrun.guards.exceptions import raised
from rlrun.guards.updates import TOTAL, UpdateGuard
from rlrun.models.policy import Policy
from rlrun.optim.parameters import FlatParameters
from rlrun.optim.stepper import Stepper

BACKWARD_HINT = "Avoid changing a layer's output in place."


class Differentiated(float):
    """A loss whose gradient is already in the updater's buffer."""


class Updater:
    """What `Setup.optimizer` returns. `minimize` is one update; `accept` and `step` are its two halves."""

    def __init__(
        self, name: str, module: nn.Module, stepper: Stepper, guard: UpdateGuard | None, policy: Policy, ranks: Ranks
    ) -> None:
        self.name = name
        self.stepper = stepper
        self.guard = guard
        self.module = module
        self.policy = policy
        self.ranks = ranks
        self.targets: list[Target] = []
        self.parameters = list(stepper.flat.named.values())
        self.updates = 0
        self.penalty: Callable[[], Tensor | None] | None = None  # a further loss, which `minimize` adds
        self._head = policy.head
        self._begun = False  # the guard holds the weights from before this iteration's updates
        self._accepted: list[tuple[Losses, int]] = []  # sums, each over so many updates
        self._norms = 0.0

    def minimize(self, loss: Tensor | Differentiated, terms: Mapping[str, Tensor | float] | None = None) -> bool:
        """One step down `loss`. Returns False if it was skipped as not finite.

        `terms` are logged as loss/NAME, and a NaN is traced to one of them. Every rank must call it equally often.
        """
        terms = terms or {self.name: loss}
        if isinstance(loss, Differentiated):
            return self._take_step({name: float(term) for name, term in terms.items()}, loss, dict)
        agent = self.policy.spec.who
        named = with_total(loss, terms, "algorithm", agent)
        if not loss.requires_grad:
            hint = "Remove .detach(), .item() or no_grad between the network and the loss."
            raise Fault(
                Diagnostic("no_gradient", f"the {self.name} loss has no gradient.", hint, "algorithm", agent=agent)
            )
        self.stepper.flat.gradients.zero_()
        loss.backward(inputs=self.parameters, retain_graph=True)  # kept, to trace a bad gradient to its term
        losses = as_numbers(named)
        return self._take_step(losses, losses[TOTAL], lambda: named)

    def _take_step(self, terms: Losses, loss: float, tensors: Callable[[], Mapping[str, Tensor]]) -> bool:
        if self.penalty and (penalty := self.penalty()) is not None:
            penalty.backward(inputs=self.parameters)
        terms[TOTAL] = loss
        losses = self.accept(terms, tensors, dict)
        if losses:
            del losses[TOTAL]  # of several updaters it would mean nothing
            self.step(lambda: loss)
        return bool(losses)

    def gradients(self) -> Any:
        """The flat gradient, zeroed, for code that fills it and then minimises a `Differentiated` loss."""
        gradients = self.stepper.gradients
        gradients[:] = 0
        return gradients

    def target(self) -> "Target":
        """A frozen copy of the module that this optimizer trains, which moves only when told to `follow` it."""
        self.targets.append(Target(self.module, self.stepper.flat))
        return self.targets[-1]

    def accept(
        self, losses: Losses, terms: Callable[[], Mapping[str, Tensor]], evidence: Callable[[], dict[str, Any]]
    ) -> Losses | None:
        """Average the buffer's gradients over the ranks and clip them. None if the update must be skipped.

        `terms` and `evidence` are asked for only then, to find the cause and to replay it.
        """
        losses = self.averaged(losses)
        self.begin()
        norm = self.stepper.clip()
        if self.guard and not math.isfinite(norm + losses[TOTAL] + losses.get("entropy", 0.0)):
            self.guard.skip(losses, term_with_bad_gradient(terms(), self.parameters), evidence)
            return None
        self.tally(losses, norm, 1)
        return losses

    def begin(self) -> None:
        """Before any change of the weights, so that the guard can put them back."""
        if self.guard and not self._begun:
            self.guard.begin()
            self._begun = True

    def tally(self, losses: Losses, norms: float, count: int) -> None:
        """Take into this iteration's metrics the sums over `count` accepted updates."""
        self._accepted.append((losses, count))
        self._norms += norms

    def averaged(self, losses: Losses) -> Losses:
        """Average the gradient buffer over the ranks, and return `losses` averaged likewise."""
        if self.ranks.size == 1:
            return losses
        # Averaging spreads one rank's NaN to all, so they skip, and stop early, together.
        self.ranks.average(self.stepper.flat.gradients)
        means = self.ranks.all_reduce_sum(np.array(list(losses.values()))) / self.ranks.size
        return dict(zip(losses, means.tolist(), strict=True))

    def step(self, closure: Callable[[], float]) -> None:
        """The optimizer's step on the accepted gradient. `closure` is for one that evaluates the loss anew."""
        try:
            self.stepper.step(closure)
        except Fault:
            raise
        except Exception as error:
            hint = "Fix it at the last line of the traceback, or check optim.kwargs."
            raise raised(error, "optimizer", "the optimizer's step()", hint, self.policy.spec.who) from error
        self._head.bound()
        self.updates += 1

    def finish(self, suffix: str) -> dict[str, float]:
        """End an iteration. Returns each term's mean, and the guards' figures with `suffix` on their names."""
        accepted = self._accepted
        if not accepted:
            self._begun = False
            return {}
        sums: Losses = {}
        counts: dict[str, int] = {}
        for losses, count in accepted:
            for name, value in losses.items():
                sums[name] = sums.get(name, 0.0) + value
                counts[name] = counts.get(name, 0) + count
        metrics = {f"guards/gradient_norm{suffix}": self._norms / sum(count for _, count in accepted)}
        if self.guard:
            metrics[f"guards/weight_change{suffix}"] = self.guard.movement(dict)
        for name, total in sums.items():
            is_count = name.startswith("guards/")
            metrics[_metric_name(name)] = total if is_count else total / counts[name]
        self._begun = False
        self._accepted = []
        self._norms = 0.0
        return metrics

    def undo(self) -> None:
        """Put back the weights from before this iteration."""
        if self.guard and self._begun:
            self.guard.restore()
            for target in self.targets:  # they may have followed ruined weights
                target.follow()


@functools.cache
def _metric_name(term: str) -> str:
    return term if "/" in term else f"loss/{term}"


class Target(nn.Module):
    """What `Updater.target` returns. Call it as you would the network, or reach the copy as `module`."""

    def __init__(self, source: nn.Module, flat: FlatParameters) -> None:
        super().__init__()
        self.module = copy.deepcopy(source).requires_grad_(False)
        self._leading = flat.weights.detach()
        self.weights = self._leading.clone()  # laid out as the source's, so that following is one operation
        own = dict(self.module.named_parameters())
        pieces = self.weights.split([parameter.numel() for parameter in flat.named.values()])
        for name, piece in zip(flat.named, pieces, strict=True):
            own[name].data = piece.view(own[name].shape)
            own[name].grad = None
        self._buffer_pairs = list(zip(self.module.buffers(), source.buffers(), strict=True))

    def forward(self, *inputs: Any) -> Any:
        """What the trailing copy computes."""
        return self.module(*inputs)

    def follow(self, share: float = 1.0) -> None:
        """Move the weights `share` of the way to the network's. Buffers, such as running statistics, are copied."""
        if share == 1:
            self.weights.copy_(self._leading)
        else:
            self.weights.lerp_(self._leading, share)
        if self._buffer_pairs:
            with torch.no_grad():
                for own, leading in self._buffer_pairs:
                    own.copy_(leading)
