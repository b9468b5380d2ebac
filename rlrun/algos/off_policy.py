"""What SAC and DQN share: keep every transition, and pay for each env step with updates on old ones."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rlrun.algos.algorithm import Algorithm, Setup
from rlrun.algos.estimators import explained_variance
from rlrun.algos.replay import ReplayBuffer, Transitions
from rlrun.algos.value_units import ValueUnits
from rlrun.collect.actor import Acted
from rlrun.collect.rollout import Batch, Rollout
from rlrun.envs.spaces.observations import Arrays
from rlrun.guards.q_values import QWatcher, no_updates_record

EXPLAINED_VARIANCE_EVERY = 8  # updates. A row of metrics averages it, so measuring each one would only cost time


@dataclass(frozen=True)
class ReplayConfig:
    """How experience is kept and reused. All but `make_buffer` are the keys of the same names under `algo`."""

    transient = ("make_buffer",)

    buffer_size: int = 100_000
    learning_starts: int = 1_000
    minibatch_size: int = 256
    updates_per_step: float = 1.0
    normalize_returns: bool = True
    make_buffer: Callable[[Setup, int, str], ReplayBuffer] = ReplayBuffer  # or a subclass


class OffPolicy(Algorithm):
    """An algorithm that learns from a replay buffer. A subclass says how it explores and what one update is."""

    transient: tuple[str, ...] = ("latest", "backend", "cut_weight")

    def __init__(self, setup: Setup, replay: ReplayConfig) -> None:
        super().__init__(setup)
        self.replay = replay
        self.buffer = replay.make_buffer(setup, replay.buffer_size, "algo.buffer_size")
        self.watcher = QWatcher(setup.gamma, setup.spec.who)
        self.units = ValueUnits()
        self.updates = 0
        # What computes the losses: the algorithm's own torch methods, or compiled ones of the same names.
        self.backend: Any = self
        self.latest: Transitions | None = None  # the minibatch of the last update
        # The latest update's Q-values and targets, as tensors or arrays, until the metrics take them.
        self.fit: tuple[Any, Any] | None = None
        # Where an episode was cut off, the weight of the last state's value. The rest goes to the `units`' center.
        self.cut_weight = 1.0
        self._owed = 0.0  # the share of an update that is left over
        total = setup.progress.total_steps
        if setup.guarded and (record := no_updates_record(replay.learning_starts, replay.updates_per_step, total)):
            setup.warn(record)

    def use_backend(self, backend: Any) -> None:
        """Compute the losses with `backend`, and act with its `actor`."""
        self.backend = backend
        self.actor = backend.actor

    @abstractmethod
    def explore(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray) -> Acted:
        """Actions for training. Before learning starts they should be uniform."""

    @abstractmethod
    def update(self) -> Mapping[str, float]:
        """One update on a minibatch from `sample`. Returns metrics, among them `q`, the mean Q-value."""

    @property
    def warming_up(self) -> bool:
        """Whether the run is still before `learning_starts`, with a policy that knows nothing yet."""
        return not self.setup.warm_start and self.setup.progress.steps < self.replay.learning_starts

    def sample(self, steps: int = 1) -> Transitions:
        """A minibatch from the buffer, with returns over so many `steps`, in the `units` of the values."""
        batch = self.buffer.sample(self.replay.minibatch_size, steps)
        self.latest = self.units.convert(batch, self.setup.ranks) if self.replay.normalize_returns else batch
        if self.cut_weight < 1 and self.replay.normalize_returns and self.buffer.drawn is not None:
            self.latest.discounts[self.buffer.reaches_end(self.buffer.drawn, steps)] *= self.cut_weight
        return self.latest

    def act(self, obs: Arrays, mask: np.ndarray | None, noise: np.ndarray | None) -> Acted:
        """The exploring actions. There are no values to give."""
        if noise is not None:
            return self.explore(obs, mask, noise)
        zeros = np.zeros(len(next(iter(obs.values()))), np.float32)  # only values are wanted, and none are used
        return np.zeros((len(zeros), self.setup.spec.actions.width), np.float32), zeros, zeros

    def remember(self, rollout: Rollout) -> None:
        """Add a rollout to the buffer: training's own, logs, or the steps on which an expert was asked."""
        self.buffer.add(rollout)
        self.watcher.see_rewards(rollout.flattened(rollout.rewards))

    def learn(self, rollout: Rollout) -> dict[str, float]:
        """Add the rollout to the buffer, and take the updates that are due. Returns their mean metrics."""
        self.remember(rollout)
        due = self._updates_due(rollout)
        metrics = self.buffer.metrics()
        for _ in range(due):
            self.updates += 1
            for name, value in self.update().items():
                metrics[name] = metrics.get(name, 0.0) + value / due
        if "q" in metrics:
            metrics["q"] = self.units.center + self.units.scale * metrics["q"]
            metrics["q_scale"] = self.units.scale
        if self.fit and (self.updates - 1) % EXPLAINED_VARIANCE_EVERY < due:
            metrics |= explained_variance(*map(_array, self.fit))
        self.fit = None
        # A skipped update is reported by its own guard, and would spoil the means of a whole row.
        metrics = {name: value for name, value in metrics.items() if math.isfinite(value)}
        if self.setup.guarded:
            for record in self.watcher.review(metrics, self.updates, self.setup.progress.steps):
                self.setup.warn(record)
        return metrics

    def _updates_due(self, rollout: Rollout) -> int:
        """The same number on every rank."""
        stepped = rollout.valid if rollout.valid.shape[2] == 1 else rollout.valid.any(2)
        steps = int(np.count_nonzero(stepped))
        empty = not len(self.buffer)
        if self.setup.ranks.size > 1:
            steps, empty = self.setup.ranks.all_reduce_sum(np.array([steps, empty])).tolist()
        early = max(self.replay.learning_starts - self.setup.progress.steps, 0)
        self._owed += max(steps - early, 0) * self.replay.updates_per_step
        due = 0 if empty else int(self._owed + 1e-9)
        self._owed -= due
        return due

    def evidence(self) -> dict[str, Any]:
        """The last minibatch, with weights of 1, so that a replay passes forwards and backwards through the policy."""
        if self.latest is None:
            return {}
        obs = {name: _array(value) for name, value in self.latest.obs.items()}
        ones = np.ones(len(self.latest.actions), np.float32)
        batch = Batch(obs, _array(self.latest.masks), _array(self.latest.actions), 0 * ones, ones, None)
        return self.policy.evidence(batch=batch.as_dict())


def _array(value: Any) -> Any:
    return value.cpu().numpy() if isinstance(value, torch.Tensor) else value
