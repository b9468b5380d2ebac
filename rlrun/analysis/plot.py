"""The report's figures as PDF and PNG files, at the width of a paper's page."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from rlrun.analysis.figures import MAX_OVERVIEW_ENVS, OVER_ENVS, OVERVIEW, Figures, Panel
from rlrun.tables import printable

PAGE_INCHES = 7.0
MAX_LEGEND = 24
STYLE: dict[Any, Any] = {
    # `$` is text.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "lines.linewidth": 1.2,
}


@rc_context(STYLE)
def save_figures(figures: Figures, out: Path) -> list[Path]:
    """Write each figure as .pdf and .png, and return the PNG files."""
    pairs = list(zip(figures.curves, figures.results, strict=True))[:MAX_OVERVIEW_ENVS]
    drawn = {
        OVERVIEW: _figure([panel for pair in pairs for panel in pair], widths=(3, 1.5)),
        "curves": _figure(figures.curves, widths=(1,) * min(len(figures.curves), 4 if len(figures.curves) > 9 else 3)),
        **{name: _figure(panels, widths=(1,) * len(panels)) for name, panels in figures.over_envs.items()},
    }
    if len(pairs) < len(figures.curves):
        drawn[OVERVIEW].suptitle(f"The first {len(pairs)} envs")
    for name, figure in drawn.items():
        figure.savefig(out / f"{name}.png", dpi=150)
        figure.set_layout_engine("none")  # laying it out again would take as long as drawing it
        figure.savefig(out / f"{name}.pdf")
    for name in set(OVER_ENVS) - drawn.keys():  # those of an earlier report would pass for this one's
        (out / f"{name}.png").unlink(missing_ok=True)
        (out / f"{name}.pdf").unlink(missing_ok=True)
    return [out / f"{name}.png" for name in drawn]


def _figure(panels: Sequence[Panel], widths: Sequence[float]) -> Figure:
    """A grid of panels, with one legend beneath for all their lines."""
    entries = {line.colour: _wrapped(line.name, 60) for panel in panels for line in panel.lines}
    entries = dict(list(entries.items())[:MAX_LEGEND])
    width = PAGE_INCHES if len(panels) > 1 or panels[0].rows else 0.6 * PAGE_INCHES
    longest = max((len(part) for name in entries.values() for part in name.splitlines()), default=1)
    columns = max(1, min(len(entries), int(15 * width // (longest + 8))))
    legend_height = 0.17 * sum(name.count("\n") + 1 for name in entries.values()) / columns
    names = max(sum(_wrapped(row.name, 30).count("\n") + 2 for row in panel.rows) for panel in panels)
    height = max(0.8 + 0.13 * names, 0 if all(panel.rows for panel in panels) else 2.7 - 0.2 * len(widths))
    rows = math.ceil(len(panels) / len(widths))
    figure = Figure(figsize=(width, height * rows + legend_height + 0.1), layout="constrained")
    grid = figure.add_gridspec(rows, len(widths), width_ratios=widths)
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(grid[index])
        characters = int(10 * width * widths[index % len(widths)] / sum(widths))
        axes.set_title(_wrapped(panel.title, characters))
        axes.set(xlabel=_wrapped(panel.x_label, characters), ylabel=_wrapped(panel.y_label, 36))
        (_draw_rows if panel.rows else _draw_lines)(axes, panel)
    if entries:
        handles = [Line2D([], [], color=colour, linewidth=2) for colour in entries]
        legend = figure.legend(handles, list(entries), loc="outside lower center", ncols=columns, frameon=False)
        for label, name in zip(legend.get_texts(), entries.values(), strict=True):
            label.set_text(name)  # `legend` itself would drop a name that begins with `_`
    return figure


def _draw_lines(axes: Axes, panel: Panel) -> None:
    if not panel.lines:
        axes.text(0.5, 0.5, "These runs logged no curve", ha="center", transform=axes.transAxes)
        return
    for line in panel.lines:
        band = line.band
        axes.plot(band.x, band.y, color=line.colour, marker="o" if len(band.x) < 15 else None, markersize=2.5)
        if band.low is not None and band.high is not None:
            axes.fill_between(band.x, band.low, band.high, color=line.colour, alpha=0.16, linewidth=0)
    axes.set_xlim(left=0)
    axes.locator_params(axis="x", nbins=5)
    if panel.y_range:
        axes.set_ylim(panel.y_range)
    if axes.get_xlim()[1] > 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_rows(axes: Axes, panel: Panel) -> None:
    for place, row in enumerate(panel.rows):
        heights = place + 0.22 + np.linspace(-0.06, 0.06, len(row.points))  # apart, so that equal results all show
        axes.plot(row.points, heights, ".", color=row.colour, alpha=0.55, markersize=4)
        axes.plot(row.interval.value, place, "D", color=row.colour, markersize=4)
        if row.interval.low is not None and row.interval.high is not None:
            axes.plot([row.interval.low, row.interval.high], [place, place], "|-", color=row.colour)
    if panel.is_chance:
        axes.set_xlim(-0.02, 1.02)
        axes.axvline(0.5, color="grey", linestyle="--", linewidth=0.8)
    axes.set_yticks(range(len(panel.rows)), [_wrapped(row.name, 30) for row in panel.rows])
    axes.set_ylim(len(panel.rows) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=4)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=3, placeholder=" …")
