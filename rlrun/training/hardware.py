"""The fixed rules that pick a run's device and threads. They never depend on a timing."""

from dataclasses import dataclass

import torch

from rlrun.config.resources import stays_on_cpu, threads_per_rank, usable_cores
from rlrun.config.schema import Config
from rlrun.errors import UsageError
from rlrun.training.backends import choose_backend


@dataclass(frozen=True)
class Hardware:
    accelerator: str  # cpu or cuda
    threads: int
    backend: str

    def device(self, rank: int = 0) -> torch.device:
        return torch.device("cpu") if self.accelerator == "cpu" else torch.device("cuda", rank)


def choose_hardware(config: Config) -> Hardware:
    trainer, gpus = config.trainer, torch.cuda.device_count() if torch.cuda.is_available() else 0
    on_cpu = stays_on_cpu(config) or (trainer.accelerator == "auto" and not gpus)
    accelerator = "cpu" if on_cpu else "cuda"
    if accelerator == "cuda" and gpus < trainer.devices:
        raise UsageError(
            f"This run needs {trainer.devices} GPU(s), but torch sees {gpus}. "
            "Lower trainer.devices, or set trainer.accelerator=cpu."
        )
    threads = threads_per_rank(config, usable_cores())
    return Hardware(accelerator, threads, choose_backend(config, torch.device(accelerator)))
