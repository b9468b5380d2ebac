"""Keeping the weights by step."""

from typing import Any

import lightning

from rlrun.runs import checkpoints
from rlrun.runs.chosen import kept_file, kept_steps
from rlrun.runs.folder import RunFolder
from rlrun.training.module import RLModule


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
