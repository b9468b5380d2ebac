"""A rank of the run, as Lightning's Trainer and callbacks see it."""

from typing import Any

import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_only

from rlrun.algos.ranks import Ranks

_REDUCTIONS = {"mean": torch.mean, "avg": torch.mean, "sum": torch.sum, "max": torch.amax, "min": torch.amin}


class RankStrategy(SingleDeviceStrategy):
    """One device, with the rank and the collectives of the run. The Updater averages the gradients."""

    def __init__(self, device: torch.device | str, ranks: Ranks) -> None:
        super().__init__(device)
        self.ranks = ranks
        self.global_rank = self.local_rank = ranks.rank
        self.world_size = ranks.size
        rank_zero_only.rank = ranks.rank  # type: ignore[attr-defined]  # whatever SLURM_PROCID says

    @property
    def is_global_zero(self) -> bool:
        """Whether this is the rank that writes the run's files."""
        return self.global_rank == 0

    def barrier(self, *_: Any, **__: Any) -> None:
        """Wait for all ranks."""
        self.ranks.gather(None)

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        """The `obj` of rank `src`."""
        return self.ranks.gather(obj)[src]

    def all_gather(self, tensor: torch.Tensor, group: Any = None, sync_grads: bool = False) -> torch.Tensor:
        """Each rank's `tensor`, stacked along a new first axis if there are several ranks."""
        if self.world_size == 1:
            return tensor
        return torch.stack(self.ranks.gather(tensor.detach().cpu())).to(tensor.device)

    def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        """The mean, sum, max or min of a tensor over the ranks, by name or as a ReduceOp. None is the sum."""
        if self.world_size == 1 or not isinstance(tensor, torch.Tensor):
            return tensor
        name = getattr(reduce_op, "name", reduce_op or "sum").lower()
        return _REDUCTIONS[name](self.all_gather(tensor).double(), dim=0).to(tensor.dtype)  # type: ignore[operator]

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        """Whether all ranks decided so, or with `all=False` any of them."""
        votes = sum(self.ranks.gather(bool(decision)))
        return votes == self.world_size if all else votes > 0

    def teardown(self) -> None:
        """Leave the weights on their device and in their flat buffer, for the final evaluation."""
