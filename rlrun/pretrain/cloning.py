"""Behavioural cloning: fitting a policy to logged actions for as long as held-out episodes gain."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rlrun.algos.algorithm import Algorithm
from rlrun.algos.supervised import minibatch_rows, output_layer, side_optimizer
from rlrun.algos.updater import Updater
from rlrun.config.schema import Config
from rlrun.envs.spaces.actions import ActionLayout, NestedLayout
from rlrun.errors import UsageError
from rlrun.models.distributions import MASKED, Categorical, Distribution, Joint, unbounded
from rlrun.models.policy import Policy
from rlrun.models.sequences import MEMORY, PLACE
from rlrun.pretrain.logs import ROUNDING, Logs, held_out
from rlrun.pretrain.stage import Pretraining
from rlrun.seeding import generator

# The probability that a clone leaves to its other legal choices. With more, its samples play badly, and training
# improves those at the cost of its likeliest actions.
EXPLORATION = 0.05
# Multiplies the logits in the loss. To reach large logits unaided, the hidden units would saturate or grow, and
# training could then hardly move them.
SHARPNESS = 20.0
LEAST_SPREAD = 0.02  # of an action that hardly varies, in halves of its range or, without bounds, in its scale
MEASURED_MINIBATCHES = 16  # of held-out rows, at each check
CHECK_EVERY = (40, 200)  # updates: an epoch's, within these
MOST_UPDATES = 30_000
# After so many checks without a gain the rate falls, or at the last of RATES the fit ends. A fit that is still no
# better than a constant action gets longer, since convolutions often start on a plateau.
PATIENCE = 2
PATIENCE_AT_CHANCE = 10
RATES = (1.0, 0.3, 0.1)
POOR = 0.75  # an error above this share of a constant action's
EPISODES_HINT = "Add the array episode_starts, or for a CSV, pretrain.episode_column."


@dataclass(frozen=True)
class Fit:
    """How well the most likely actions match those of some rows."""

    rows: int
    loss: float
    accuracy: float | None  # the share of choices that are the logged ones
    constant_accuracy: float | None  # that of always making the commonest choice
    explained_variance: float | None  # of Box actions, as a mean over their elements

    @property
    def error(self) -> float:
        """As a share of a constant action's."""
        errors = [] if self.explained_variance is None else [1 - self.explained_variance]
        if self.accuracy is not None and self.constant_accuracy is not None:
            errors.append((1 - self.accuracy) / max(1 - self.constant_accuracy, 0.01))
        return max(errors)

    def figures(self) -> dict[str, Any]:
        """For run.json."""
        return {name: value for name, value in vars(self).items() if value is not None and name not in ("rows", "loss")}

    def words(self) -> str:
        """What follows "it" in a sentence."""
        parts = []
        if self.accuracy is not None:
            usual = f"the commonest choice would match {self.constant_accuracy:.1%}"
            parts.append(f"makes the same choice {self.accuracy:.1%} of the time ({usual})")
        if self.explained_variance is not None:
            parts.append(f"explains {self.explained_variance:.1%} of the actions' variance")
        return " and ".join(parts)


class Cloner:
    """Fits one policy to one set of logs. All ranks hold the same logs, and draw different minibatches."""

    def __init__(self, algorithm: Algorithm, logs: Logs, config: Config) -> None:
        self.algorithm = algorithm
        self.policy = algorithm.policy
        self.logs = logs
        self.config = config
        self.updates = 0
        self.minibatch_size = config.pretrain.minibatch_size or minibatch_rows(self.policy.spec)
        self._is_amount = _amounts(self.policy.spec.actions)
        spread = logs.actions[:: 1 + len(logs) // 100_000].std(0, dtype=float)
        scale = np.ones(len(spread))
        if self.policy.head.units is not None:
            scale[self._is_amount] = self.policy.head.units[1].cpu().numpy()
        least = LEAST_SPREAD * scale
        self._spread = algorithm.tensor(np.maximum(spread, least).astype(np.float32))
        # A calm stretch is not held to its own small variance. Actions that always vary so little are.
        self._least_variance = np.where(spread > ROUNDING * scale, np.minimum(spread, least), least) ** 2
        # Softening the logits afterwards loses no accuracy. Smoothed labels do, but they suit any model.
        self._output = None if self._is_amount.any() else output_layer(self.policy)
        self._sharpness = SHARPNESS if self._output else 1.0
        self._smoothing = 0.0 if self._output else EXPLORATION / max(len(self.policy.spec.actions.sizes), 1)
        self._sequences = _Sequences(algorithm, logs) if self.policy.memory_size else None

    def fit(self, rng: np.random.Generator, stage: Pretraining) -> tuple[Fit, np.ndarray]:
        """Leaves the policy with its best weights. Returns their fit, and which rows were held out to measure it."""
        settings = self.config.pretrain
        held = held_out(self.logs, settings.held_out, generator(self.config.seed, "held out"))
        training = self._firsts(~held)
        measured = held if held.any() else ~held
        epoch = -(-int((~held).sum()) // (self.minibatch_size * self.algorithm.setup.ranks.size))
        period = int(np.clip(epoch, *CHECK_EVERY))
        most = settings.epochs * epoch if settings.epochs else MOST_UPDATES
        lr = settings.lr or (3e-3 if self.config.model.kind == "mlp" else 1e-3)
        with side_optimizer(self.algorithm.setup, "cloning", lr, "pretrain.lr") as updater:
            weights = updater.stepper.flat.weights.detach()
            first = best = self.measure(measured)
            best_weights = weights.clone()
            rates = iter(RATES[1:])
            idle = 0
            while self.updates < most:
                for _ in range(min(period, most - self.updates)):
                    stage.heed_signals()
                    stage.progress(f"update {self.updates:,} on {len(self.logs):,} steps: it {best.words()}")
                    self._update(updater, rng.choice(training, min(self._per_minibatch, len(training))))
                updater.finish("")
                fit = self.measure(measured)
                idle = 0 if fit.loss < 0.98 * best.loss - 2e-4 * first.loss else idle + 1
                # On few rows, some confident mistakes cost more than knowing nothing does.
                if (fit.error > POOR, fit.loss) < (best.error > POOR, best.loss):
                    best = fit
                    best_weights.copy_(weights)
                if idle >= (PATIENCE if best.error < POOR or best.loss < POOR * first.loss else PATIENCE_AT_CHANCE):
                    if rate := next(rates, None):
                        updater.stepper.set_rate(rate)
                    elif not settings.epochs:
                        break
                    idle = 0
            weights.copy_(best_weights)
        if self._output:
            self._soften(self._output, self._sample(~held, 4))
        return best, held

    @torch.no_grad()
    def _soften(self, layer: nn.Linear, firsts: np.ndarray) -> None:
        """Scale the logits until the choices other than the likeliest have a mean probability of EXPLORATION."""
        distribution, _ = self._decide(firsts)
        assert isinstance(distribution, Categorical)
        logits = distribution.log_probs[(distribution.log_probs > MASKED / 4).sum(-1).amax(-1) > 1]
        scale = self._sharpness
        while scale > 1e-3 and (scale * logits).softmax(-1).amax(-1).prod(-1).mean() > 1 - EXPLORATION:
            scale *= 0.9
        for parameter in layer.parameters():
            parameter.mul_(self.algorithm.setup.ranks.gather(scale)[0])

    @property
    def _per_minibatch(self) -> int:
        """Rows, or for a recurrent policy sequences."""
        if not self._sequences:
            return self.minibatch_size
        return max(self.minibatch_size * len(self._sequences.firsts) // len(self.logs), 8)

    def _firsts(self, chosen: np.ndarray) -> np.ndarray:
        """The `chosen` rows, or for a recurrent policy those of them that begin a sequence."""
        firsts = self._sequences.firsts[chosen[self._sequences.firsts]] if self._sequences else np.flatnonzero(chosen)
        return firsts if len(firsts) else self._firsts(~chosen)

    def _sample(self, chosen: np.ndarray, minibatches: int) -> np.ndarray:
        """As `_firsts`, thinned evenly to so many minibatches."""
        firsts = self._firsts(chosen)
        return np.unique(firsts[np.linspace(0, len(firsts), minibatches * self._per_minibatch, False, dtype=int)])

    def _update(self, updater: Updater, firsts: np.ndarray) -> None:
        loss = self._loss(*self._decide(np.unique(firsts) if self._sequences else firsts))
        updater.minimize(loss, {"policy": loss})
        self.updates += 1

    def _decide(self, firsts: np.ndarray) -> tuple[Distribution, Tensor]:
        """The policy's distribution in these rows or sequences, and the logged actions."""
        rows, state = self._sequences.expand(firsts) if self._sequences else (firsts, {})
        obs = self.algorithm.tensors(self.logs.observations(rows, self.policy.spec) | state)
        mask = None if self.logs.masks is None else self.algorithm.tensor(self.logs.masks[rows])
        return self.policy(obs, mask).distribution, self.algorithm.tensor(self.logs.actions[rows])

    def _loss(self, distribution: Distribution, actions: Tensor, columns: slice = slice(None)) -> Tensor:
        """The cross-entropy of choices and the squared error of amounts, both 0 at best. No deviation is fitted."""
        if isinstance(distribution, Joint):
            return torch.stack([self._loss(own, actions, part.columns) for part, own in distribution.parts]).sum()
        if not isinstance(distribution, Categorical):
            return ((distribution.sample(None) - actions[:, columns]) / self._spread[columns]).square().sum(1).mean()
        legal = distribution.log_probs > MASKED / 4
        targets = legal * (self._smoothing / legal.sum(-1, keepdim=True))
        targets += (1 - self._smoothing) * F.one_hot(actions[:, columns].long(), legal.shape[-1])
        return F.kl_div((self._sharpness * distribution.log_probs).log_softmax(-1), targets, reduction="batchmean")

    @torch.no_grad()
    def measure(self, chosen: np.ndarray) -> Fit:
        """The present policy's fit in the `chosen` rows, or in an even sample of many. It is rank 0's on every rank."""
        if self._sequences:
            self._sequences.replay()
        firsts = self._sample(chosen, MEASURED_MINIBATCHES)
        losses = []
        modes = []
        logged = []
        for part in np.array_split(firsts, -(-len(firsts) // (4 * self._per_minibatch))):
            distribution, actions = self._decide(part)
            losses.append(self._loss(distribution, actions).item() * len(actions))
            modes.append(distribution.sample(None).cpu().numpy())
            logged.append(actions.cpu().numpy())
        fit = _compared(
            np.concatenate(modes), np.concatenate(logged), self._is_amount, self._least_variance, sum(losses)
        )
        shared: Fit = self.algorithm.setup.ranks.gather(fit)[0]
        return shared


def adopt_units(policy: Policy, logs: Logs) -> None:
    """Give each unbounded action the logged actions' mean as its center, and their deviation as its scale."""
    if policy.head.units is None:
        return
    amounts = logs.actions[:, _amounts(policy.spec.actions)]
    center = amounts.mean(0, dtype=float)
    scale = np.maximum(amounts.std(0, dtype=float), ROUNDING * np.abs(center))
    units = np.where(unbounded(policy.spec.actions) & (scale > 0), [center, scale], [[0], [1]])
    policy.head.units.copy_(torch.from_numpy(units))


def _amounts(layout: ActionLayout) -> np.ndarray:
    """True for each column of an action that is an element of a Box."""
    layouts = [part.layout for part in layout.parts] if isinstance(layout, NestedLayout) else [layout]
    return np.concatenate([np.full(own.width, not own.sizes) for own in layouts])


def _compared(
    modes: np.ndarray, logged: np.ndarray, is_amount: np.ndarray, least_variance: np.ndarray, loss: float
) -> Fit:
    accuracy = usual = explained = None
    if not is_amount.all():
        choices = logged[:, ~is_amount].astype(np.int64)
        accuracy = float(np.mean(modes[:, ~is_amount] == choices))
        usual = float(np.mean([np.bincount(column).max() for column in choices.T])) / len(logged)
    if is_amount.any():
        errors = np.square(modes - logged)[:, is_amount].mean(0)
        variances = np.maximum(logged.var(0, dtype=float), least_variance)[is_amount]
        explained = 1 - float(np.mean(np.minimum(errors / variances, 1)))
    return Fit(len(logged), loss / len(logged) if math.isfinite(loss) else math.inf, accuracy, usual, explained)


class _Sequences:
    """Episodes cut into a recurrent policy's sequences, each with the state in which the policy begins it."""

    EPISODES_AT_ONCE = 512

    def __init__(self, algorithm: Algorithm, logs: Logs) -> None:
        if logs.starts is None:
            raise UsageError(
                "A policy with memory learns from whole episodes, and pretrain.data does not say where they start. "
                + EPISODES_HINT
            )
        self.algorithm = algorithm
        self.logs = logs
        self.length = algorithm.policy.sequence_length
        self._episodes = np.flatnonzero(logs.starts)
        self._episode_lengths = np.diff(self._episodes, append=len(logs))
        steps = np.arange(len(logs)) - np.repeat(self._episodes, self._episode_lengths)
        self.firsts = np.flatnonzero(steps % self.length == 0)
        self._lengths = np.diff(self.firsts, append=len(logs))
        self._states = np.zeros((len(self.firsts), algorithm.policy.memory_size), np.float32)

    def expand(self, firsts: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """All rows of the sequences that begin at `firsts`, and what the policy takes beside their observations."""
        numbers = np.searchsorted(self.firsts, firsts)
        lengths = self._lengths[numbers]
        rows = np.arange(lengths.sum()) + np.repeat(firsts - (lengths.cumsum() - lengths), lengths)
        numbers = np.repeat(numbers, lengths)
        return rows, {MEMORY: self._states[numbers], PLACE: rows + numbers}

    def replay(self) -> None:
        """Run the present policy through the episodes, side by side, to find each sequence's state."""
        for begins, lengths in self._groups():
            state = np.zeros((len(begins), self._states.shape[1]), np.float32)
            for step in range(1, (lengths.max() - 1) // self.length * self.length + 1):
                rows = begins[lengths > step] + step
                obs = self.logs.observations(rows - 1, self.algorithm.policy.spec) | {MEMORY: state[: len(rows)]}
                state = self.algorithm.policy(self.algorithm.tensors(obs), None).extras[MEMORY].cpu().numpy()
                if step % self.length == 0:
                    self._states[np.searchsorted(self.firsts, rows)] = state

    def _groups(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The first rows and the lengths of some episodes, the longest first."""
        order = np.argsort(-self._episode_lengths, kind="stable")
        for start in range(0, len(order), self.EPISODES_AT_ONCE):
            chosen = order[start : start + self.EPISODES_AT_ONCE]
            yield self._episodes[chosen], self._episode_lengths[chosen]
