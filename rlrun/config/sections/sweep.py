"""Keys of sweeps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlrun.config.keys import Section, Sections, key
from rlrun.errors import UsageError


@dataclass(frozen=True)
class SweepConfig(Section):
    """How a sweep's jobs share the machine."""

    devices: Any = key(
        "auto", "The GPUs, or without any the cores, that jobs get: `auto`, a number, or a list like `[0,2]`."
    )
    jobs_per_device: int = key(1, "Jobs that share one GPU or one core.", low=1, high=1_024)

    def check(self) -> None:
        numbers = self.devices if isinstance(self.devices, list) else [self.devices]
        lowest = 0 if isinstance(self.devices, list) else 1
        if self.devices != "auto" and not (numbers and all(type(n) is int and n >= lowest for n in numbers)):
            raise UsageError(
                "sweep.devices must be auto, a number of devices of at least 1, or a list such as "
                f"'sweep.devices=[0,2]', not {self.devices!r}."
            )

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        yield "sweep.devices sweep.jobs_per_device", "on one run; -m starts a sweep"
