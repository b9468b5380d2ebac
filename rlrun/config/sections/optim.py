"""Keys of the optimizers and their schedules."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from rlrun.config.keys import Option, Sections, key
from rlrun.config.trees import flatten
from rlrun.errors import UsageError

SCHEDULES = ("constant", "linear", "cosine")


@dataclass(frozen=True)
class OptimConfig(Option):
    """Keys that all optimizers share: the learning rate, its schedule and gradient clipping."""

    # A `module:function` that takes this section, the FlatParameters and their groups, and gives the optimizer.
    builder: ClassVar[str]
    is_users: ClassVar[bool] = False  # its steps are not rlrun's, so no kernel repeats them

    lr: float = key(3e-4, "Peak learning rate.", low=0)
    part_lr: dict[str, Any] = key({}, "Peak rates of parts of the model, by name, as in `{critic: 1e-3}`.")
    weight_decay: float = key(0.0, "Decoupled weight decay.", low=0)
    schedule: str = key("linear", "How the rate falls to 0 over `total_steps`.", choices=SCHEDULES)
    warmup_iterations: int = key(0, "Iterations over which the rate first rises.", low=0)
    decay_start: float = key(0.0, "Share of `total_steps` before the rate starts to fall.", low=0, below=1)
    max_grad_norm: float | None = key(0.5, "Gradients are scaled down to this norm; null is no limit.", above=0)

    def check(self) -> None:
        for part, rate in self.part_rates.items():
            if type(rate) not in (int, float) or not 0 <= rate < math.inf:
                raise UsageError(f"optim.part_lr.{part} must be a number of at least 0, not {rate!r}.")

    @property
    def part_rates(self) -> dict[str, Any]:
        """`part_lr` by dotted name, since the command line makes nested mappings of `actor.0`."""
        return flatten(self.part_lr)

    def unused(self, config: Sections) -> Iterator[tuple[str, str]]:
        if self.schedule == "constant":
            yield "optim.decay_start", "with optim.schedule=constant"


@dataclass(frozen=True)
class MomentumOptim(OptimConfig):
    """An optimizer with two momentum decays, such as Lion."""

    builder = "rlrun.training.assembly.optimizers:build_lion"

    betas: list[float] = key([0.9, 0.999], "The two momentum decays.", low=0, below=1)

    def check(self) -> None:
        super().check()
        for name, value in vars(self).items():
            if name.endswith("betas") and len(value) != 2:
                raise UsageError(f"optim.{name} must be two numbers, such as [0.9,0.999], not {value}.")


@dataclass(frozen=True)
class AdaptiveOptim(MomentumOptim):
    """AdamW."""

    builder = "rlrun.training.assembly.optimizers:build_adamw"

    eps: float = key(1e-5, "Added to AdamW's denominator.", above=0)


@dataclass(frozen=True)
class HybridOptim(AdaptiveOptim):
    """The hybrid of AdamW and Lion."""

    builder = "rlrun.training.assembly.optimizers:build_hybrid"

    lion_betas: list[float] = key([0.9, 0.99], "The decays of the Lion direction.", low=0, below=1)


@dataclass(frozen=True)
class CustomOptim(OptimConfig):
    """Any torch optimizer."""

    builder = "rlrun.training.assembly.optimizers:build_custom"
    is_users = True

    id: str = key("", "Any torch optimizer: `torch.optim:SGD`, `package.module:Name` or `./file.py:Name`.", path=True)
    kwargs: dict[str, Any] = key({}, "Further arguments for it.")

    def check(self) -> None:
        super().check()
        if not self.id:
            raise UsageError("optim=custom needs optim.id, such as optim.id=torch.optim:RMSprop.")
        for name in ("lr", "weight_decay"):
            if name in self.kwargs:
                raise UsageError(f"Set optim.{name}, not optim.kwargs.{name}.")
