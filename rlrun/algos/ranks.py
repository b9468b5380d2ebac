"""What the ranks of one run agree on. This base class is the run with a single rank."""

from typing import Any

import numpy as np
from torch import Tensor

from rlrun.guards.diagnostics import Fault


class Ranks:
    """Every rank must make the same calls in the same order. Any of them raises another rank's Fault."""

    rank = 0
    size = 1

    def all_reduce_sum(self, values: np.ndarray) -> np.ndarray:
        """The elementwise sum of every rank's `values`."""
        return values

    def average(self, tensor: Tensor) -> None:
        """Replace `tensor`, in place, by its mean over the ranks."""

    def gather(self, item: Any) -> list[Any]:
        """Every rank's `item`, in the order of the ranks."""
        return [item]

    def abort(self, fault: Fault) -> Fault:
        """Tell the other ranks of a fault. Returns the one that all of them stop with."""
        return fault

    def close(self) -> None:
        """Leave the process group."""
