"""A comparison in words and table cells, the same for the terminal, Markdown, the page and LaTeX."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlrun.analysis.aggregate import RESAMPLES, Aggregate, Improvement, Interval
from rlrun.analysis.groups import Comparison, Group, Pair, Ranking, same_budget
from rlrun.analysis.results import AREA, FINAL_RETURN
from rlrun.analysis.stats import ENOUGH_SEEDS, RARE_FAILURE
from rlrun.runs.baseline import difference_text

INTERVAL = "95% interval"
HEADINGS = ("n", "mean", INTERVAL, "IQM", "area", "steps", "seconds")
MAX_PAIRS = 15
MAX_BLOCKS = 8
MAX_COLUMNS = 8
MAX_IMPORTANCES = 3


@dataclass(frozen=True)
class ReportSection:
    """A table of text, and the sentences that go with it."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    verdicts: Sequence[str] = ()
    notes: Sequence[str] = ()


def of_env(comparison: Comparison, ranking: Ranking) -> ReportSection:
    """One env's groups, and what its data supports."""
    by = f", by {comparison.by}" if comparison.by else ""
    title = f"{ranking.env}: {metric_name(comparison.metric, ranking)}{by}"
    if ranking.lower_is_better:
        title += " (lower is better)"
    return ReportSection(
        title, ("method" if comparison.study else "group", *HEADINGS), _cells(ranking), findings(ranking)
    )


def of_aggregate(aggregate: Aggregate) -> ReportSection:
    """The figures over envs, what they support, and how they were made."""
    rows = []
    for method in aggregate.methods:
        group = method.group
        n = group.value.n
        count = f"{n} of {n + lost}" if (lost := sum(map(len, group.lost))) else str(n)
        rows.append([group.name, count, *_with_interval(method.iqm), *_with_interval(method.optimality_gap)])
    shown = [item for item in aggregate.improvements if item.probability]
    if len(shown) > MAX_PAIRS:
        shown = [item for item in shown if item.pair.a is shown[0].pair.a]
    verdicts = [_sentence_over_envs(item) for item in shown]
    if len(shown) < len(aggregate.improvements):
        verdicts.append(_tally(sum(item.differs for item in aggregate.improvements), len(aggregate.improvements)))
    if any(method.iqm.low is None for method in aggregate.methods):
        verdicts.append("A method with one seed on an env has no interval, so cannot tell. Run more seeds.")
    verdicts += [
        f"{env} is left out, since it has no result of {_listed(lacking)}."
        for env, lacking in aggregate.left_out.items()
    ]
    if unlearnt := [env for env, scale in aggregate.scales.items() if not scale.shows_learning]:
        verdicts.append(
            f"The curves of {_listed(unlearnt)} do not show that any method ends better than it starts, so the step "
            "from 0 to 1 there may be tiny, or noise. It weighs as much as on any other env."
        )
    scales = [f"{env} {scale.zero:.6g} to {scale.one:.6g}" for env, scale in aggregate.scales.items()]
    notes = [
        "Scores are normalised for each env: 0 is the untrained score (the median start of the learning curves, or "
        f"the worst final score if that is worse), and 1 is the best final score of any run. So: {'; '.join(scales)}.",
        f"Intervals over envs are percentiles of {RESAMPLES:,} stratified bootstrap samples, and run narrow with few "
        "seeds. So a verdict over envs needs Welch's t-test of each seed's mean normalised score, at the 5% level "
        "with Holm's correction, and IQMs that agree with it.",
    ]
    if any(method.efficiency for method in aggregate.methods):
        notes.append("Sample efficiency follows the learning curves. Those of training include exploration.")
    title = f"Over {_count(len(aggregate.scales), 'env')}: normalised scores"
    return ReportSection(title, ("method", "runs", "IQM", INTERVAL, "optimality gap", INTERVAL), rows, verdicts, notes)


def of_tuning(comparison: Comparison) -> ReportSection:
    """What a study's search found for each method and env."""
    rows = []
    for cell in comparison.study:
        if tuning := cell.tuning:
            shares = sorted(tuning["importances"].items(), key=lambda item: -item[1])[:MAX_IMPORTANCES]
            importances = ", ".join(f"{key} {share:.0%}" for key, share in shares) or "-"
            settings = " ".join(tuning["best"]) or "the defaults"
            rows.append([cell.env, cell.method, str(tuning["runs"]), settings, importances])
    return ReportSection("Tuning", ("env", "method", "runs", "settings", "importances"), rows)


def of_differences(ranking: Ranking) -> ReportSection:
    """The settings in which the best groups of one env differ."""
    groups = ranking.best(MAX_COLUMNS)
    keys = sorted({key for group in groups for key in group.settings})
    rows = [[key, *(group.settings.get(key, "-") for group in groups)] for key in keys]
    title = ranking.env + only_best(len(groups), len(ranking.groups))
    return ReportSection(
        title, ("key", *(group.name for group in groups)), [row for row in rows if len(set(row[1:])) > 1]
    )


def of_warnings(comparison: Comparison) -> ReportSection:
    """The warnings that runs raised, once for each group."""
    rows = []
    for ranking in comparison.rankings:
        for group in ranking.groups:
            for code in dict.fromkeys(code for run in group.runs for code in run.warnings):
                runs = [run for run in group.runs if code in run.warnings]
                count = f"{len(runs)} of {group.value.n}"
                rows.append([ranking.env, group.name, code, count, f"{runs[0].folder}: {runs[0].warnings[code]}"])
    return ReportSection("Warnings", ("env", "group", "warning", "runs", "example"), rows)


def only_best(shown: int, total: int) -> str:
    """What a title adds when not all groups fit."""
    return f" (the best {shown} of {total})" if shown < total else ""


def metric_name(metric: str, ranking: Ranking) -> str:
    """What headings call the metric of one env."""
    metric = ranking.metric or metric
    if _validated(ranking):
        return "validation return" if metric == FINAL_RETURN else f"validation {metric.removeprefix('eval.')}"
    return {FINAL_RETURN: "final evaluation return", AREA: "area under the learning curve"}.get(metric, metric)


def _validated(ranking: Ranking) -> bool:
    return any(run.validated for group in ranking.groups for run in group.runs)


def _cells(ranking: Ranking) -> list[list[str]]:
    spec = number_format(ranking.groups)
    rows = []
    for group in ranking.groups:
        value = group.value
        if value.std is None:
            interval = "one seed"
        elif value.std == 0:
            interval = "no spread" if ranking.blocks else "all equal"
        else:
            interval = f"[{value.ci_low:{spec}}, {value.ci_high:{spec}}]"
        rows.append(
            [
                group.name,
                f"{value.n} of {value.n + group.missing}" if group.missing else str(value.n),
                f"{value.mean:{spec}}",
                interval,
                f"{value.iqm:{spec}}",
                f"{group.area.mean:{spec}}" if group.area else "-",
                f"{group.steps:,.0f}",
                "-" if group.seconds is None else f"{group.seconds:,.1f}",
            ]
        )
    return rows


def findings(ranking: Ranking) -> list[str]:
    """What the data of one env supports, a sentence each."""
    lines = []
    if blocks := ranking.blocks:
        lines.append(f"Each mean is over {len(blocks)} blocks: {_listed(blocks)}.")
    if _validated(ranking):
        lines.append(f"Ranked on the validation period. For the test period, add --metric {FINAL_RETURN}.")
    if cut := [group.name for group in ranking.groups if any(run.cut for run in group.runs)]:
        lines.append(f"{', '.join(cut)}: episodes were cut short, so these are not the returns of whole episodes.")
    runs = sum(group.value.n for group in ranking.groups)
    capped = sum(map(ranking.at_ceiling, ranking.groups))
    if capped == runs:
        lines.append(
            f"Every run ends at {ranking.ceiling:.6g}: a ceiling (or floor) that hides any difference. "
            "The area under the learning curve shows how soon each got there."
        )
    elif capped:
        lines.append(f"{capped} of {runs} runs end at {ranking.ceiling:.6g}: a ceiling, where intervals run narrow.")

    pairs = ranking.pairs
    if len(pairs) > MAX_PAIRS:
        pairs = [pair for pair in pairs if pair.a is pairs[0].a][:MAX_PAIRS]
    spec = number_format(ranking.groups)
    lines += [_sentence(pair, spec, ranking.lower_is_better) for pair in pairs]
    if len(pairs) < len(ranking.pairs):
        supported = sum(pair.differs or pair.higher_area is not None for pair in ranking.pairs)
        lines.append(_tally(supported, len(ranking.pairs)))

    lines += [_against(group, one) for group in ranking.best(MAX_PAIRS) for one in group.baselines]

    single = [group.name for group in ranking.groups if group.value.n == len(group.blocks)]
    if single and len(ranking.groups) > 1:
        which = ", ".join(single) if len(single) <= 3 else f"{len(single)} groups"
        lines.append(f"{which}: one seed, so cannot tell. Run more, as with -m seed=0,1,2,3,4.")
    if not all(same_budget(ranking.groups[0], group) for group in ranking.groups):
        lines.append("These groups trained for different numbers of steps.")
    return lines


def method(comparison: Comparison) -> list[str]:
    """How the verdicts were reached, and how far the intervals can be trusted."""
    pairs = [pair for ranking in comparison.rankings for pair in ranking.pairs]
    groups = [group for ranking in comparison.rankings for group in ranking.groups]
    lines = []
    if tests := sum((pair.p is not None) + (pair.area_p is not None) for pair in pairs):
        correction = f", corrected for {tests} comparisons (Holm)" if tests > 1 else ""
        unit = " on each seed's mean over the blocks," if any(len(group.blocks) > 1 for group in groups) else ""
        lines.append(f"Differences are Welch's t-tests{unit} at the 5% level{correction}.")
        if any(group.missing for group in groups):
            lines.append("In the tests a missing run counts against the leader, as the worst or best value seen.")
    if small := [group.value.seeds for group in groups if 1 < group.value.seeds < ENOUGH_SEEDS]:
        lines.append(
            f"{min(small)} seeds are too few for a sure interval: if one seed in five fails to learn, they show "
            f"no failure {(1 - RARE_FAILURE) ** min(small):.0%} of the time. {ENOUGH_SEEDS} seeds would show it."
        )
    return lines


def doubt(pair: Pair) -> str | None:
    """Why a pair has no verdict, if it is for want of runs."""
    if pair.differs or pair.higher_area:
        return None
    if pair.seeds_needed:
        return f"too few seeds; run {pair.seeds_needed} or more of each"
    missing = pair.a.missing + pair.b.missing
    return f"allowing for {_count(missing, 'missing run')}" if missing else None


def _sentence(pair: Pair, spec: str, lower_is_better: bool) -> str:
    a = pair.a
    b = pair.b
    gaps = pair.gaps
    ahead = f" It leads in {sum(gap > 0 for gap in gaps)} of {len(gaps)} blocks." if len(gaps) > 1 else ""
    if pair.differs:
        claim = f"{b.name} is lower than {a.name}" if lower_is_better else f"{a.name} is higher than {b.name}"
        return f"{claim}, by {a.value.mean - b.value.mean:{spec}} ({_p(pair.p)}).{ahead}"
    if (winner := pair.higher_area) and a.area and b.area:
        loser = b if winner is a else a
        gap = abs(a.area.mean - b.area.mean)
        return f"{winner.name} has a larger area than {loser.name}, by {gap:{spec}} ({_p(pair.area_p)})."
    evidence = [_p(pair.p)] if pair.p is not None else []
    evidence += [f"area {_p(pair.area_p)}"] if pair.area_p is not None else []
    evidence += filter(None, [doubt(pair)])
    return f"{a.name} against {b.name}: cannot tell ({', '.join(evidence) or 'all equal'})."


def _against(group: Group, baseline: Mapping[str, Any]) -> str:
    seeds = f"over {baseline['seeds']} seeds" if baseline["seeds"] > 1 else "for this one seed"
    missing = f", and without {_count(group.missing, 'missing run')}" * bool(group.missing)
    return (
        f"{group.name} against the baseline {baseline['name']}, which returns {baseline['mean_return']:.4g}: "
        f"{baseline['verdict']} ({difference_text(baseline)}, {seeds}{missing})."
    )


def doubt_over_envs(item: Improvement) -> str | None:
    """Why two methods have no verdict, if it is not the p-value alone."""
    return "their means differ, but their IQMs the other way" if item.pair.differs != item.differs else doubt(item.pair)


def _sentence_over_envs(item: Improvement) -> str:
    pair = item.pair
    evidence = ", ".join(filter(None, [None if pair.p is None else _p(pair.p), doubt_over_envs(item)])) or "all equal"
    verdict = f"{pair.a.name} against {pair.b.name}: cannot tell"
    if item.differs:
        verdict = f"{pair.a.name} scores better than {pair.b.name}"
    chance = " ".join(_with_interval(item.probability)) if item.probability else "-"
    return f"{verdict} ({evidence}). Probability of improvement: {chance}."


def _with_interval(figure: Interval) -> list[str]:
    return [f"{figure.value:.3f}", "(one seed)" if figure.low is None else f"[{figure.low:.3f}, {figure.high:.3f}]"]


def _tally(supported: int, pairs: int) -> str:
    return f"The data shows a difference in {supported} of all {pairs} pairs: see the JSON."


def _listed(names: Sequence[str]) -> str:
    return "; ".join(names[:MAX_BLOCKS]) + ("; …" if len(names) > MAX_BLOCKS else "")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _p(p: float | None) -> str:
    return "p < 0.001" if p is not None and p < 0.001 else f"p = {p:.3f}"


def number_format(groups: Sequence[Group]) -> str:
    """One format for a whole table: four digits of the largest mean, and two of the tightest interval."""
    largest = max(abs(group.value.mean) for group in groups) or 1.0
    widths = [group.value.margin for group in groups if group.value.margin]
    decimals = 3 - math.floor(math.log10(largest))
    if widths:
        decimals = min(max(decimals, 1 - math.floor(math.log10(min(widths)))), decimals + 3)
    return f".{max(decimals, 0)}f" if 1e-5 <= largest < 1e12 else ".3e"
