"""Grouping runs, and deciding which differences between the groups the data supports."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rlrun.analysis.blocks import designs, known_key, useful_keys
from rlrun.analysis.discover import Excluded, Planned, discover
from rlrun.analysis.groups import Comparison, Group, Outcome, Pair, Ranking, StudyCell, by_seed, same_budget
from rlrun.analysis.methods import method_names, unequal_presets, unequal_searches
from rlrun.analysis.results import Result, read_results, unknown_metric
from rlrun.analysis.settings import Settings, Versions, differing, grouped, labels, short_labels
from rlrun.analysis.stats import ALPHA, estimate, holm, p_value, same, seeds_needed, split_chance

Lost = Mapping[object, Collection[int]]  # the seeds that have no result, by the identity of their settings


def compare(
    folders: Sequence[Path], metric: str | None = None, timed_out: bool = False, by: str | None = None
) -> Comparison:
    """Without `metric`, the runs' own. With `timed_out`, runs that stopped at their time limit form groups."""
    found = discover(folders)
    read = read_results(found.runs, metric, timed_out)
    notes = read.notes
    results = list(read.results.values())
    finals = [result for result in results if result.labels.get("phase") != "tuning"]
    if 0 < (trials := len(results) - len(finals)) < len(results):
        results = finals
        notes.append(f"Trials of tuning are left out ({trials}), since the luckiest of them chose the settings.")
    unusable = list(read.unusable.values())
    if not results and (mistake := unknown_metric(read.metric, unusable)):
        raise mistake
    reasons = {run: str(error) for run, error in read.unusable.items()}

    known = [result.settings for result in results] + [run.settings for run in unusable if run.settings]
    versions = Versions(known)
    results = [replace(result, settings=versions.separate(result.settings)) for result in results]
    failed = [(versions.separate(run.settings), run.seed) for run in unusable if run.settings]
    failed += _planned_seeds(found.planned, results)
    for result in _cut_among_whole(results):
        results.remove(result)
        failed.append((result.settings, result.seed))
        reasons[result.folder] = _why_cut(result)

    by_settings: dict[object, dict[object, Result]] = defaultdict(dict)
    for result in results:
        first = by_settings[result.settings.identity].setdefault(result.seed, result)
        if first is not result:
            outcome = "" if same(first.value, result.value) else f", with another result ({result.value:.6g})"
            reasons[result.folder] = f"repeats the settings and seed ({result.seed}) of {first.folder}{outcome}"
    lost: dict[object, set[int]] = defaultdict(set)
    for settings, seed in failed:
        if seed is not None and seed not in by_settings.get(settings.identity, ()):
            lost[settings.identity].add(seed)

    samples = [list(runs.values()) for runs in by_settings.values()]
    if by and samples:
        by = known_key(by, _settings(samples))
        without_result = lost.keys() - by_settings.keys()
        empty = {settings.identity: settings for settings, _ in failed if settings.identity in without_result}
        rankings, left_out, remarks = rank_by(by, samples, lost, list(empty.values()))
        reasons |= left_out
    else:
        rankings = rank(samples, lost)
        remarks = _changed_envs(rankings) + _advice(useful_keys(_settings(samples)))
    excluded = found.excluded + [Excluded(run, reason, found.jobs.get(run, "")) for run, reason in reasons.items()]
    excluded.sort(key=lambda item: (item.run.parent, len(item.run.name), item.run.name))
    notes += versions.notes() + _notes(rankings, found.repeats) + remarks
    return Comparison(read.metric, rankings, excluded, notes, by)


def compare_study(cells: Sequence[StudyCell]) -> Comparison:
    """Each cell is a group, and those of one env are ranked, whatever their settings, by that env's metric."""
    metrics = {}
    notes = []
    results: dict[Path, Result] = {}
    reasons: dict[Path, str] = {}
    for env in dict.fromkeys(cell.env for cell in cells):
        folders = [folder for cell in cells if cell.env == env for folder in cell.runs.values()]
        read = read_results(folders)
        metrics[env] = read.metric
        notes += [f"{env}: {note}" for note in read.notes]
        results |= read.results
        reasons |= {run: str(error) if run.exists() else "never started" for run, error in read.unusable.items()}
    reasons |= {result.folder: _why_cut(result) for result in _cut_among_whole(list(results.values()))}
    named = {}
    excluded = []
    for cell in sorted(cells, key=lambda cell: list(metrics).index(cell.env)):
        label = f"{cell.method} on {cell.env}"
        lost = {seed: folder for seed, folder in cell.runs.items() if folder in reasons}
        excluded += [Excluded(folder, reasons[folder], f"{label}, seed {seed}") for seed, folder in lost.items()]
        if runs := [results[folder] for folder in cell.runs.values() if folder not in reasons]:
            named[cell.method, cell.env] = runs, list(lost)
        else:
            notes.append(f"{label}: no run has a result.")
    rankings = _rank_named(named)
    for ranking in rankings:
        ranking.metric = metrics[ranking.env]
    metric = ", ".join(dict.fromkeys(metrics[ranking.env] for ranking in rankings))
    notes += _changed_envs(rankings) + _notes(rankings, 0) + unequal_searches(cells)
    return Comparison(metric, rankings, excluded, notes, study=cells)


def _why_cut(result: Result) -> str:
    return f"{result.cut} of its evaluation's episodes were cut short, unlike those of other runs"


def _planned_seeds(planned: Mapping[Path, Planned], results: Sequence[Result]) -> list[tuple[Settings, int]]:
    """The sweeps' jobs without a result, under the settings of their other seeds: they may have left no folder."""
    done = {result.folder.resolve(): result.settings for result in results}
    families = {job.family: done[place] for place, job in planned.items() if place in done}
    return [
        (families[job.family], job.seed)
        for place, job in planned.items()
        if place not in done and job.family in families
    ]


def _cut_among_whole(results: Sequence[Result]) -> list[Result]:
    """The runs whose score holds cut episodes, on an env where other runs played all theirs out.

    Episodes that were still earning stay: to leave out the runs that survive longest would mislead more.
    """
    whole = {result.settings.task.identity for result in results if not result.cut}
    return [
        result for result in results if result.cut and not result.lower_bound and result.settings.task.identity in whole
    ]


def rank(samples: Sequence[Sequence[Result]], lost: Lost) -> list[Ranking]:
    """Each of `samples` becomes a group. They go by a study's names if those tell them apart, or else by settings."""
    settings = _settings(samples)
    outcomes = _outcomes(samples, lost)
    named = {
        (runs[0].labels.get("method", ""), runs[0].labels.get("env", "")): (runs, seeds) for runs, seeds in outcomes
    }
    if len(named) == len(samples) and all(method and env for method, env in named):
        return _rank_named(named)
    keys = differing(settings)
    full = labels(settings)
    methods = method_names(settings)
    by_env = grouped(range(len(samples)), lambda index: settings[index].task.identity)
    rankings = []
    for env, own in zip(labels([settings[own[0]].task for own in by_env]), by_env, strict=True):
        names = short_labels([settings[i] for i in own]) if len(own) > 1 else [full[own[0]]]
        groups = [_group(full[i], name, methods[i], [outcomes[i]], keys) for i, name in zip(own, names, strict=True)]
        rankings.append(_ranking(env, groups))
    return tested(rankings)


def _rank_named(named: Mapping[tuple[str, str], Outcome]) -> list[Ranking]:
    """`named` has the runs of each method and env."""
    keys = differing([runs[0].settings for runs, _ in named.values()])
    by_env = defaultdict(list)
    for (method, env), outcome in named.items():
        by_env[env].append(_group(f"{method} on {env}", method, method, [outcome], keys))
    return tested([_ranking(env, groups) for env, groups in by_env.items()])


def rank_by(
    key: str, samples: Sequence[Sequence[Result]], lost: Lost, failed: Sequence[Settings] = ()
) -> tuple[list[Ranking], dict[Path, str], list[str]]:
    """Each value of `key` becomes a group. Also gives the runs that are left out, with the reason, and notes.

    `failed` has the settings of which no run has a result.
    """
    settings = _settings(samples)
    found = designs(settings, key, failed)
    keys = differing(settings)
    outcomes = _outcomes(samples, lost) + [((), lost[own.identity]) for own in failed]
    rankings = []
    left_out: dict[Path, str] = {}
    notes = []
    for design in found:
        for index, level in design.incomplete.items():
            left_out |= {run.folder: f"its other settings have no result for {level}" for run in samples[index]}
        if not design.blocks:
            continue
        groups = []
        for column, level in enumerate(design.levels):
            cells = [outcomes[block[column]] for block in design.blocks.values()]
            group = _group(f"{design.env} {level}" if len(found) > 1 else level, level, level, cells, keys)
            groups.append(replace(group, broken=[outcomes[block[column]] for block in design.broken]))
        rankings.append(_ranking(design.env, groups, list(design.blocks) if len(design.blocks) > 1 else []))
        if design.followers:
            notes.append(f"These change with {key}, and are part of any difference: {', '.join(design.followers)}.")
        if _differ_in_task(groups):
            notes.append(f"{key} changes the env, so its values compare only if they leave the rewards as they are.")
    return tested(rankings), left_out, list(dict.fromkeys(notes))


def _settings(samples: Sequence[Sequence[Result]]) -> list[Settings]:
    return [
        replace(
            runs[0].settings,
            typed=frozenset().union(*(run.settings.typed for run in runs)),
            picked=frozenset().union(*(run.settings.picked for run in runs)),
        )
        for runs in samples
    ]


def _outcomes(samples: Sequence[Sequence[Result]], lost: Lost) -> list[Outcome]:
    return [(runs, lost.get(runs[0].settings.identity, ())) for runs in samples]


def _group(label: str, name: str, method: str, outcomes: Sequence[Outcome], keys: Sequence[str]) -> Group:
    blocks = [runs for runs, _ in outcomes]
    runs = [run for block in blocks for run in block]
    settings = [block[0].settings for block in blocks]
    seconds = [run.seconds for run in runs if run.seconds is not None]
    shared = settings[0].values.keys() - set(differing(settings))
    return Group(
        label=label,
        name=name,
        method=method,
        blocks=blocks,
        lost=[seeds for _, seeds in outcomes],
        settings={key: settings[0].values[key] for key in keys if key in shared},
        value=estimate(by_seed(blocks, "value")),
        area=estimate(by_seed(blocks, "area")) if all(run.area is not None for run in runs) else None,
        steps=statistics.fmean(run.steps for run in runs),
        seconds=statistics.fmean(seconds) if seconds else None,
    )


def _ranking(env: str, groups: list[Group], blocks: Sequence[str] = ()) -> Ranking:
    groups.sort(key=lambda group: (-group.value.mean, -group.area.mean if group.area else 0))
    return Ranking(env, groups, _ceiling([run for group in groups for run in group.runs]), list(blocks))


def _ceiling(runs: list[Result]) -> float | None:
    top = max(run.value for run in runs)
    seeds = [run.seed for run in runs if same(run.value, top)]
    # Two runs may tie by chance, and one seed may tie with itself under settings that change nothing.
    reached = len(seeds) == len(runs) > 1 or (len(seeds) > 2 and len(set(seeds)) > 1)
    return top if reached else None


def tested(rankings: list[Ranking]) -> list[Ranking]:
    """Fill in the pairs, with one correction over all tests of all envs."""
    pairs = [
        (ranking, a, b)
        for ranking in rankings
        for a, b in itertools.combinations([group for group in ranking.groups if group.value.n > len(group.blocks)], 2)
    ]
    chances = [split_chance(a.value.seeds, b.value.seeds) for _, a, b in pairs]
    testable = sum(chance <= ALPHA for chance in chances)
    too_few = {index for index, chance in enumerate(chances) if chance * max(testable, 1) > ALPHA}
    raw = {}
    for index, (ranking, a, b) in enumerate(pairs):
        # A ceiling hides differences. Areas show them, but only over the same span of steps.
        by_area = ranking.at_ceiling(a) and ranking.at_ceiling(b) and a.area and b.area and same_budget(a, b)
        for of in ("value", "area") if by_area else ("value",):
            if index not in too_few and (p := _worst_case_p(ranking, a, b, of)) is not None:
                raw[index, of] = p
    adjusted = dict(zip(raw, holm(list(raw.values())), strict=True))
    enough = seeds_needed(len(pairs))
    for index, (ranking, a, b) in enumerate(pairs):
        needed = enough if index in too_few else None
        ranking.pairs.append(Pair(a, b, adjusted.get((index, "value")), adjusted.get((index, "area")), needed))
    return rankings


def _worst_case_p(ranking: Ranking, a: Group, b: Group, of: str) -> float | None:
    """The p-value of `value` or `area`, with the missing runs counted against the group that leads."""
    leader, other = sorted((a, b), key=lambda group: -getattr(group, of).mean)
    p = p_value(getattr(leader, of), getattr(other, of))
    if p is None or not (a.missing or b.missing or a.broken):
        return p
    worst, best = ranking.extremes
    lowered = leader.completed(of, worst)
    raised = other.completed(of, best)
    completed = p_value(lowered, raised)
    return max(p, completed) if completed is not None and lowered.mean > raised.mean else 1.0


def _differ_in_task(groups: Sequence[Group]) -> bool:
    return len({group.runs[0].settings.task.identity for group in groups}) > 1


def _changed_envs(rankings: Sequence[Ranking]) -> list[str]:
    envs = [ranking.env for ranking in rankings if _differ_in_task(ranking.groups)]
    return [f"The methods change {env}, so they compare only if its rewards stay as they are." for env in envs]


def _advice(keys: Sequence[str]) -> list[str]:
    flags = " or ".join(f"--by {key}" for key in keys)
    return [f"To compare the values of one key across all these runs, add {flags}."] if keys else []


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
            unit = "runs" if len(group.blocks) + len(group.broken) > 1 else "seeds"
            notes.append(
                f"{group.label}: {group.missing} of {total} {unit} have no result. The rest may flatter its mean."
            )
        if len({run.libraries for run in group.runs}) > 1:
            notes.append(f"{group.label}: its runs were made by different library versions or git commits.")
        notes += [f"{run.folder}: {run.remark}." for run in group.runs if run.remark]
    return notes + [note for ranking in rankings for note in unequal_presets(ranking)]
