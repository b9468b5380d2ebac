"""What an algorithm that holds much data asks of the loop: memory, and files beside the checkpoint."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from rlrun.config.keys import Need
from rlrun.config.memory import refuse_beyond_memory


class Files(Protocol):
    """For use in `state_dict` and `load_state_dict`. A file is written once, and lasts while a checkpoint keeps it."""

    def write(self, arrays: Mapping[str, np.ndarray]) -> str:
        """Returns the new file's name, for the state to hold."""

    def read(self, name: str) -> dict[str, np.ndarray]:
        """The arrays that were written under this name."""

    def holds(self, name: str) -> bool:
        """False once the file has been deleted or changed. The state should then write its arrays again."""

    def keep(self, names: Iterable[str]) -> None:
        """Name, in every `state_dict`, each file that this state needs."""


@dataclass
class Reservations:
    """The memory that the algorithms of one rank have asked for."""

    ranks: int = 1
    needs: list[Need] = field(default_factory=list)

    def __call__(self, what: str, size: int) -> None:
        """`what` is a sentence's subject, and `size` is in bytes. Raises UsageError past the machine's memory."""
        self.needs.append(Need(what, size))
        refuse_beyond_memory(self.needs, self.ranks)
