"""What the report's figures show. plot.py draws them for paper, and page.py for the browser."""

import colorsys
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlrun.analysis import wording
from rlrun.analysis.aggregate import MAX_DETAILED, Aggregate, Interval
from rlrun.analysis.curves import Band, align
from rlrun.analysis.groups import Comparison, Ranking, seed_means
from rlrun.analysis.results import CURVE_KEYS, FINAL_RETURN
from rlrun.analysis.stats import half_width

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
BASELINE_COLOUR = "#555555"
MAX_LINES = 8
MAX_ROWS = 30
MAX_ENVS = 60
MAX_OVERVIEW_ENVS = 12
OVERVIEW = "compare"
OVER_ENVS = ("aggregate-iqm", "aggregate-profile", "aggregate-efficiency", "aggregate-improvement")


@dataclass(frozen=True)
class Line:
    """One method in a panel of lines."""

    name: str
    colour: str
    band: Band


@dataclass(frozen=True)
class Row:
    """One figure with its interval, and the results that it is made of."""

    name: str
    colour: str
    interval: Interval
    points: Sequence[float] = ()


@dataclass(frozen=True)
class Panel:
    """One pair of axes, with either `lines` or `rows`."""

    title: str
    x_label: str
    y_label: str = ""
    lines: Sequence[Line] = ()
    rows: Sequence[Row] = ()
    y_range: tuple[float, float] | None = None
    is_chance: bool = False  # then x goes from 0 to 1, and a half is marked


@dataclass(frozen=True)
class Figures:
    """Each env's two panels, and the panels of each figure over envs, by the name of its files."""

    colours: Mapping[str, str]
    curves: Sequence[Panel]
    results: Sequence[Panel]
    over_envs: Mapping[str, Sequence[Panel]]


def figures(comparison: Comparison, aggregate: Aggregate | None) -> Figures:
    """All that a report draws. A method has one colour throughout."""
    rankings = comparison.rankings[:MAX_ENVS]
    drawn = {group.method for ranking in rankings for group in ranking.best(MAX_LINES)}
    drawn |= {method.group.name for method in aggregate.methods[:MAX_DETAILED]} if aggregate else set()
    # Of many methods, those with lines get the colours that are easiest to tell apart.
    colours = dict(zip(sorted(comparison.methods, key=lambda name: name not in drawn), _palette(), strict=False))
    return Figures(
        colours,
        [_curves(ranking, colours) for ranking in rankings],
        [_results(ranking, comparison.metric, colours) for ranking in rankings],
        _over_envs(aggregate, colours) if aggregate else {},
    )


def _palette() -> Iterator[str]:
    yield from COLOURS
    for index in itertools.count(1):
        channels = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.75, 0.45 + index * 0.414214 % 1 * 0.4)
        yield "#" + "".join(f"{round(255 * channel):02X}" for channel in channels)


def _curves(ranking: Ranking, colours: Mapping[str, str]) -> Panel:
    groups = ranking.best(MAX_LINES)
    lines = []
    extremes = []
    keys = set()
    for group in groups:
        if not (runs := [run for run in group.runs if run.curve]):
            continue
        steps, values = align([run.curve for run in runs if run.curve])
        values = seed_means(runs, values)
        mean = values.mean(axis=0)
        band = Band(steps, mean, None, None)
        if len(values) > 1:
            band = Band(steps, mean, mean - half_width(values), mean + half_width(values))
        lines.append(Line(group.method, colours[group.method], band))
        extremes += [values.min(), values.max()]
        keys |= {run.curve_key for run in runs}
    if lines and keys <= set(CURVE_KEYS):
        span = np.array([0, max(line.band.x[-1] for line in lines)])
        for name, level in _baselines(ranking).items():
            lines.append(Line(name, BASELINE_COLOUR, Band(span, np.full(2, level), None, None)))
            extremes.append(level)
    # With two or three seeds a band can be many times the data's range, and would flatten the curves.
    margin = 0.08 * (max(extremes) - min(extremes)) if extremes else 0
    y_range = (min(extremes) - margin, max(extremes) + margin) if margin else None
    title = ranking.env + wording.only_best(len(groups), len(ranking.groups))
    return Panel(title, "env steps", ", ".join(sorted(keys)), lines=lines, y_range=y_range)


def _results(ranking: Ranking, metric: str, colours: Mapping[str, str]) -> Panel:
    rows = [
        Row(
            group.method,
            colours[group.method],
            Interval(group.value.mean, group.value.ci_low, group.value.ci_high),
            [run.value for run in group.runs],
        )
        for group in ranking.best(MAX_LINES)
    ]
    if (ranking.metric or metric) == FINAL_RETURN:
        rows += [Row(name, BASELINE_COLOUR, Interval(level, None, None)) for name, level in _baselines(ranking).items()]
    return Panel("", f"{wording.metric_name(metric, ranking)}: seeds, mean and 95% interval", rows=rows)


def _baselines(ranking: Ranking) -> dict[str, float]:
    """The mean return of the runs' baseline, where they share one and are ranked on the episodes that it played."""
    played = [run.baseline for group in ranking.groups for run in group.runs if run.baseline and not run.validated]
    if len({one["name"] for one in played}) != 1:
        return {}
    return {"baseline": float(np.mean([one["mean_return"] for one in played]))}


def _over_envs(aggregate: Aggregate, colours: Mapping[str, str]) -> dict[str, list[Panel]]:
    methods = {method.group.name: method for method in aggregate.methods[:MAX_ROWS]}
    cut = wording.only_best(len(methods), len(aggregate.methods))
    fewer = wording.only_best(MAX_DETAILED, len(aggregate.methods))
    iqms = [Row(name, colours[name], own.iqm) for name, own in methods.items()]
    gaps = [Row(name, colours[name], own.optimality_gap) for name, own in methods.items()]
    chances = [
        Row(f"{item.pair.a.name} over {item.pair.b.name}", colours[item.pair.a.name], item.probability)
        for item in aggregate.improvements
        if item.probability
    ]
    profiles = [Line(name, colours[name], own.profile) for name, own in methods.items() if own.profile]
    curves = [Line(name, colours[name], own.efficiency) for name, own in methods.items() if own.efficiency]
    progress = "env steps" if aggregate.in_steps else "share of training"
    panels = (
        [
            Panel(f"IQM{cut}", "normalised score", rows=iqms),
            Panel("Optimality gap", "shortfall from a score of 1", rows=gaps),
        ],
        [Panel(f"Performance profile{fewer}", "normalised score", "share of runs above it", lines=profiles)],
        [Panel(f"Sample efficiency{fewer}", progress, "IQM of normalised curves", lines=curves)],
        [Panel(f"Probability of improvement{fewer}", "chance of the better run", rows=chances, is_chance=True)],
    )
    return {name: own for name, own in zip(OVER_ENVS, panels, strict=True) if own[0].lines or own[0].rows}
