"""The private parts of Lightning's Trainer that a run must set. pyproject.toml bounds the version.

Lightning has no public way to resume its counters without one of its own checkpoints, or to leave signals alone.
tests/training/callbacks/test_callbacks.py holds each of these to its effect.
"""

import math
from collections.abc import Callable
from typing import Any

from lightning.pytorch import callbacks


def leave_process_alone(trainer: Any) -> None:
    """Keep Lightning from handling signals, and from resuming any hpc_ckpt_N.ckpt under Slurm.

    Its SIGTERM handler stops without saving, and its broadcasts would hang beside a rank that has a fault.
    """
    trainer._signal_connector.register_signal_handlers = lambda: None
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None
    trainer._checkpoint_connector._user_managed = True


def count_batches_from(trainer: Any, first: int) -> None:
    """Start `batch_idx` at `first`, in an epoch of unknown length. Call it in `on_train_start`."""
    trainer.fit_loop.max_batches = math.inf
    batches = trainer.fit_loop.epoch_loop.batch_progress
    reset = batches.reset_on_run

    def go_on_counting() -> None:
        reset()
        batches.current.ready = batches.current.completed = first

    batches.reset_on_run = go_on_counting


def set_global_step(trainer: Any, step: int) -> None:
    """Set `trainer.global_step`, which otherwise counts the steps of optimizers that Lightning has wrapped."""
    trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = step


def set_logging_step(trainer: Any, step: int, due: bool) -> None:
    """Have Lightning's monitors log at `step`, and only if it is `due`."""
    trainer.fit_loop.epoch_loop._batches_that_stepped = step
    trainer.log_every_n_steps = int(due)


def mark_validated(trainer: Any) -> None:
    """From now on, ModelCheckpoint raises if the metric that it monitors is missing, as after any validation."""
    trainer.fit_loop.epoch_loop.val_loop._has_run = True


def needs_epochs(callback: Any) -> bool:
    """Whether one of Lightning's callbacks was set to act only when an epoch ends. It keeps its arguments private."""
    if isinstance(callback, callbacks.ModelCheckpoint):
        return callback.every_n_epochs is not None and callback.every_n_epochs > 1
    if isinstance(callback, callbacks.Timer):
        return callback._interval == "epoch"
    return isinstance(callback, callbacks.EarlyStopping) and bool(callback._check_on_train_epoch_end)


def needs_validation(callback: Any) -> bool:
    """Whether one of Lightning's callbacks acts only after a validation."""
    if isinstance(callback, callbacks.ModelCheckpoint):
        return bool(callback.every_n_epochs) and not callback._save_on_train_epoch_end
    return isinstance(callback, callbacks.EarlyStopping)


def take_over_logger(logger: Any, guard: Callable[[Callable[..., Any]], Callable[..., None]]) -> Callable[[str], None]:
    """Wrap a logger's methods in `guard`, and return its `finalize`, which the Trainer can then no longer call.

    Callbacks must get the logger itself, since they may ask for its class. The Trainer would finalise it before the
    final evaluation, and as a success whatever the run's status.
    """
    for name in ("log_metrics", "log_hyperparams", "log_graph", "save"):
        setattr(logger, name, guard(getattr(logger, name)))
    finalize = logger.finalize
    logger.finalize = lambda status: None
    return finalize
