"""The fixed rules that pick a run's device and threads, and warnings about where it was started."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from rlrun.compat.idle_cuda import leaving_cuda_idle
from rlrun.config.resources import (
    CUDA_BUILD_HINT,
    LEASED_VARIABLE,
    offered_gpus,
    stays_on_cpu,
    threads_per_rank,
    usable_cores,
)
from rlrun.config.schema import Config
from rlrun.errors import UsageError
from rlrun.guards.diagnostics import Diagnostic
from rlrun.training.assembly.backends import choose_backend

# A launcher, the variable that numbers its processes, and those that may count them.
LAUNCHERS = (
    ("torchrun", "RANK", ("WORLD_SIZE",)),
    ("mpirun", "OMPI_COMM_WORLD_RANK", ("OMPI_COMM_WORLD_SIZE",)),
    ("srun", "SLURM_PROCID", ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")),
)


@dataclass(frozen=True)
class Hardware:
    """What a run computes on."""

    accelerator: str  # cpu or cuda
    threads: int
    backend: str

    def device(self, rank: int = 0) -> torch.device:
        """The device of a rank."""
        return torch.device("cpu") if self.accelerator == "cpu" else torch.device("cuda", rank)


def choose_hardware(config: Config) -> Hardware:
    """Apply the rules to this machine. Refuses a GPU that was asked for and cannot be had."""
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


@contextlib.contextmanager
def using(hardware: Hardware, rank: int, deterministic: bool) -> Iterator[None]:
    """Have torch compute on a rank's device and threads, and put its settings back afterwards."""
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(hardware.threads)
        if deterministic:
            stack.enter_context(_deterministic_algorithms())
        if hardware.accelerator == "cuda":
            torch.cuda.set_device(hardware.device(rank))
        else:
            stack.enter_context(leaving_cuda_idle())
        yield


@contextlib.contextmanager
def _deterministic_algorithms() -> Iterator[None]:
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark = torch.backends.cudnn.benchmark
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats its results only with a fixed one
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
        torch.backends.cudnn.benchmark = benchmark


def usable_gpus() -> int:
    """The GPUs on which CUDA starts. `is_available` may only have counted them, whatever the driver's version."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(RuntimeError):  # why_no_cuda words these
        if torch.cuda.is_available():
            torch.cuda.init()
            return torch.cuda.device_count()
    return 0


def why_no_cuda() -> str:
    """Why `usable_gpus` is 0, as a clause."""
    if torch.version.cuda is None and torch.version.hip is None:
        return f"torch {torch.__version__} is built without CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except RuntimeError as error:
        return str(error).partition(". ")[0].rstrip(".")
    return "torch sees no device"


def no_gpu_error(accelerator: str) -> UsageError:
    """The refusal of `trainer.accelerator` where no GPU is usable."""
    return UsageError(
        f"trainer.accelerator={accelerator} needs a GPU, but torch sees 0: {why_no_cuda()}. {CUDA_BUILD_HINT}"
    )


def surroundings_records(config: Config, hardware: Hardware) -> Iterator[Diagnostic]:
    """The warnings that apply to this run."""
    wanted_gpu = hardware.accelerator == "cpu" and not stays_on_cpu(config)
    if wanted_gpu and (gpus := offered_gpus() or tuple(map(str, range(torch.cuda.device_count())))):
        message = f"torch cannot use GPU {','.join(gpus)}, so the CPU trains: {why_no_cuda()}."
        yield Diagnostic("gpu_unusable", message, CUDA_BUILD_HINT, "machine")
    for launcher, number, counters in LAUNCHERS:
        counter = next((name for name in counters if name in os.environ), "")
        count = os.environ.get(counter, "")
        if number in os.environ and count.isdecimal() and int(count) > 1:
            message = (
                f"{counter} is {count}, but rlrun does not join the ranks of {launcher}. Each process that it "
                f"starts trains a whole run of its own, and with one seed the {count} runs are equal."
            )
            hint = (
                f"For one run on {count} ranks, start one process with trainer.devices={count}. "
                f"For {count} different runs, sweep with -m 'seed=range({count})'."
            )
            yield Diagnostic("separate_runs", message, hint, "machine")
            break
