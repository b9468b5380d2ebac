"""A user's model's logits or action means, before rlrun makes a distribution of them."""

import dataclasses

import numpy as np
import torch

from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Batch
from rlrun.models.custom import CustomNetwork
from rlrun.models.sequences import single_steps

MOST_ROWS = 256


def spread_rows(batch: Batch, count: int = MOST_ROWS) -> Batch:
    """With memory, each is a single step from its recorded state."""
    batch = dataclasses.replace(batch, obs=single_steps(batch.obs))
    return batch.take(np.unique(np.linspace(0, len(batch) - 1, count).astype(int)))


@torch.no_grad()
def raw_outputs(actor: TorchActor, batch: Batch) -> np.ndarray | None:
    """[rows, outputs], as its forward() returned them. None for rlrun's own networks."""
    network = actor.policy.network
    if not isinstance(network, CustomNetwork):
        return None
    seen: list[torch.Tensor] = []
    with network.model.register_forward_hook(lambda _model, _inputs, result: seen.append(result[0])):
        actor.decide(batch.take(np.arange(len(batch))))  # a copy, since a model may change its input
    return seen[-1].float().cpu().numpy()
