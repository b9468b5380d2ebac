"""For each env, the groups' learning curves with their bands, and beside them each seed's result."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlrun.analysis import wording
from rlrun.analysis.curves import align
from rlrun.analysis.groups import Comparison, Group
from rlrun.analysis.stats import half_width
from rlrun.tables import printable

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MAX_ENVS = 12


@rc_context({"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False})  # `$` is text
def plot_curves(comparison: Comparison, path: Path) -> None:
    """Draw a row of two panels for each env, and save them as one image."""
    rankings = comparison.rankings[:MAX_ENVS]
    figure = Figure(figsize=(11, 4.2 * len(rankings)), layout="constrained")
    if len(rankings) < len(comparison.rankings):
        figure.suptitle(f"The first {len(rankings)} of {len(comparison.rankings)} envs")
    grid = figure.subplots(len(rankings), 2, squeeze=False, width_ratios=(3, 1.3))
    for (left, right), ranking in zip(grid, rankings, strict=True):
        groups = ranking.groups[: len(COLOURS)]
        cut = f" (the highest {len(groups)} of {len(ranking.groups)} groups)" if groups != ranking.groups else ""
        left.set_title(_wrapped(ranking.env + cut, 70), loc="left", fontweight="bold")
        _curves(left, groups)
        _results(right, groups)
        right.set_xlabel(
            _wrapped(f"{wording.metric_name(comparison.metric, ranking)}: seeds, mean and 95% interval", 32)
        )
        for axes in (left, right):
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.25)
    figure.savefig(path, dpi=110)


def _curves(axes: Axes, groups: Sequence[Group]) -> None:
    extremes = []
    keys = set()
    for group, colour in zip(groups, COLOURS, strict=False):
        if not (curves := [run.curve for run in group.runs if run.curve]):
            continue
        steps, values = align(curves)
        seeds = np.array([run.seed for run in group.runs if run.curve])
        values = np.array([values[seeds == seed].mean(axis=0) for seed in np.unique(seeds)])
        mean = values.mean(axis=0)
        label = _wrapped(f"{group.name} (n = {len(values)})", 60)
        axes.plot(steps, mean, color=colour, label=label, marker="o" if len(steps) < 15 else None, markersize=3)
        if len(values) > 1:
            half = half_width(values)
            axes.fill_between(steps, mean - half, mean + half, color=colour, alpha=0.16, linewidth=0)
        extremes += [values.min(), values.max()]
        keys |= {run.curve_key for run in group.runs}
    if not extremes:
        axes.text(0.5, 0.5, "These runs logged no curve", ha="center", transform=axes.transAxes)
        return
    # With two or three seeds a band can be many times the data's range, and would flatten the curves.
    low, high = min(extremes), max(extremes)
    if margin := 0.08 * (high - low):
        axes.set_ylim(low - margin, high + margin)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel="env steps", ylabel=_wrapped(f"{', '.join(sorted(keys))}: mean and 95% interval", 50))
    # A tall legend would hide the curves, and the other panel names the colours too.
    if sum(1 + len(group.name) // 40 for group in groups) <= len(COLOURS):
        axes.legend(fontsize=9, framealpha=0.7, edgecolor="none")


def _results(axes: Axes, groups: Sequence[Group]) -> None:
    for row, (group, colour) in enumerate(zip(groups, COLOURS, strict=False)):
        value = group.value
        heights = row + 0.2 + np.linspace(-0.06, 0.06, value.n)  # apart, so that equal results all show
        axes.plot([run.value for run in group.runs], heights, ".", color=colour, alpha=0.55)
        axes.errorbar(value.mean, row, xerr=value.margin, color=colour, marker="D", markersize=5, capsize=3)
    axes.set_yticks(range(len(groups)), [_wrapped(group.name, 28) for group in groups], fontsize=9)
    axes.set_ylim(len(groups) - 0.4, -0.5)
    axes.locator_params(axis="x", nbins=4)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=3, placeholder=" …")
