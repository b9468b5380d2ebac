"""Grouping runs, and deciding which differences between the groups the data supports."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rlrun.analysis.blocks import designs, known_key, useful_keys
from rlrun.analysis.discover import Excluded, Planned, discover
from rlrun.analysis.groups import Comparison, Group, Pair, Ranking, StudyCell, by_seed, same_budget
from rlrun.analysis.methods import method_names, unequal_presets, unequal_searches
from rlrun.analysis.results import Result, own_metric, read_results, unknown_metric
from rlrun.analysis.settings import Settings, differing, labels, short_labels
from rlrun.analysis.stats import ALPHA, estimate, holm, p_value, same, seeds_needed, split_chance
from rlrun.analysis.versions import Versions

Lost = Mapping[object, Collection[int]]  # the seeds that have no result, by the identity of their settings


def compare(
    folders: Sequence[Path], metric: str | None = None, timed_out: bool = False, by: str | None = None
) -> Comparison:
    """Without `metric`, the runs' own. With `timed_out`, runs that stopped at their time limit form groups."""
    found = discover(folders)
    is_default = not metric
    metric, notes = (metric, []) if metric else own_metric(found.runs)
    read, errors = read_results(found.runs, metric, timed_out, is_default)
    results = list(read.values())
    trials = sum(map(_is_trial, results))
    if 0 < trials < len(results):
        results = [result for result in results if not _is_trial(result)]
        notes.append(f"Trials of tuning are left out ({trials}), since the luckiest of them chose the settings.")
    unusable = list(errors.values())
    excluded = found.excluded + [Excluded(run, str(error), found.jobs.get(run, "")) for run, error in errors.items()]
    if not results and (mistake := unknown_metric(metric, unusable)):
        raise mistake

    known = [result.settings for result in results] + [run.settings for run in unusable if run.settings]
    versions = Versions(known)
    results = [replace(result, settings=versions.separate(result.settings)) for result in results]
    failed = [(versions.separate(run.settings), run.seed) for run in unusable if run.settings]
    failed += _planned_seeds(found.planned, results)
    for result in _cut_among_whole(results):
        results.remove(result)
        failed.append((result.settings, result.seed))
        excluded.append(Excluded(result.folder, _why_cut(result), found.jobs.get(result.folder, "")))

    by_settings: dict[object, dict[object, Result]] = defaultdict(dict)
    for result in results:
        first = by_settings[result.settings.identity].setdefault(result.seed, result)
        if first is not result:
            outcome = "" if same(first.value, result.value) else f", with another result ({result.value:.6g})"
            reason = f"repeats the settings and seed ({result.seed}) of {first.folder}{outcome}"
            excluded.append(Excluded(result.folder, reason, found.jobs.get(result.folder, "")))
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
        excluded += [Excluded(folder, reason, found.jobs.get(folder, "")) for folder, reason in left_out.items()]
    else:
        rankings = rank(samples, lost)
        remarks = _advice(useful_keys(_settings(samples)))
    excluded.sort(key=lambda item: (item.run.parent, len(item.run.name), item.run.name))
    notes += versions.notes() + _notes(rankings, found.repeats) + remarks
    return Comparison(metric, rankings, excluded, notes, by)


def compare_study(cells: Sequence[StudyCell]) -> Comparison:
    """Each cell is a group, and those of one env are ranked, whatever their settings, by that env's metric."""
    metrics = {}
    notes = []
    results: dict[Path, Result] = {}
    reasons: dict[Path, str] = {}
    for env in dict.fromkeys(cell.env for cell in cells):
        folders = [folder for cell in cells if cell.env == env for folder in cell.runs.values()]
        metrics[env], remarks = own_metric(folders)
        notes += [f"{env}: {remark}" for remark in remarks]
        read, errors = read_results(folders, metrics[env], timed_out=False, is_default=True)
        results |= read
        reasons |= {folder: str(error) if folder.exists() else "never started" for folder, error in errors.items()}
    reasons |= {result.folder: _why_cut(result) for result in _cut_among_whole(list(results.values()))}
    keys = differing([result.settings for result in results.values()])
    by_env: dict[str, list[Group]] = {cell.env: [] for cell in cells}
    excluded = []
    for cell in cells:
        label = f"{cell.method} on {cell.env}"
        lost = {seed: folder for seed, folder in cell.runs.items() if folder in reasons}
        excluded += [Excluded(folder, reasons[folder], f"{label}, seed {seed}") for seed, folder in lost.items()]
        if runs := [results[folder] for folder in cell.runs.values() if folder not in reasons]:
            group = _group(label, cell.method, cell.method, [runs], keys, {runs[0].settings.identity: list(lost)})
            by_env[cell.env].append(group)
        else:
            notes.append(f"{label}: no run has a result.")
    rankings = tested([_ranking(env, groups, []) for env, groups in by_env.items() if groups])
    for ranking in rankings:
        ranking.metric = metrics[ranking.env]
        if len({group.runs[0].settings.task().identity for group in ranking.groups}) > 1:
            notes.append(f"The methods change {ranking.env}, so they compare only if its rewards stay as they are.")
    metric = ", ".join(dict.fromkeys(metrics[ranking.env] for ranking in rankings))
    return Comparison(metric, rankings, excluded, notes + _notes(rankings, 0) + unequal_searches(cells), study=cells)


def _is_trial(result: Result) -> bool:
    return (result.logger.get("labels") or {}).get("phase") == "tuning"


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
    whole = {result.settings.task().identity for result in results if not result.cut}
    return [
        result
        for result in results
        if result.cut and not result.lower_bound and result.settings.task().identity in whole
    ]


def rank(samples: Sequence[Sequence[Result]], lost: Lost) -> list[Ranking]:
    """Each of `samples` becomes a group."""
    settings = _settings(samples)
    names = _names_within_envs(settings)
    keys = differing(settings)
    groups = [
        _group(label, names.get(own.identity, label), method, [runs], keys, lost)
        for label, method, own, runs in zip(labels(settings), method_names(settings), settings, samples, strict=True)
    ]
    return tested(_by_env(groups))


def rank_by(
    key: str, samples: Sequence[Sequence[Result]], lost: Lost, failed: Sequence[Settings] = ()
) -> tuple[list[Ranking], dict[Path, str], list[str]]:
    """Each value of `key` becomes a group. Also gives the runs that are left out, with the reason, and notes.

    `failed` has the settings of which no run has a result.
    """
    settings = _settings(samples)
    found = designs(settings, key, failed)
    keys = differing(settings)
    outcomes = [(runs, lost.get(own.identity, ())) for own, runs in zip(settings, samples, strict=True)]
    outcomes += [((), lost[own.identity]) for own in failed]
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
            cells = [samples[block[column]] for block in design.blocks.values()]
            group = _group(f"{design.env} {level}" if len(found) > 1 else level, level, level, cells, keys, lost)
            groups.append(replace(group, broken=[outcomes[block[column]] for block in design.broken]))
        rankings.append(_ranking(design.env, groups, list(design.blocks) if len(design.blocks) > 1 else []))
        if design.followers:
            notes.append(f"These change with {key}, and are part of any difference: {', '.join(design.followers)}.")
        if len({group.runs[0].settings.task().identity for group in groups}) > 1:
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


def _group(
    label: str, name: str, method: str, blocks: Sequence[Sequence[Result]], keys: Sequence[str], lost: Lost
) -> Group:
    runs = [run for block in blocks for run in block]
    settings = [block[0].settings for block in blocks]
    seconds = [run.seconds for run in runs if run.seconds is not None]
    shared = settings[0].values.keys() - set(differing(settings))
    return Group(
        label=label,
        name=name,
        method=method,
        blocks=blocks,
        lost=[lost.get(own.identity, ()) for own in settings],
        settings={key: settings[0].values[key] for key in keys if key in shared},
        value=estimate(by_seed(blocks, "value")),
        area=estimate(by_seed(blocks, "area")) if all(run.area is not None for run in runs) else None,
        steps=statistics.fmean(run.steps for run in runs),
        seconds=statistics.fmean(seconds) if seconds else None,
    )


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
    return [_ranking(env, own, []) for env, own in zip(labels(list(tasks.values())), by_task.values(), strict=True)]


def _ranking(env: str, groups: list[Group], blocks: list[str]) -> Ranking:
    groups.sort(key=lambda group: (-group.value.mean, -group.area.mean if group.area else 0))
    return Ranking(env, groups, _ceiling([run for group in groups for run in group.runs]), blocks)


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
