"""Warnings about where a run was started: beside a GPU that torch cannot use, or by a launcher of ranks."""

import os
from collections.abc import Iterator

import torch

from rlrun.config.resources import CUDA_BUILD_HINT, offered_gpus, stays_on_cpu
from rlrun.config.schema import Config
from rlrun.guards.records import Record
from rlrun.training.hardware import Hardware, why_no_cuda

# A launcher, the variable that numbers its processes, and those that may count them.
LAUNCHERS = (
    ("torchrun", "RANK", ("WORLD_SIZE",)),
    ("mpirun", "OMPI_COMM_WORLD_RANK", ("OMPI_COMM_WORLD_SIZE",)),
    ("srun", "SLURM_PROCID", ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")),
)


def surroundings_records(config: Config, hardware: Hardware) -> Iterator[Record]:
    """The warnings that apply to this run."""
    wanted_gpu = hardware.accelerator == "cpu" and not stays_on_cpu(config)
    if wanted_gpu and (gpus := offered_gpus() or tuple(map(str, range(torch.cuda.device_count())))):
        message = f"torch cannot use GPU {','.join(gpus)}, so the CPU trains: {why_no_cuda()}."
        yield Record("gpu_unusable", message, CUDA_BUILD_HINT, "machine")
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
            yield Record("separate_runs", message, hint, "machine")
            break
