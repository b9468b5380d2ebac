"""Running Lightning's loop until the run is finished, out of time or interrupted."""

import contextlib
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import lightning
import numpy as np
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from rlrun.config.schema import Config
from rlrun.training.hardware import Hardware
from rlrun.training.interrupts import Interrupts
from rlrun.training.module import RLModule
from rlrun.training.monitor import Monitor

# Checkpoints start close together, so that a short run also has one to fall back on.
EARLY_SAVE_SECONDS = (0.0, 2.0, 8.0)


class Pacer(lightning.Callback):
    """Decides, with all ranks, when to save and when to stop."""

    def __init__(self, module: RLModule, config: Config, interrupts: Interrupts, save: Callable[[], None]) -> None:
        self.module, self.config, self.interrupts, self.save = module, config, interrupts, save
        self.status: str | None = None
        self._early: list[float] = []
        self._started = self._saved = time.monotonic()

    def on_train_start(self, *_: Any) -> None:
        self.interrupts.install()  # in place of Lightning's handler, which stops without saving
        self._early = [] if self.module.steps else list(EARLY_SAVE_SECONDS)
        self._started = self._saved = time.monotonic()

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        trainer.should_stop = self.decide()

    def decide(self) -> bool:
        now, trainer, received = time.monotonic(), self.config.trainer, self.interrupts.received
        late = trainer.max_time is not None and now - self._started >= trainer.max_time and self.module.steps > 0
        votes = [
            received == signal.SIGINT,
            received == signal.SIGTERM,
            late,
            now - self._saved >= min([trainer.checkpoint_seconds, *self._early]),
        ]
        sigint, sigterm, late, due = self.module.ranks.total(np.array(votes, np.int64))
        if self.module.steps >= self.config.total_steps:
            self.status = "finished"
        elif sigint or sigterm:
            self.status, self.interrupts.received = (
                "interrupted",
                received or (signal.SIGINT if sigint else signal.SIGTERM),
            )
        elif late:
            self.status = "timed_out"
        elif due:
            self.save()
            self._saved, self._early = time.monotonic(), self._early[1:]
        return self.status is not None


def fit(module: RLModule, monitor: Monitor, pacer: Pacer, hardware: Hardware) -> str:
    """Returns the run's status."""
    if not pacer.decide():
        with _quiet_lightning(), contextlib.suppress(SIGTERMException):
            # Each rank is a single-device Trainer; Learner averages the gradients over ranks.
            trainer = lightning.Trainer(
                accelerator=hardware.accelerator,
                devices=1 if hardware.accelerator == "cpu" else [module.ranks.rank],
                plugins=[LightningEnvironment()],  # or it would take over Slurm's signals
                callbacks=[monitor, pacer, _StayOnDevice()],
                max_epochs=1,
                barebones=True,
            )
            # A range, since Lightning prefetches from an iterator and a DataLoader draws from the global generator.
            trainer.fit(module, range(sys.maxsize))
        pacer.interrupts.install()
    return pacer.status or "interrupted"


class _StayOnDevice(lightning.Callback):
    def setup(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        # Teardown would move the weights to the CPU, and out of their flat buffer, before the last evaluation.
        trainer.strategy.teardown = lambda: None  # type: ignore[method-assign]


@contextlib.contextmanager
def _quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    except SystemExit as exit:
        # Lightning turns a KeyboardInterrupt into exit code 1.
        if isinstance(exit.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
