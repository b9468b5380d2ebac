"""Are the logits already probabilities, or squashed so that the policy cannot decide or reach its bounds?"""

from collections.abc import Iterator

import numpy as np
import torch

from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Batch
from rlrun.diagnosis.model.raw_outputs import raw_outputs
from rlrun.guards.records import Record

LARGE_WEIGHTS = 5.0


def squashed_outputs(actor: TorchActor, batch: Batch) -> Iterator[Record]:
    """Untrained outputs are small by nature, so they are also taken with large random weights."""
    usual = raw_outputs(actor, batch)
    if usual is None:
        return
    strained = _with_large_weights(actor, batch)
    outputs = np.concatenate([usual, strained])
    spec = actor.policy.spec
    layout = spec.actions
    # Outputs that do not answer to the weights at all are another fault.
    if not np.abs(outputs).max() <= 1 + 1e-4 or np.abs(strained - usual).max() < 0.1:
        return
    if layout.kind == "gaussian":
        reach = np.maximum(-layout.low, layout.high)
        if beyond := np.flatnonzero((reach >= 1.5) & (reach < 1e15)).tolist():
            bounds = f"{layout.low[beyond[0]]:g} to {layout.high[beyond[0]]:g}"
            message = f"the model's action means stay within ±1 whatever its weights, but actions go from {bounds}."
            hint = "Means are in the env's own units: remove the last tanh or sigmoid, or scale it to the bounds."
            yield Record("outputs_squashed", message, hint, "model", "action means", spec.who)
        return
    totals = outputs.sum(1)
    groups = round(float(totals[0]))
    if outputs.min() >= 0 and groups and outputs.shape[1] > 1 and np.allclose(totals, groups, atol=1e-3):
        message = (
            "the model's outputs sum to 1, so they are probabilities, and rlrun takes them for logits: "
            "no action can become more than 2.7 times as likely as another."
        )
        hint = "Remove the softmax, and return the last linear layer's outputs."
        yield Record("logits_are_probabilities", message, hint, "model", "logits", spec.who)
    else:
        span = "0 and 1" if outputs.min() >= 0 else "-1 and 1"
        message = f"the model's logits stay between {span} whatever its weights, so the policy can never be sure."
        hint = "Remove the last sigmoid or tanh, and return the last linear layer's outputs."
        yield Record("outputs_squashed", message, hint, "model", "logits", spec.who)


@torch.no_grad()
def _with_large_weights(actor: TorchActor, batch: Batch) -> np.ndarray:
    trained = [parameter for parameter in actor.policy.network.parameters() if parameter.requires_grad]
    kept = [parameter.clone() for parameter in trained]
    try:
        for parameter in trained:
            parameter.normal_(0, LARGE_WEIGHTS)
        outputs = raw_outputs(actor, batch)
        assert outputs is not None
        return outputs
    finally:
        for parameter, value in zip(trained, kept, strict=True):
            parameter.copy_(value)
