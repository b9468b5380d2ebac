"""The cores and GPUs that this process may use, found without importing torch."""

import itertools
import math
import os
import shutil
import subprocess
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Machine:
    """`cores` is the CPU affinity. A container may see many and have time on fewer: that is `usable`."""

    cores: tuple[int, ...]
    usable: int
    gpus: tuple[str, ...] = ()

    @classmethod
    def detect(cls) -> "Machine":
        if hasattr(os, "sched_getaffinity"):
            cores = tuple(sorted(os.sched_getaffinity(0)))
        else:
            cores = tuple(range(os.cpu_count() or 1))
        return cls(cores, min(len(cores), cpu_quota() or len(cores)), visible_gpus())


def cpu_quota(root: Path = CGROUP) -> int | None:
    """The cores' worth of time that the container allows (cgroup v2 or v1), or None without a limit."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((root / name).read_text() for name in names).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None


def visible_gpus() -> tuple[str, ...]:
    """The GPUs, each by the name that selects it in CUDA_VISIBLE_DEVICES."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        # CUDA reads the list up to its first invalid entry, which is why -1 hides every GPU.
        names = itertools.takewhile(_names_a_gpu, (name.strip() for name in listed.split(",")))
        return tuple(dict.fromkeys(names))
    if shutil.which("nvidia-smi") is None or metadata.version("torch").endswith("+cpu"):
        return ()
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ()
    return tuple(filter(_names_a_gpu, answer.stdout.split()))


def _names_a_gpu(name: str) -> bool:
    return name.isdecimal() or name.startswith(("GPU-", "MIG-"))
