"""Grouping runs, and deciding which differences between the groups the data supports."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from pathlib import Path

from rlrun.analysis.discover import Excluded, discover
from rlrun.analysis.results import FINAL_RETURN, Result, Unusable, read_result, unknown_metric
from rlrun.analysis.settings import Settings, differing, labels, short_labels
from rlrun.analysis.stats import ALPHA, Estimate, estimate, holm, p_value, same


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seed alone."""

    label: str  # sets it apart from all other groups
    name: str  # sets it apart within its env
    runs: Sequence[Result]
    settings: dict[str, str]  # all that differs from some other group
    value: Estimate
    area: Estimate | None  # None unless every run has a curve
    steps: float
    seconds: float | None
    missing: int  # runs of these settings that have no usable result


@dataclass(frozen=True)
class Pair:
    """`a` has the higher mean. The p-values are adjusted, and None where no test was made."""

    a: Group
    b: Group
    p: float | None
    area_p: float | None

    @property
    def differs(self) -> bool:
        return self.p is not None and self.p <= ALPHA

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
    pairs: list[Pair] = field(default_factory=list)

    def at_ceiling(self, group: Group) -> int:
        return sum(self.ceiling is not None and same(run.value, self.ceiling) for run in group.runs)


@dataclass
class Comparison:
    metric: str
    rankings: list[Ranking]
    excluded: list[Excluded]
    notes: list[str]


def compare(folders: Sequence[Path], metric: str = FINAL_RETURN, timed_out: bool = False) -> Comparison:
    """With `timed_out`, runs that stopped at their time limit form groups of their own."""
    found = discover(folders)
    excluded, results, unusable = list(found.excluded), [], []
    for folder in found.runs:
        try:
            results.append(read_result(folder, metric, timed_out))
        except Unusable as error:
            unusable.append(error)
            excluded.append(Excluded(folder, str(error), found.jobs.get(folder, "")))
    if not results and (mistake := unknown_metric(metric, unusable)):
        raise mistake

    by_settings: dict[object, dict[object, Result]] = defaultdict(dict)
    for result in results:
        first = by_settings[result.settings.identity].setdefault(result.seed, result)
        if first is not result:
            outcome = "" if same(first.value, result.value) else f", with another result ({result.value:.6g})"
            reason = f"repeats the settings and seed ({result.seed}) of {first.folder}{outcome}"
            excluded.append(Excluded(result.folder, reason, found.jobs.get(result.folder, "")))
    lost: dict[object, set[object]] = defaultdict(set)
    for run in unusable:
        if run.settings and run.seed not in by_settings.get(run.settings.identity, ()):
            lost[run.settings.identity].add(run.seed)

    rankings = rank([list(runs.values()) for runs in by_settings.values()], lost)
    excluded.sort(key=lambda item: (item.run.parent, len(item.run.name), item.run.name))
    return Comparison(metric, rankings, excluded, _notes(rankings, found.repeats))


def rank(samples: Sequence[Sequence[Result]], lost: Mapping[object, Sized]) -> list[Ranking]:
    """Each of `samples` becomes a group. `lost` has the seeds with no result, by settings identity."""
    rankings = _by_env(_groups(samples, lost))
    _test_pairs(rankings)
    return rankings


def _groups(samples: Sequence[Sequence[Result]], lost: Mapping[object, Sized]) -> list[Group]:
    settings = [
        replace(runs[0].settings, typed=frozenset().union(*(run.settings.typed for run in runs))) for runs in samples
    ]
    names = _names_within_envs(settings)
    keys = differing(settings)
    groups = []
    for label, own, runs in zip(labels(settings), settings, samples, strict=True):
        areas = [run.area for run in runs if run.area is not None]
        seconds = [run.seconds for run in runs if run.seconds is not None]
        group = Group(
            label=label,
            name=names.get(own.identity, label),
            runs=runs,
            settings={key: own.values[key] for key in keys if key in own.values},
            value=estimate([run.value for run in runs]),
            area=estimate(areas) if len(areas) == len(runs) else None,
            steps=statistics.fmean(run.steps for run in runs),
            seconds=statistics.fmean(seconds) if seconds else None,
            missing=len(lost.get(own.identity, ())),
        )
        groups.append(group)
    return groups


def _names_within_envs(settings: Sequence[Settings]) -> dict[object, str]:
    by_task = defaultdict(list)
    for own in settings:
        by_task[own.task().identity].append(own)
    return {
        own.identity: name
        for members in by_task.values()
        if len(members) > 1
        for own, name in zip(members, short_labels(members), strict=True)
    }


def _by_env(groups: list[Group]) -> list[Ranking]:
    by_task: dict[object, list[Group]] = defaultdict(list)
    tasks: dict[object, Settings] = {}
    for group in groups:
        task = group.runs[0].settings.task()
        tasks.setdefault(task.identity, task)
        by_task[task.identity].append(group)
    rankings = []
    for env, members in zip(labels(list(tasks.values())), by_task.values(), strict=True):
        ceiling = _ceiling([run for group in members for run in group.runs])
        members.sort(key=lambda group: (-group.value.mean, -group.area.mean if group.area else 0))
        rankings.append(Ranking(env, members, ceiling))
    return rankings


def _ceiling(runs: list[Result]) -> float | None:
    top = max(run.value for run in runs)
    seeds = [run.seed for run in runs if same(run.value, top)]
    # Two runs may tie by chance, and one seed may tie with itself under settings that change nothing.
    reached = len(seeds) == len(runs) > 1 or (len(seeds) > 2 and len(set(seeds)) > 1)
    return top if reached else None


def _test_pairs(rankings: list[Ranking]) -> None:
    """Fill in the pairs, with one correction over all tests of all envs."""
    raw = []
    for ranking in rankings:
        testable = [group for group in ranking.groups if group.value.n > 1]
        for a, b in itertools.combinations(testable, 2):
            area_p = None
            # A ceiling hides differences. Areas show them, but only over the same span of steps.
            capped = ranking.at_ceiling(a) and ranking.at_ceiling(b)
            if capped and a.area and b.area and same_budget(a, b):
                area_p = p_value(a.area, b.area)
            raw.append((ranking, a, b, (p_value(a.value, b.value), area_p)))
    p_values = [p for *_, tests in raw for p in tests if p is not None]
    adjusted = iter(holm(p_values))
    for ranking, a, b, tests in raw:
        ranking.pairs.append(Pair(a, b, *(None if p is None else next(adjusted) for p in tests)))


def same_budget(a: Group, b: Group) -> bool:
    """Runs overshoot `total_steps` by part of an iteration, so equal budgets need not give equal steps."""
    return a.runs[0].budget == b.runs[0].budget


def _notes(rankings: list[Ranking], repeats: int) -> list[str]:
    groups = [group for ranking in rankings for group in ranking.groups]
    notes = []
    if repeats:
        notes.append(f"{repeats} of the runs were given more than once. Each counts once.")
    if len(rankings) > 1:
        notes.append("Different envs are not ranked against each other.")
    for group in groups:
        if group.missing:
            total = group.missing + group.value.n
            notes.append(f"{group.label}: {group.missing} of {total} seeds have no result; the rest may flatter it.")
        if len({run.code for run in group.runs}) > 1:
            notes.append(f"{group.label}: its runs were made by different versions of the code.")
        notes += [f"{run.folder}: {run.remark}." for run in group.runs if run.remark]
    return notes
