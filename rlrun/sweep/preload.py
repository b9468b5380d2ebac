"""The start-up work that is the same for every job, which a sweep's fork server does once.

It imports none of the user's code, touches no GPU and starts none of torch's threads, which a fork would lack.
"""

import contextlib
import importlib
import io
import os
import pkgutil

from rlrun.compat.light_import import import_lightning, without_collection
from rlrun.config.compose import compose
from rlrun.config.pinned import job_files
from rlrun.errors import UsageError
from rlrun.sweep.plan import AS_JOB

MODULES = ("rlrun.cli.main", "rlrun.cli.train", "gymnasium.envs.classic_control")


def preload(logger: str, *options: str) -> None:
    """Import what a run with this logger imports, and do what is far slower the first time, such as composing."""
    os.register_at_fork(after_in_child=_reseed)
    with without_collection():
        import_lightning()
        for name in MODULES:
            importlib.import_module(name)
        _import_all("rlrun.training")
        if logger == "wandb":
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
            importlib.import_module("wandb")
        from rlrun.kernels.support import missing_support
        from rlrun.runs.curve import draw_curve

        if not missing_support():
            _import_all("rlrun.kernels")
        with job_files(), contextlib.suppress(UsageError):  # they may need the other overrides
            compose([*options, AS_JOB])
        draw_curve([{"step": 1, "train/return": 0}], io.BytesIO(), "")


def _import_all(package: str) -> None:
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


def _reseed() -> None:
    """In a fresh process these generators start from the system's entropy. Python sees to its own."""
    import numpy as np
    import torch

    np.random.seed()
    torch.default_generator.seed()
