"""The start-up work that is the same for every job, which a sweep's fork server does once.

It imports none of the user's code, touches no GPU and starts none of torch's threads, which a copy would lack.
"""

import contextlib
import importlib
import io
import os

from rlrun.compat.light_import import import_lightning, without_collection
from rlrun.config.compose import compose
from rlrun.errors import UsageError

MODULES = (
    "rlrun.cli.main",
    "rlrun.cli.train",
    "rlrun.compat.idle_cuda",
    "rlrun.training.launch",
    "rlrun.training.distributed",
    "rlrun.training.rank_runner",
    "rlrun.training.ending",
    "rlrun.training.tasks.gym",
)


def preload() -> None:
    """Import what a run imports, and do what is far slower the first time."""
    os.register_at_fork(after_in_child=_reseed)
    with without_collection():
        import_lightning()
        for name in MODULES:
            importlib.import_module(name)
        from rlrun.kernels.support import missing_support
        from rlrun.runs.curve import draw_curve

        # Each of these is far slower the first time.
        missing_support()
        with contextlib.suppress(UsageError):  # a project's own conf/ may need overrides
            compose([])
        draw_curve([{"step": 1, "train/return": 0}], io.BytesIO(), "")


def _reseed() -> None:
    """In a fresh process these generators start from the system's entropy. Python sees to its own."""
    import numpy as np
    import torch

    np.random.seed()
    torch.default_generator.seed()
