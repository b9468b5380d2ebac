"""The fixed rules that pick a run's device and threads. They never depend on a timing."""

import os
import warnings
from dataclasses import dataclass

import torch

from rlrun.config.gpus import CUDA_BUILD_HINT, LEASED_VARIABLE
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
    trainer = config.trainer
    gpus = 0 if stays_on_cpu(config) else usable_gpus()
    if not (gpus or stays_on_cpu(config)):
        if leased := os.environ.get(LEASED_VARIABLE):
            raise UsageError(f"This job holds GPU {leased}, which torch cannot use: {why_no_cuda()}. {CUDA_BUILD_HINT}")
        if trainer.accelerator != "auto":
            raise no_gpu_error(trainer.accelerator)
    accelerator = "cuda" if gpus else "cpu"
    if accelerator == "cuda" and gpus < trainer.devices:
        raise UsageError(
            f"This run needs {trainer.devices} GPU(s), but torch sees {gpus}. "
            "Lower trainer.devices, or set trainer.accelerator=cpu."
        )
    threads = threads_per_rank(config, usable_cores())
    return Hardware(accelerator, threads, choose_backend(config, torch.device(accelerator)))


def usable_gpus() -> int:
    with warnings.catch_warnings(action="ignore"):  # about the driver, which why_no_cuda words
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def why_no_cuda() -> str:
    if torch.version.cuda is None and torch.version.hip is None:
        return f"torch {torch.__version__} is built without CUDA"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return str(error).partition(". ")[0].rstrip(".")
    return "torch sees no device"


def no_gpu_error(accelerator: str) -> UsageError:
    return UsageError(
        f"trainer.accelerator={accelerator} needs a GPU, but torch sees 0: {why_no_cuda()}. {CUDA_BUILD_HINT}"
    )
