"""Experiments on a user's model, on a copy of the policy that training never uses."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
import torch

from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Batch
from rlrun.diagnosis.deadline import harmless
from rlrun.guards.diagnostics import Diagnostic, Warn
from rlrun.models.custom import CustomNetwork
from rlrun.models.sequences import single_steps

MOST_ROWS = 256


def spread_rows(batch: Batch, count: int = MOST_ROWS) -> Batch:
    """Up to `count` evenly spaced rows. For a recurrent policy, each is one step from its recorded state."""
    batch = dataclasses.replace(batch, obs=single_steps(batch.obs))
    return batch.take(np.unique(np.linspace(0, len(batch) - 1, count).astype(int)))


@torch.no_grad()
def raw_outputs(actor: TorchActor, batch: Batch) -> np.ndarray | None:
    """A user's model's logits or action means [rows, outputs], as forward() gave them. None for built-in models."""
    network = actor.policy.network
    if not isinstance(network, CustomNetwork):
        return None
    seen: list[torch.Tensor] = []
    with network.model.register_forward_hook(lambda _model, _inputs, result: seen.append(result[0])):
        actor.decide(batch.take(np.arange(len(batch))))  # a copy, since a model may change its input
    return seen[-1].float().cpu().numpy()


TOLERANCE = 1e-3


@torch.no_grad()
def batch_rows(actor: TorchActor, batch: Batch) -> Iterator[Diagnostic]:
    """Does one row's output depend on the rest of its batch?

    The later half of the rows, alone and after the others, which a layer that reads them in order tells apart.
    """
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
            yield Diagnostic("policy_not_repeatable", message, hint, "model", field, actor.policy.spec.who)
            return


def _outputs(actor: TorchActor, batch: Batch) -> dict[str, torch.Tensor]:
    distribution, value, *_ = actor.decide(batch)
    log_probs = distribution.log_prob(torch.as_tensor(batch.actions, device=actor.device))
    outputs = {"log-probability": log_probs} | ({} if value is None else {"value": value})
    if batch.valid is None:  # no padding
        return outputs
    valid = torch.as_tensor(batch.valid, device=actor.device)
    return {field: output.where(valid, 0) for field, output in outputs.items()}


def empty_rows(actor: TorchActor, batch: Batch) -> Iterator[Diagnostic]:
    """Does the model rule out every legal action of some observation?

    Only real decisions count: a model that masks by itself may well leave nothing in a final state.
    """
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
        yield Diagnostic("logits_all_masked", message, hint, "model", "logits", spec.who)


LARGE_WEIGHTS = 5.0


def squashed_outputs(actor: TorchActor, batch: Batch) -> Iterator[Diagnostic]:
    """Are the logits already probabilities, or squashed so that the policy cannot decide or reach its bounds?

    Untrained outputs are small by nature, so they are also taken with large random weights.
    """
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
            yield Diagnostic("outputs_squashed", message, hint, "model", "action means", spec.who)
        return
    totals = outputs.sum(1)
    groups = round(float(totals[0]))
    if outputs.min() >= 0 and groups and outputs.shape[1] > 1 and np.allclose(totals, groups, atol=1e-3):
        message = (
            "the model's outputs sum to 1, so they are probabilities, and rlrun takes them for logits: "
            "no action can become more than 2.7 times as likely as another."
        )
        hint = "Remove the softmax, and return the last linear layer's outputs."
        yield Diagnostic("logits_are_probabilities", message, hint, "model", "logits", spec.who)
    else:
        span = "0 and 1" if outputs.min() >= 0 else "-1 and 1"
        message = f"the model's logits stay between {span} whatever its weights, so the policy can never be sure."
        hint = "Remove the last sigmoid or tanh, and return the last linear layer's outputs."
        yield Diagnostic("outputs_squashed", message, hint, "model", "logits", spec.who)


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


EXPERIMENTS = (batch_rows, empty_rows, squashed_outputs)


def run_model_experiments(twin: TorchActor, batch: Batch, warn: Warn) -> None:
    """Run those that need only a few observations."""
    batch = spread_rows(batch)
    for experiment in EXPERIMENTS:
        with harmless("An experiment on the model"):
            for record in experiment(twin, batch):
                warn(record)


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


def drowned(ratio: float, batch: Batch, agent: str | None) -> Iterator[Diagnostic]:
    """Does the value loss's gradient, at this `ratio`, drown the policy's in the layers that they share?"""
    assert batch.targets is not None
    size = float(np.sqrt(np.square(batch.targets, dtype=np.float64).mean()))
    if ratio > DROWNING and size > LARGE_RETURNS:
        message = (
            f"in the layers that actor and critic share, the value loss's gradient is {ratio:,.0f} times the "
            f"policy's, as returns are of size {size:.3g}. Those layers learn values, and the policy little."
        )
        hint = "Set algo.normalize_returns=true, or give the actor and the critic layers of their own."
        yield Diagnostic("value_drowns_policy", message, hint, "model", "value", agent)
