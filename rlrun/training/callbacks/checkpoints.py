"""The end of each training step: writing its row and its checkpoints, and deciding with all ranks whether to stop."""

import signal
import time
from collections.abc import Callable
from typing import Any

import lightning
import numpy as np

from rlrun.runs import checkpoints
from rlrun.runs.chosen import kept_file, kept_steps
from rlrun.runs.folder import RunFolder
from rlrun.training.callbacks.metric_rows import MetricRows
from rlrun.training.interrupts import Interrupts

# Checkpoints start close together, so that a short run also has one to fall back on.
EARLY_SAVE_SECONDS = (0.0, 2.0, 8.0)


class SaveAndStop(lightning.Callback):
    """It comes last, so that a row holds what the user's callbacks have logged, and a checkpoint what they did."""

    def __init__(self, rows: MetricRows, folder: RunFolder, interrupts: Interrupts, save: Callable[[], None]) -> None:
        self.rows = rows
        self.config = rows.config
        self.module = rows.module
        self.folder = folder
        self.interrupts = interrupts
        self.save = save
        self.status = "finished"  # unless a signal or trainer.max_time ends the loop
        self._keep_every = self.config.trainer.keep_every if self.module.ranks.rank == 0 else None
        self._keep_at = float("inf")
        self._early: list[float] = []
        self._started = self._saved = time.monotonic()

    def on_train_start(self, *_: Any) -> None:
        """Take over the signals, and start the clocks."""
        self.interrupts.install()  # in place of any handler that an env has set
        # A killed run goes back to its last checkpoint, and may take another course from there.
        for steps in kept_steps(self.folder) if self._keep_every else ():
            if steps > self.module.steps:
                kept_file(self.folder, steps).unlink()
        self._early = [] if self.module.steps else list(EARLY_SAVE_SECONDS)
        self._started = self._saved = time.monotonic()
        self._plan()

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        """Write what is due, and stop if that is."""
        module = self.module
        # The last row waits for what the user's callbacks log in the hooks that end a run.
        ends = trainer.should_stop or module.steps >= self.config.total_steps
        is_shared = self.rows.ready and self.config.trainer.callbacks
        if not (is_shared and trainer.strategy.reduce_boolean_decision(ends, all=False)):
            self.rows.flush()
        if module.steps >= self._keep_at:
            checkpoints.save(kept_file(self.folder, module.steps), module.weights_checkpoint())
        self._plan()
        trainer.should_stop = self.save_or_stop(trainer.should_stop)

    def on_train_end(self, *_: Any) -> None:
        """Write the last row."""
        self.rows.flush()

    def _plan(self) -> None:
        """Tell the module up to which step no callback has work to do. The user's see every iteration."""
        if every := self._keep_every:
            self._keep_at = (self.module.steps // every + 1) * every
        self.module.pause_at = 0 if self.config.trainer.callbacks else min(self.rows.next_step, self._keep_at)

    def save_or_stop(self, requested: bool = False) -> bool:
        """Returns whether to stop, and otherwise saves if that is due. Every rank must call it."""
        now = time.monotonic()
        trainer = self.config.trainer
        received = self.interrupts.received
        late = trainer.max_time is not None and now - self._started >= trainer.max_time and self.module.steps > 0
        due = now - self._saved >= min([trainer.checkpoint_seconds, *self._early])
        votes = np.array([requested, received == signal.SIGINT, bool(received), late, due], np.int64)
        requested, sigint, signalled, late, due = self.module.ranks.all_reduce_sum(votes)
        if requested or self.module.steps >= self.config.total_steps:
            return True
        if signalled:
            self.status = "interrupted"
            self.interrupts.received = received or (signal.SIGINT if sigint else signal.SIGTERM)
        elif late:
            self.status = "timed_out"
        elif due:
            self.save()
            self._saved = time.monotonic()
            self._early = self._early[1:]
        return bool(signalled or late)
