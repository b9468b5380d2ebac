"""The cores and GPUs that this process may use, found without importing torch."""

import os
from dataclasses import dataclass
from importlib import metadata

from rlrun.config.gpus import offered_gpus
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
    """The GPUs to lease. With a CPU build of torch, those are only the ones that the user lists."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ and metadata.version("torch").endswith("+cpu"):
        return ()
    return offered_gpus()
