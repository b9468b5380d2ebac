"""The loss of the policy-gradient algorithms, and what a loss of your own gets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from rlrun.models.policy import Decision

# exp(20) leaves room in float32 for any advantage that it multiplies.
MAX_LOG_RATIO = 20.0
OVERFLOWS = "guards/ratio_overflows"  # a count, where every other term is a mean
Terms = dict[str, Tensor]  # scalars, each logged as loss/NAME


@dataclass(frozen=True)
class Minibatch:
    """The experience of one update, as tensors [n, ...] on the policy's device.

    For a batched problem they are [instances, decisions, ...], and `kept` drops the padding.
    """

    obs: Any  # as the env gave it, in the observation space's structure
    masks: Tensor | None  # [n, choices], True where legal
    actions: Tensor  # [n, width]: indices from 0, or for a Box, units of half its range
    log_probs: Tensor  # under the policy that acted
    advantages: Tensor
    targets: Tensor | None  # for the critic, if there is one
    valid: Tensor | None = None
    rewards: Tensor | None = None
    terminated: Tensor | None = None
    next_obs: Any = None  # None for a batched problem
    extras: Mapping[str, Tensor] = field(default_factory=dict)  # the estimator's further columns

    def kept(self, values: Tensor) -> Tensor:
        """`values`, one for each decision, without those that are padding."""
        return values if self.valid is None else values[self.valid]


class Objective:
    """The plain policy gradient, or with `clip_range` PPO's clipped one (Schulman et al., 2017).

    Subclass it for `algo.objective`. The three coefficients come from the keys of the same names under `algo`.
    """

    def __init__(self, clip_range: float | None = None, value_coef: float = 0.5, entropy_coef: float = 0.0) -> None:
        self.clip_range = clip_range
        self.value_coef = value_coef
        self.entropy_coef = entropy_coef

    def __call__(self, decision: Decision, batch: Minibatch) -> tuple[Tensor, Terms]:
        """The loss to minimise, and its terms by name. `decision` is the present policy's, on `batch.obs`."""
        log_probs = batch.kept(decision.distribution.log_prob(batch.actions))
        with torch.set_grad_enabled(bool(self.entropy_coef)):
            entropy = batch.kept(decision.distribution.entropy()).mean()
        advantages = batch.kept(batch.advantages)
        unbounded = log_probs - batch.kept(batch.log_probs)
        log_ratio = unbounded.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        ratio = log_ratio.exp()
        if self.clip_range is None:
            clipped = ratio
            loss = -(log_probs * advantages).mean()
        else:
            clipped = ratio.clamp(1 - self.clip_range, 1 + self.clip_range)
            loss = -torch.minimum(ratio * advantages, clipped * advantages).mean()
        terms = {"policy": loss, "entropy": entropy}
        if decision.value is not None and batch.targets is not None:
            terms["value"] = torch.nn.functional.mse_loss(batch.kept(decision.value), batch.kept(batch.targets))
            loss = loss + self.value_coef * terms["value"]
        if self.entropy_coef:
            loss = loss - self.entropy_coef * entropy
        with torch.no_grad():
            terms["kl"] = (ratio - 1 - log_ratio).mean()
            terms["clip_fraction"] = (clipped != ratio).float().mean()
            terms[OVERFLOWS] = (unbounded > MAX_LOG_RATIO).sum()
        return loss, terms
