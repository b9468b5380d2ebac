"""What a comparison consists of: groups of runs, ranked within each env, and the tested pairs."""

import functools
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.analysis.curves import Array
from rlrun.analysis.discover import Excluded
from rlrun.analysis.results import Result
from rlrun.analysis.stats import ALPHA, Blocks, Estimate, estimate, half_width, same
from rlrun.runs.baseline import difference_figures

Outcome = tuple[Sequence[Result], Collection[int]]  # the runs of one setting, and its seeds that have no result


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seed alone; with `--by`, those of one value of its key in each block."""

    label: str  # sets it apart from all other groups
    name: str  # sets it apart within its env
    method: str  # the same for its counterparts on other envs
    blocks: Sequence[Sequence[Result]]
    lost: Sequence[Collection[int]]  # for each block, the seeds that have no usable result
    settings: dict[str, str]  # all that differs from some other group
    value: Estimate
    area: Estimate | None  # None unless every run has a curve
    steps: float
    seconds: float | None
    # Its runs and lost seeds in the blocks that are left out because all runs of some value failed.
    broken: Sequence[Outcome] = ()

    @property
    def runs(self) -> list[Result]:
        """The runs of all blocks."""
        return [run for block in self.blocks for run in block]

    @property
    def missing(self) -> int:
        """How many runs of these settings have no usable result."""
        return sum(map(len, self.lost)) + sum(len(lost) for _, lost in self.broken)

    @property
    def baselines(self) -> list[dict[str, Any]]:
        """Its runs against each of their baselines. The interval is over seeds, or over a single run's episodes."""
        found = []
        for name in dict.fromkeys(run.baseline["name"] for run in self.runs if run.baseline):
            runs = [run for run in self.runs if run.baseline.get("name") == name]
            differences = seed_means(runs, [run.baseline["difference"] for run in runs])
            mean = float(differences.mean())
            figures = {key: runs[0].baseline[key] for key in ("difference", "ci_low", "ci_high", "verdict")}
            if len(runs) > 1:
                margin = float(half_width(differences)) if len(differences) > 1 else None
                interval = None if margin is None else (mean - margin, mean + margin)
                figures = difference_figures(mean, interval, all(run.lower_is_better for run in runs))
            if self.missing:
                figures["verdict"] = "cannot tell"
            mean_return = statistics.fmean(run.baseline["mean_return"] for run in runs)
            found.append({"name": name, "seeds": len(differences), "mean_return": mean_return, **figures})
        return found

    def completed(self, of: str, stand_in: float) -> Estimate:
        """The estimate of `value` or `area`, had each missing run given `stand_in`."""
        blocks = []
        for runs, lost in [*zip(self.blocks, self.lost, strict=True), *self.broken]:
            known = {run.seed: value for run in runs if (value := getattr(run, of)) is not None}
            blocks.append(dict.fromkeys([*lost, *(run.seed for run in runs)], stand_in) | known)
        return estimate(blocks)


@dataclass(frozen=True)
class Pair:
    """`a` has the higher mean. The p-values are adjusted, and None where no test was made."""

    a: Group
    b: Group
    p: float | None = None
    area_p: float | None = None
    seeds_needed: int | None = None  # for each group, if they have too few to be tested

    @property
    def differs(self) -> bool:
        """Whether the data shows that `a` is higher."""
        return self.p is not None and self.p <= ALPHA

    @property
    def gaps(self) -> list[float]:
        """By how much `a` leads in each block."""
        blocks = zip(by_seed(self.a.blocks, "value"), by_seed(self.b.blocks, "value"), strict=True)
        return [statistics.fmean(ours.values()) - statistics.fmean(theirs.values()) for ours, theirs in blocks]

    @property
    def higher_area(self) -> Group | None:
        """The group that the data shows to have the larger area."""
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
    metric: str | None = None  # in a study, where each env has its own

    @property
    def lower_is_better(self) -> bool:
        """Whether all runs were to minimise the metric."""
        return all(run.lower_is_better for group in self.groups for run in group.runs)

    def best(self, count: int) -> list[Group]:
        """The `count` best groups, best first."""
        return (self.groups[::-1] if self.lower_is_better else self.groups)[:count]

    def at_ceiling(self, group: Group) -> int:
        """How many of the group's runs end at the ceiling."""
        return sum(self.ceiling is not None and same(run.value, self.ceiling) for run in group.runs)

    @functools.cached_property
    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest value that any run has had, on its way or at its end."""
        runs = [run for group in self.groups for run in group.runs]
        runs += [run for group in self.groups for block, _ in group.broken for run in block]
        seen = [value for run in runs for value in (run.value, *run.extremes)]
        return min(seen), max(seen)


@dataclass(frozen=True)
class StudyCell:
    """One method of a study on one env, under the user's names for both."""

    method: str
    env: str
    runs: Mapping[int, Path]  # the folder of each final seed, whether or not its run finished or began
    tuning: Mapping[str, Any] | None = None  # `best`, `importances` and `runs`, as in `rlrun tune --json`


@dataclass
class Comparison:
    """All that `rlrun compare` found."""

    metric: str
    rankings: list[Ranking]
    excluded: list[Excluded]
    notes: list[str]
    by: str | None = None
    study: Sequence[StudyCell] = ()

    @property
    def methods(self) -> list[str]:
        """The methods that have a result, in an order that owes nothing to their results."""
        found = {group.method for ranking in self.rankings for group in ranking.groups}
        order = dict.fromkeys(cell.method for cell in self.study) or sorted(found)
        return [method for method in order if method in found]


def by_seed(blocks: Sequence[Sequence[Result]], of: str) -> Blocks:
    """Each run's `value` or `area`, by block and seed."""
    return [{run.seed: getattr(run, of) for run in block} for block in blocks]


def seed_means(runs: Sequence[Result], values: Sequence[float] | Array) -> Array:
    """Each seed's mean [seeds, ...] of the runs' `values` [runs, ...]. With `--by`, a seed has a run in each block."""
    seeds = np.array([run.seed for run in runs])
    return np.array([np.asarray(values)[seeds == seed].mean(axis=0) for seed in np.unique(seeds)])


def same_budget(a: Group, b: Group) -> bool:
    """Runs overshoot `total_steps` by part of an iteration, so equal budgets need not give equal steps."""
    return [block[0].budget for block in a.blocks] == [block[0].budget for block in b.blocks]
