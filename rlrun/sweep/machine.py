"""The cores and GPUs that this process may use, found without importing torch."""

import itertools
import os
import shutil
import subprocess
from dataclasses import dataclass
from importlib import metadata

from rlrun.config.resources import allowed_cores, usable_cores


@dataclass(frozen=True)
class Machine:
    """`cores` is the CPU affinity, and `usable` is how many of them the CPU quota allows at once."""

    cores: tuple[int, ...]
    usable: int
    gpus: tuple[str, ...] = ()

    @classmethod
    def detect(cls) -> "Machine":
        return cls(allowed_cores(), usable_cores(), visible_gpus())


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
