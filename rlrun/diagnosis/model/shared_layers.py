"""Does the value loss's gradient drown the policy's in the layers that they share?"""

import math
from collections.abc import Iterator

import numpy as np
import torch

from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Batch
from rlrun.guards.records import Record

RATIO_KEY = "guards/value_gradient_ratio"
DROWNING = 30.0
# Below this size of the returns, scaling them would change little.
LARGE_RETURNS = 3.0


def gradient_ratio(actor: TorchActor, batch: Batch, value_coef: float) -> float | None:
    """The norm of the value loss's gradient over that of the policy loss's. None if they share no parameter."""
    distribution, value, *_ = actor.decide(batch)
    if value is None or batch.targets is None or not value.requires_grad:
        return None
    actions, advantages, targets = (actor.tensor(a) for a in (batch.actions, batch.advantages, batch.targets))
    assert actions is not None and advantages is not None and targets is not None
    losses = (distribution.log_prob(actions) * advantages).mean(), value_coef * (value - targets).square().mean()
    trained = [parameter for parameter in actor.policy.parameters() if parameter.requires_grad]
    by_policy, by_value = (torch.autograd.grad(loss, trained, retain_graph=True, allow_unused=True) for loss in losses)
    shared = [(a, b) for a, b in zip(by_policy, by_value, strict=True) if a is not None and b is not None]
    ours, theirs = (math.sqrt(sum(float(pair[side].square().sum()) for pair in shared)) for side in (0, 1))
    return theirs / ours if ours else None


def drowned(ratio: float, batch: Batch, agent: str | None) -> Iterator[Record]:
    assert batch.targets is not None
    size = float(np.sqrt(np.square(batch.targets, dtype=np.float64).mean()))
    if ratio > DROWNING and size > LARGE_RETURNS:
        message = (
            f"in the layers that actor and critic share, the value loss's gradient is {ratio:,.0f} times the "
            f"policy's, as returns are of size {size:.3g}. Those layers learn values, and the policy little."
        )
        hint = "Set algo.normalize_returns=true, or give the actor and the critic layers of their own."
        yield Record("value_drowns_policy", message, hint, "model", "value", agent)
