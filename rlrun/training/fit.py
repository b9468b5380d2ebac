"""Running Lightning's loop with rlrun's callbacks and the user's."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from rlrun.compat.lightning_loop import leave_process_alone
from rlrun.errors import tolerate_library_warnings
from rlrun.training.callbacks.checkpoint_and_stop import CheckpointAndStop
from rlrun.training.callbacks.evaluate import Evaluate
from rlrun.training.callbacks.keep_weights import KeepWeights
from rlrun.training.callbacks.metric_rows import MetricRows, WriteRows
from rlrun.training.callbacks.users import UserCallbacks
from rlrun.training.hardware import Hardware
from rlrun.training.module import RLModule
from rlrun.training.strategy import RankStrategy


def fit(
    module: RLModule,
    evaluate: Evaluate,
    rows: MetricRows,
    keep: KeepWeights,
    users: UserCallbacks,
    stopper: CheckpointAndStop,
    hardware: Hardware,
    folder: Path,
    loggers: Sequence[Logger],
) -> None:
    """Iterate until `stopper` ends it. After each `module.training_step` come the callbacks, in this order."""
    own = [users, *users.callbacks] if users.callbacks else []
    callbacks = [evaluate, rows, *own, WriteRows(rows), keep, stopper]
    for callback in users.callbacks:
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            # Apart from rlrun's own last.ckpt and best.ckpt, and whatever the first logger is.
            callback.dirpath = str(folder / "checkpoints" / "lightning")
    tolerate_library_warnings()
    with _quiet_lightning():
        trainer = lightning.Trainer(
            accelerator=hardware.accelerator,
            devices=1 if hardware.accelerator == "cpu" else [module.ranks.rank],
            strategy=RankStrategy(hardware.device(module.ranks.rank), module.ranks),
            plugins=[LightningEnvironment()],  # or it would take Slurm's tasks for its own ranks
            callbacks=callbacks,
            max_epochs=1,
            default_root_dir=folder,
            **(_features(users.callbacks) if own else {"barebones": True}),
        )
        trainer.callbacks = callbacks  # type: ignore[attr-defined]  # it had moved any ModelCheckpoint last
        trainer.loggers = list(loggers) if own else []  # for callbacks only: the rows go to them directly
        leave_process_alone(trainer)
        # A range, since Lightning prefetches from an iterator and a DataLoader draws from the global generator.
        trainer.fit(module, range(module.iterations, sys.maxsize))


def _features(callbacks: Sequence[lightning.Callback]) -> dict[str, Any]:
    """Of Lightning's features, only those that the user's callbacks bring."""
    kinds = {
        "enable_checkpointing": Checkpoint,
        "enable_progress_bar": ProgressBar,
        "enable_model_summary": ModelSummary,
    }
    features: dict[str, Any] = {name: any(isinstance(c, kind) for c in callbacks) for name, kind in kinds.items()}
    # A run is one long epoch, so EarlyStopping and ModelCheckpoint must act on evaluations instead.
    return features | {"logger": False, "check_val_every_n_epoch": None}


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
