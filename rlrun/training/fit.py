"""Running Lightning's loop with rlrun's callbacks and the user's, as one rank of the run."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_only

from rlrun.algos.ranks import Ranks
from rlrun.compat.lightning_loop import leave_process_alone
from rlrun.errors import tolerate_library_warnings
from rlrun.training.hardware import Hardware
from rlrun.training.module import RLModule

_REDUCTIONS = {"mean": torch.mean, "avg": torch.mean, "sum": torch.sum, "max": torch.amax, "min": torch.amin}


def fit(
    module: RLModule, callbacks: list[lightning.Callback], hardware: Hardware, folder: Path, loggers: Sequence[Logger]
) -> None:
    """Run `module.training_step` and then the `callbacks` in their order, until one of them stops the loop."""
    has_users = bool(module.task.config.trainer.callbacks)
    for callback in callbacks:
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            # Apart from rlrun's own last.ckpt and best.ckpt, and whatever the first logger is.
            callback.dirpath = str(folder / "checkpoints" / "lightning")
    tolerate_library_warnings()
    warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")  # policies stay in it on purpose
    with _quiet_lightning():
        trainer = lightning.Trainer(
            accelerator=hardware.accelerator,
            devices=1 if hardware.accelerator == "cpu" else [module.ranks.rank],
            strategy=RankStrategy(hardware.device(module.ranks.rank), module.ranks),
            plugins=[LightningEnvironment()],  # or it would take Slurm's tasks for its own ranks
            callbacks=callbacks,
            max_epochs=1,
            default_root_dir=folder,
            **(_features(callbacks) if has_users else {"barebones": True}),
        )
        trainer.callbacks = callbacks  # type: ignore[attr-defined]  # it had moved any ModelCheckpoint last
        trainer.loggers = list(loggers) if has_users else []  # for callbacks only: the rows go to them directly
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


class RankStrategy(SingleDeviceStrategy):
    """One device, with the rank and the collectives of the run. The Updater averages the gradients."""

    def __init__(self, device: torch.device | str, ranks: Ranks) -> None:
        super().__init__(device)
        self.ranks = ranks
        self.global_rank = self.local_rank = ranks.rank
        self.world_size = ranks.size
        rank_zero_only.rank = ranks.rank  # type: ignore[attr-defined]  # whatever SLURM_PROCID says

    @property
    def is_global_zero(self) -> bool:
        """Whether this is the rank that writes the run's files."""
        return self.global_rank == 0

    def barrier(self, *_: Any, **__: Any) -> None:
        """Wait for all ranks."""
        self.ranks.gather(None)

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        """The `obj` of rank `src`."""
        return self.ranks.gather(obj)[src]

    def all_gather(self, tensor: torch.Tensor, group: Any = None, sync_grads: bool = False) -> torch.Tensor:
        """Each rank's `tensor`, stacked along a new first axis if there are several ranks."""
        if self.world_size == 1:
            return tensor
        return torch.stack(self.ranks.gather(tensor.detach().cpu())).to(tensor.device)

    def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        """The mean, sum, max or min of a tensor over the ranks, by name or as a ReduceOp. None is the sum."""
        if self.world_size == 1 or not isinstance(tensor, torch.Tensor):
            return tensor
        name = getattr(reduce_op, "name", reduce_op or "sum").lower()
        return _REDUCTIONS[name](self.all_gather(tensor).double(), dim=0).to(tensor.dtype)  # type: ignore[operator]

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        """Whether all ranks decided so, or with `all=False` any of them."""
        votes = sum(self.ranks.gather(bool(decision)))
        return votes == self.world_size if all else votes > 0

    def teardown(self) -> None:
        """Leave the weights on their device and in their flat buffer, for the final evaluation."""
