"""Does the model rule out every legal action of some observation?"""

from collections.abc import Iterator

import numpy as np

from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Batch
from rlrun.diagnosis.model.raw_outputs import raw_outputs
from rlrun.guards.records import Record


def empty_rows(actor: TorchActor, batch: Batch) -> Iterator[Record]:
    """Only real decisions count: a model that masks by itself may well leave nothing in a final state."""
    spec = actor.policy.spec
    logits = raw_outputs(actor, batch) if spec.actions.kind == "categorical" and batch.valid is None else None
    if logits is None:
        return
    out = np.isneginf(logits) if batch.masks is None else np.isneginf(logits) | ~batch.masks
    empty = np.logical_and.reduceat(out, np.cumsum([0, *spec.actions.sizes[:-1]]), axis=1).any(1)
    if empty.any():
        message = (
            f"the model gave every legal action a logit of -inf for {empty.sum():,} of {len(batch):,} observations. "
            "There the policy acts at random and gets no gradient."
        )
        hint = "Leave masking to rlrun. If the model masks by itself, check that its mask is not inverted."
        yield Record("logits_all_masked", message, hint, "model", "logits", spec.who)
