"""Does one row's output depend on the rest of its batch?"""

from collections.abc import Iterator

import numpy as np
import torch

from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Batch
from rlrun.guards.records import Record

TOLERANCE = 1e-3


@torch.no_grad()
def batch_rows(actor: TorchActor, batch: Batch) -> Iterator[Record]:
    """The later half of the rows, alone and after the others, which a layer that reads them in order tells apart."""
    rows = np.arange(min(len(batch), 32))
    later = rows[len(rows) // 2 :]
    whole, part, again = (_outputs(actor, batch.take(index)) for index in (rows, later, later))
    for field, alone in part.items():
        gap = float((whole[field][later] - alone).abs().max())
        # One that does not even repeat has its own warning.
        if gap > TOLERANCE * max(1.0, float(alone.abs().max())) and torch.equal(alone, again[field]):
            message = (
                f"the model's {field} for one observation changes by {gap:.2g} with the other rows of its batch, "
                "so updates score another policy than acted."
            )
            hint = (
                "Look for a mean, softmax or reshape over dimension 0, or an LSTM or attention layer that takes the "
                "batch for a sequence."
            )
            yield Record("policy_not_repeatable", message, hint, "model", field, actor.policy.spec.who)
            return


def _outputs(actor: TorchActor, batch: Batch) -> dict[str, torch.Tensor]:
    distribution, value, *_ = actor.decide(batch)
    log_probs = distribution.log_prob(torch.as_tensor(batch.actions, device=actor.device))
    outputs = {"log-probability": log_probs} | ({} if value is None else {"value": value})
    if batch.valid is None:
        return outputs
    valid = torch.as_tensor(batch.valid, device=actor.device)
    return {field: output.where(valid, 0) for field, output in outputs.items()}
