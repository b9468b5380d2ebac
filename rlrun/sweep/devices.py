"""Divides a machine into slots, and leases each to one job at a time. Imports no torch."""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import metadata

from rlrun.config.resources import CUDA_BUILD_HINT, allowed_cores, offered_gpus, stays_on_cpu, usable_cores
from rlrun.config.schema import Config
from rlrun.errors import UsageError, to_stderr
from rlrun.sweep.outcome import error_line


@dataclass(frozen=True)
class Machine:
    """`cores` is the CPU affinity, and `usable` is how many of them the CPU quota allows at once."""

    cores: tuple[int, ...]
    usable: int
    gpus: tuple[str, ...] = ()

    @classmethod
    def detect(cls) -> "Machine":
        """The cores and GPUs that this process may use."""
        return cls(allowed_cores(), usable_cores(), visible_gpus())


def visible_gpus() -> tuple[str, ...]:
    """The GPUs to lease. With a CPU build of torch, those are only the ones that the user lists."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ and metadata.version("torch").endswith("+cpu"):
        return ()
    return offered_gpus()


@dataclass(frozen=True)
class Slot:
    """One of the `jobs_per_device` places on a device, which is a GPU or else a core."""

    device: int
    place: int
    cores: tuple[int, ...]
    gpu: str | None = None


@dataclass(frozen=True)
class Lease:
    """The slots that one job holds."""

    slots: tuple[Slot, ...]

    @property
    def cores(self) -> list[int]:
        """Those that the job is pinned to."""
        return sorted({core for slot in self.slots for core in slot.cores})

    @property
    def gpus(self) -> list[str]:
        """By their names in CUDA_VISIBLE_DEVICES."""
        return [slot.gpu for slot in self.slots if slot.gpu is not None]

    def __str__(self) -> str:
        if self.gpus:
            return f"gpu {','.join(self.gpus)}"
        cores = self.cores
        unbroken = len(cores) > 2 and cores[-1] - cores[0] == len(cores) - 1
        return f"cpu {cores[0]}-{cores[-1]}" if unbroken else f"cpu {','.join(map(str, cores))}"


class Pool:
    """The slots of `machine`: `jobs_per_device` on each GPU or, when it has none, on each usable core."""

    def __init__(self, machine: Machine, jobs_per_device: int = 1) -> None:
        self.machine = machine
        self.devices = len(machine.gpus) or machine.usable
        self.size = self.devices * jobs_per_device
        self._free = []
        for device, cores in enumerate(_split(machine.cores, self.devices)):
            gpu = machine.gpus[device] if machine.gpus else None
            shares = _split(cores, jobs_per_device) if machine.gpus else [cores] * jobs_per_device
            self._free += [Slot(device, place, share, gpu) for place, share in enumerate(shares)]

    def __str__(self) -> str:
        kind = "GPU" if self.machine.gpus else "core"
        shared = f", {self.size // self.devices} jobs on each" if self.size > self.devices else ""
        return f"{self.devices} {kind}{'s' * (self.devices > 1)}{shared}"

    @property
    def has_room(self) -> bool:
        """Whether any slot is free."""
        return bool(self._free)

    def share(self, jobs: int, ranks: int) -> int:
        """The cores that each of `jobs` equal jobs can have, so that together they fill the machine."""
        if self.machine.gpus:
            return max(1, self.machine.usable // self.size) * ranks
        return max(1, self.machine.usable // min(self.size, jobs))

    def width(self, ranks: int, cores: int) -> int:
        """How many devices a job takes: a GPU for each rank, or else its cores."""
        return min(self.devices, ranks if self.machine.gpus else cores)

    def acquire(self, width: int) -> Lease | None:
        """A free slot on each of the `width` least busy devices, or None when there are not that many."""
        room = Counter(slot.device for slot in self._free)
        if len(room) < width:
            return None
        devices = sorted(sorted(room, key=lambda device: (-room[device], device))[:width])
        slots = tuple(next(slot for slot in self._free if slot.device == device) for device in devices)
        self._free = [slot for slot in self._free if slot not in slots]
        return Lease(slots)

    def release(self, lease: Lease) -> None:
        """Free a lease's slots."""
        self._free += lease.slots


def make_pool(configs: Sequence[Config], is_local: bool) -> Pool:
    """This machine's slots for jobs with these configs. Jobs that would leave a GPU idle get cores, which are more."""
    settings = configs[0].sweep
    machine = Machine.detect()
    accelerators = {config.trainer.accelerator for config in configs}
    insists = bool(accelerators & {"gpu", "cuda"})
    ranks = max((config.trainer.devices for config in configs if not stays_on_cpu(config)), default=0)
    if accelerators == {"cpu"} or not (ranks or settings.devices != "auto") or not is_local:
        machine = replace(machine, gpus=())
    elif insists and not machine.gpus:
        raise UsageError("trainer.accelerator asks for a GPU, and none is visible. Use auto or cpu.")
    elif ranks and not insists and offered_gpus() and (error := _cuda_error()):
        to_stderr(f"warning: torch cannot use the GPU, so the CPU trains: {error} {CUDA_BUILD_HINT}")
        machine = replace(machine, gpus=())
    machine = select_devices(machine, settings.devices)
    if machine.gpus and ranks > len(machine.gpus):
        raise UsageError(f"trainer.devices={ranks} needs as many GPUs, and the sweep has {len(machine.gpus)}.")
    return Pool(machine, settings.jobs_per_device)


def _cuda_error() -> str:
    """Why CUDA does not start, if it does not. Another process tries, so that the sweep's own holds no GPU."""
    trial = subprocess.run([sys.executable, "-c", "import torch; torch.cuda.init()"], capture_output=True, text=True)
    return error_line(trial.stderr.splitlines()) if trial.returncode else ""


def select_devices(machine: Machine, devices: str | int | Sequence[int]) -> Machine:
    """The part of `machine` that `sweep.devices` asks for: all of it, a number of devices, or a list.

    A list holds positions among the visible GPUs, as torch counts them, or else among the allowed cores.
    """
    if isinstance(devices, str):
        return machine
    available = len(machine.gpus) or machine.usable
    chosen = range(min(devices, available)) if isinstance(devices, int) else list(dict.fromkeys(devices))
    if not chosen or not all(0 <= index < available for index in chosen):
        kind = "GPUs" if machine.gpus else "cores, since no GPU is in use"
        raise UsageError(f"sweep.devices={devices} must name devices from 0 to {available - 1} ({kind}).")
    if machine.gpus:
        return replace(machine, gpus=tuple(machine.gpus[index] for index in chosen))
    shares = _split(machine.cores, available)
    return Machine(tuple(core for index in chosen for core in shares[index]), len(chosen))


def _split(cores: tuple[int, ...], parts: int) -> list[tuple[int, ...]]:
    """Nearly equal shares, which overlap only when there are more parts than cores."""
    starts = [part * len(cores) // parts for part in range(parts + 1)]
    return [cores[starts[part] : max(starts[part] + 1, starts[part + 1])] for part in range(parts)]
