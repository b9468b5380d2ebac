"""The cores, GPUs and operating system that a run has, and the rules that single runs and sweeps share for them.

Imports no torch.
"""

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Sequence

from rlrun.compat.cgroups import cpu_quota
from rlrun.config.keys import Sections
from rlrun.errors import UsageError

MAX_THREADS = 8
# A sweep sets it for a job that holds GPUs, which must then not fall back to the CPU.
LEASED_VARIABLE = "RLRUN_LEASED_GPUS"
CUDA_BUILD_HINT = (
    "Install a build of torch that fits the driver (https://pytorch.org/get-started/locally/), "
    "or set trainer.accelerator=cpu."
)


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


def offered_gpus() -> tuple[str, ...]:
    """Each by the name that selects it in CUDA_VISIBLE_DEVICES. torch may be unable to use them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        # CUDA reads the list up to its first invalid entry, which is why -1 hides every GPU.
        names = itertools.takewhile(_names_a_gpu, (name.strip() for name in listed.split(",")))
        return tuple(dict.fromkeys(names))
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ()
    return tuple(filter(_names_a_gpu, answer.stdout.split()))


def _names_a_gpu(name: str) -> bool:
    return name.isdecimal() or name.startswith(("GPU-", "MIG-"))


def require_posix(feature: str, alternative: str) -> None:
    """Refuse `feature` on Windows, and suggest `alternative`."""
    if os.name != "posix" or sys.platform == "win32":
        raise UsageError(f"{feature} needs Linux or macOS. On Windows, use WSL, or {alternative}.")


def check_platform(config: Sections) -> None:
    """Refuse the settings that this operating system cannot honour."""
    if config.logger.uses("wandb"):
        require_posix("logger=wandb", "set logger=none")
    if config.trainer.devices > 1:
        require_posix(f"trainer.devices={config.trainer.devices}", "set trainer.devices=1")
