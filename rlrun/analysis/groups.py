"""What a comparison consists of: groups of runs, ranked within each env, and the tested pairs."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from rlrun.analysis.discover import Excluded
from rlrun.analysis.results import Result
from rlrun.analysis.stats import ALPHA, Blocks, Estimate, same


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seed alone; with `--by`, those of one value of its key in each block."""

    label: str  # sets it apart from all other groups
    name: str  # sets it apart within its env
    blocks: Sequence[Sequence[Result]]
    settings: dict[str, str]  # all that differs from some other group
    value: Estimate
    area: Estimate | None  # None unless every run has a curve
    steps: float
    seconds: float | None
    missing: int  # runs of these settings that have no usable result

    @property
    def runs(self) -> list[Result]:
        return [run for block in self.blocks for run in block]

    @property
    def seeds(self) -> int:
        return len({run.seed for run in self.runs})

    def samples(self, of: str) -> Blocks:
        """Each run's `value` or `area`."""
        return [[getattr(run, of) for run in block] for block in self.blocks]


@dataclass(frozen=True)
class Pair:
    """`a` has the higher mean. The p-values are adjusted, and None where no test was made."""

    a: Group
    b: Group
    p: float | None
    area_p: float | None
    permuted: bool = False  # tested by permutation, not by Welch's t

    @property
    def differs(self) -> bool:
        return self.p is not None and self.p <= ALPHA

    @property
    def gaps(self) -> list[float]:
        """By how much `a` leads in each block."""
        blocks = zip(self.a.samples("value"), self.b.samples("value"), strict=True)
        return [statistics.fmean(ours) - statistics.fmean(theirs) for ours, theirs in blocks]

    @property
    def higher_area(self) -> Group | None:
        if self.area_p is None or self.area_p > ALPHA or not (self.a.area and self.b.area):
            return None
        return self.a if self.a.area.mean > self.b.area.mean else self.b


@dataclass
class Ranking:
    """The groups of one env, highest mean first."""

    env: str
    groups: list[Group]
    ceiling: float | None  # the highest value, if several runs end exactly there
    blocks: list[str] = field(default_factory=list)  # their labels, if there are several
    pairs: list[Pair] = field(default_factory=list)

    def at_ceiling(self, group: Group) -> int:
        return sum(self.ceiling is not None and same(run.value, self.ceiling) for run in group.runs)


@dataclass
class Comparison:
    metric: str
    rankings: list[Ranking]
    excluded: list[Excluded]
    notes: list[str]
    by: str | None = None


def same_budget(a: Group, b: Group) -> bool:
    """Runs overshoot `total_steps` by part of an iteration, so equal budgets need not give equal steps."""
    return [block[0].budget for block in a.blocks] == [block[0].budget for block in b.blocks]
