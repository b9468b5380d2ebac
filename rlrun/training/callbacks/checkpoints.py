"""Deciding, with all ranks, when to save and when to stop; and keeping the weights by step."""

import enum
import signal
import time
from collections.abc import Callable
from typing import Any

import lightning
import numpy as np

from rlrun.config.schema import Config
from rlrun.runs import checkpoints
from rlrun.runs.chosen import kept_file, kept_steps
from rlrun.runs.folder import RunFolder
from rlrun.training.interrupts import Interrupts
from rlrun.training.module import RLModule

# Checkpoints start close together, so that a short run also has one to fall back on.
EARLY_SAVE_SECONDS = (0.0, 2.0, 8.0)


class Stop(enum.Enum):
    """Why the loop ended."""

    TOTAL_STEPS = enum.auto()
    REQUESTED = enum.auto()  # through trainer.should_stop
    SIGNAL = enum.auto()
    MAX_TIME = enum.auto()


class CheckpointAndStop(lightning.Callback):
    """Saves periodically and ends the loop. It comes last, so that a checkpoint holds what every callback did."""

    def __init__(self, config: Config, module: RLModule, interrupts: Interrupts, save: Callable[[], None]) -> None:
        self.config = config
        self.module = module
        self.interrupts = interrupts
        self.save = save
        self.stop: Stop | None = None
        self._early: list[float] = []
        self._started = self._saved = time.monotonic()

    def on_train_start(self, *_: Any) -> None:
        """Take over the signals, and start the clocks."""
        self.interrupts.install()  # in place of any handler that an env has set
        self._early = [] if self.module.steps else list(EARLY_SAVE_SECONDS)
        self._started = self._saved = time.monotonic()

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        """Save if that is due, or stop."""
        trainer.should_stop = self.decide(trainer.should_stop)

    def decide(self, requested: bool = False) -> bool:
        """Every rank must call it. Returns whether to stop."""
        now = time.monotonic()
        trainer = self.config.trainer
        received = self.interrupts.received
        late = trainer.max_time is not None and now - self._started >= trainer.max_time and self.module.steps > 0
        due = now - self._saved >= min([trainer.checkpoint_seconds, *self._early])
        votes = np.array([requested, received == signal.SIGINT, bool(received), late, due], np.int64)
        requested, sigint, signalled, late, due = self.module.ranks.all_reduce_sum(votes)
        if self.module.steps >= self.config.total_steps:
            self.stop = Stop.TOTAL_STEPS
        elif requested:
            self.stop = Stop.REQUESTED
        elif signalled:
            self.stop = Stop.SIGNAL
            self.interrupts.received = received or (signal.SIGINT if sigint else signal.SIGTERM)
        elif late:
            self.stop = Stop.MAX_TIME
        elif due:
            self.save()
            self._saved = time.monotonic()
            self._early = self._early[1:]
        return self.stop is not None


class KeepWeights(lightning.Callback):
    """Rank 0 writes step_N.ckpt after the first iteration that reaches each multiple of `every`; N is exact."""

    def __init__(self, every: int | None, module: RLModule, folder: RunFolder) -> None:
        self.every = every
        self.module = module
        self.folder = folder
        self._next = 0

    def on_train_start(self, *_: Any) -> None:
        """Plan the first checkpoint to keep."""
        # A killed run goes back to its last checkpoint, and may take another course from there.
        for steps in kept_steps(self.folder) if self.every and self.module.ranks.rank == 0 else ():
            if steps > self.module.steps:
                kept_file(self.folder, steps).unlink()
        self._plan()

    def on_train_batch_end(self, *_: Any) -> None:
        """Keep the weights, if that is due."""
        module = self.module
        if self.every and module.steps >= self._next and module.ranks.rank == 0:
            checkpoints.save(kept_file(self.folder, module.steps), module.weights_checkpoint())
        self._plan()

    def _plan(self) -> None:
        if self.every:
            self._next = (self.module.steps // self.every + 1) * self.every
            self.module.pause_at = min(self.module.pause_at, self._next)
