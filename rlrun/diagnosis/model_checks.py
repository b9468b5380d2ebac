"""Experiments on a user's model, on a copy of the policy that training never uses."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.collect.actor import TorchActor
from rlrun.collect.rollout import Batch
from rlrun.diagnosis.deadline import harmless
from rlrun.guards.diagnostics import Diagnostic, Warn
from rlrun.guards.layers import REMEMBER, layer_outputs
from rlrun.models.custom import CustomNetwork
from rlrun.models.q_network import CustomQLayers, QNetwork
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
                f"batch for a sequence. {REMEMBER}"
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


def squashed_outputs(actor: TorchActor, batch: Batch, q_values: bool) -> Iterator[Diagnostic]:
    """Are the logits already probabilities, or squashed so that the policy cannot decide or reach its bounds?

    Untrained outputs are small by nature, so they are also taken with large random weights.
    """
    usual = raw_outputs(actor, batch)
    if usual is None:
        return
    with _random_weights(actor.policy.network, LARGE_WEIGHTS):
        strained = raw_outputs(actor, batch)
    assert strained is not None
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
    span = "0 and 1" if outputs.min() >= 0 else "-1 and 1"
    if q_values:
        message = f"the model's Q-values stay between {span} whatever its weights, and returns need not."
        hint = "Remove the last softmax, sigmoid or tanh, and return the last linear layer's outputs."
        yield Diagnostic("outputs_squashed", message, hint, "model", "Q-values", spec.who)
    elif outputs.min() >= 0 and groups and outputs.shape[1] > 1 and np.allclose(totals, groups, atol=1e-3):
        message = (
            "the model's outputs sum to 1, so they are probabilities, and rlrun takes them for logits: "
            "no action can become more than 2.7 times as likely as another."
        )
        hint = "Remove the softmax, and return the last linear layer's outputs."
        yield Diagnostic("logits_are_probabilities", message, hint, "model", "logits", spec.who)
    else:
        message = f"the model's logits stay between {span} whatever its weights, so the policy can never be sure."
        hint = "Remove the last sigmoid or tanh, and return the last linear layer's outputs."
        yield Diagnostic("outputs_squashed", message, hint, "model", "logits", spec.who)


@contextlib.contextmanager
def _random_weights(network: nn.Module, std: float) -> Iterator[None]:
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    kept = [parameter.detach().clone() for parameter in trained]
    with torch.no_grad():
        try:
            for parameter in trained:
                parameter.normal_(0, std)
            yield
        finally:
            for parameter, value in zip(trained, kept, strict=True):
                parameter.copy_(value)


# One output that can be negative fails to be so under all of these weights once in a million times.
WEIGHT_SIZES = np.geomspace(0.03, LARGE_WEIGHTS, 20).tolist()
SMALL_DRAWS = 8  # under which a softplus or an exp does not round to 0


def rectified_outputs(actor: TorchActor, batch: Batch, q_values: bool) -> Iterator[Diagnostic]:
    """Does a last ReLU or softplus keep the outputs or the value from being negative?

    The batch's advantages are its rewards.
    """
    network = actor.policy.network
    spec = actor.policy.spec
    if not isinstance(network, CustomNetwork):
        return
    costs = bool((batch.advantages < 0).any())
    outputs = [("Q-values", costs) if q_values else ("logits", False)]
    if spec.actions.kind == "gaussian":
        outputs = [("action means", bool((spec.actions.low < 0).any()))]
    if network.critic:
        outputs.append(("values", costs))
    for place, (field, must_be_negative) in enumerate(outputs):
        cause = _never_negative(network.model, lambda: actor.decide(spread_rows(batch)), place, must_be_negative)
        if cause:
            yield _rectified(f"the model's {field}", cause, field, spec.who)


def rectified_critics(trained: nn.Module, actor: TorchActor, batch: Batch) -> Iterator[Diagnostic]:
    """The same of a user's Q-network, if the `trained` module holds one."""
    critic = next((module for module in trained.modules() if isinstance(module, QNetwork)), None)
    if critic is None or not isinstance(critic.network, CustomQLayers):
        return
    twin = copy.deepcopy(critic)
    batch = spread_rows(batch)
    inputs = actor.tensors(batch.obs), actor.tensor(batch.actions)
    model = twin.get_submodule("network.model")
    if cause := _never_negative(model, lambda: twin(*inputs), 0, bool((batch.advantages < 0).any())):
        yield _rectified("the values of model.q_network", cause, "q", actor.policy.spec.who)


def _never_negative(model: nn.Module, forward: Callable[[], object], place: int, needed: bool) -> str | None:
    """What keeps the model's result at `place` from being negative. Unless that is `needed`, only a ReLU counts."""
    results: list[Tensor] = []

    def note(_model: nn.Module, _inputs: object, result: Tensor | tuple[Tensor, ...]) -> None:
        results.append((result if isinstance(result, Tensor) else result[place]).flatten().clone())

    with model.register_forward_hook(note):
        for size in WEIGHT_SIZES:
            with _random_weights(model, size), layer_outputs(model) as layers:
                forward()
            if not (results[-1] >= 0).all():
                return None
    is_relu = any((result == 0).any() for result in results[:SMALL_DRAWS])
    if max(float(result.max()) for result in results) <= 1 + 1e-4 or not (is_relu or needed):
        return None
    last = next(label for label, made in layers if any(torch.equal(one.flatten(), results[-1]) for one in made))
    kind = "ReLU" if is_relu else "softplus, exp or abs"
    return f"the last layer, {last}" if kind in last or "Softplus" in last else f"the last {kind} in {last}"


def _rectified(what: str, cause: str, field: str, agent: str | None) -> Diagnostic:
    message = f"{what} cannot be negative, because of {cause}. One that is pushed to 0 gets no more gradient."
    hint = "Remove it, and return the last linear layer's outputs."
    return Diagnostic("outputs_squashed", message, hint, "model", field, agent)


def run_model_experiments(twin: TorchActor, batch: Batch, q_values: bool, trained: list[nn.Module], warn: Warn) -> None:
    """Run those that need only a few observations. With `q_values`, the model's outputs are those and no logits.

    `trained` are the modules that the algorithm's optimizers hold.
    """
    batch = spread_rows(batch)
    experiments = [
        batch_rows(twin, batch),
        empty_rows(twin, batch),
        squashed_outputs(twin, batch, q_values),
        rectified_outputs(twin, batch, q_values),
        *(rectified_critics(module, twin, batch) for module in trained),
    ]
    for experiment in experiments:
        with harmless("An experiment on the model"):
            for record in experiment:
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


def drowned(ratio: float, batch: Batch, agent: str | None, scaled: bool) -> Iterator[Diagnostic]:
    """Does the value loss's gradient, at this `ratio`, drown the policy's in the layers that they share?

    `scaled` says that algo.normalize_values or algo.normalize_returns is on already.
    """
    assert batch.targets is not None
    size = float(np.sqrt(np.square(batch.targets, dtype=np.float64).mean()))
    if ratio > DROWNING and size > LARGE_RETURNS:
        message = (
            f"in the layers that actor and critic share, the value loss's gradient is {ratio:,.0f} times the "
            f"policy's, as returns are of size {size:.3g}. Those layers learn values, and the policy little."
        )
        lighten = "Lower algo.value_coef" if scaled else "Set algo.normalize_values=true"
        hint = f"{lighten}, or give the actor and the critic layers of their own."
        yield Diagnostic("value_drowns_policy", message, hint, "model", "value", agent)
