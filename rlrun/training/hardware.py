"""The fixed rules that pick a run's device and threads. They never depend on a timing."""

import os
from dataclasses import dataclass

import torch

from rlrun.config.schema import Config
from rlrun.errors import UsageError
from rlrun.training.backends import choose_backend

MAX_THREADS = 8


@dataclass(frozen=True)
class Hardware:
    accelerator: str  # cpu or cuda
    threads: int
    backend: str

    def device(self, rank: int = 0) -> torch.device:
        return torch.device("cpu") if self.accelerator == "cpu" else torch.device("cuda", rank)


def choose_hardware(config: Config) -> Hardware:
    trainer, gpus = config.trainer, torch.cuda.device_count() if torch.cuda.is_available() else 0
    accelerator = {"gpu": "cuda", "auto": "cuda" if gpus and not config.model.is_small else "cpu"}.get(
        trainer.accelerator, trainer.accelerator
    )
    if accelerator == "cuda" and gpus < trainer.devices:
        raise UsageError(
            f"This run needs {trainer.devices} GPU(s), but torch sees {gpus}. "
            "Lower trainer.devices, or set trainer.accelerator=cpu."
        )
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = trainer.threads or (
        1 if config.model.is_small else max(1, min(cores // trainer.devices, MAX_THREADS))
    )
    return Hardware(accelerator, threads, choose_backend(config, torch.device(accelerator)))
