"""The fixed rules for a run's threads and device, which single runs and sweeps share. Imports no torch."""

import contextlib
import os
from collections.abc import Sequence

from rlrun.compat.cgroups import cpu_quota
from rlrun.config.keys import Sections

MAX_THREADS = 8


def threads_per_rank(config: Sections, cores: int) -> int:
    """`cores` is what the run has for all of its ranks."""
    share = max(1, min(cores // config.trainer.devices, MAX_THREADS))
    return config.trainer.threads or (1 if config.model.is_small else share)


def stays_on_cpu(config: Sections) -> bool:
    """Whether the run would leave a GPU unused."""
    return config.trainer.accelerator == "cpu" or (config.trainer.accelerator == "auto" and config.model.is_small)


def allowed_cores() -> tuple[int, ...]:
    """The CPU affinity."""
    if hasattr(os, "sched_getaffinity"):
        return tuple(sorted(os.sched_getaffinity(0)))
    return tuple(range(os.cpu_count() or 1))


def confine(pid: int, cores: Sequence[int]) -> None:
    """Keep a process to these cores, where the system allows it."""
    if cores and hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(pid, cores)


def usable_cores() -> int:
    """A container may see many cores and have time on fewer."""
    allowed = len(allowed_cores())
    return min(allowed, cpu_quota() or allowed)
