"""The start-up work that is the same for every job."""

import contextlib
import importlib
import io

from rlrun.compat.light_import import import_lightning, without_collection
from rlrun.config.compose import compose
from rlrun.errors import UsageError

MODULES = (
    "rlrun.cli.main",
    "rlrun.cli.train",
    "rlrun.training.launch",
    "rlrun.training.distributed",
    "rlrun.training.rank_runner",
    "rlrun.training.ending",
    "rlrun.training.tasks.gym",
)


def preload(tracked: bool) -> None:
    with without_collection():
        import_lightning()
        for name in (*MODULES, *["wandb"] * tracked):
            importlib.import_module(name)
        from rlrun.kernels import mirrored
        from rlrun.kernels.support import missing_support
        from rlrun.runs.curve import draw_curve

        # Each of these is far slower the first time.
        missing_support()
        mirrored.changed(mirrored.HEAD | mirrored.NETWORK | mirrored.UPDATE)
        with contextlib.suppress(UsageError):  # a project's own conf/ may need overrides
            compose([])
        draw_curve([{"step": 1, "train/return": 0}], io.BytesIO(), "")


def reseed() -> None:
    """In a fresh process these generators start from the system's entropy. Python sees to its own."""
    import numpy as np
    import torch

    np.random.seed()
    torch.default_generator.seed()
