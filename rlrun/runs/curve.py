"""A run's learning curve."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

Rows = Sequence[Mapping[str, float]]

FINAL = "final"  # no metric: the caller adds a row with the final evaluation's return
_STYLES: dict[str, dict[str, Any]] = {
    "train/return": {"label": "training episodes", "color": "tab:blue", "linewidth": 1.2},
    "eval/return": {"label": "evaluation", "color": "tab:orange", "marker": "o", "markersize": 4},
    FINAL: {"label": "final evaluation", "color": "tab:red", "marker": "*", "markersize": 10, "linestyle": ""},
}
_OPPONENTS = {"random": "against random play", "earlier": "against earlier checkpoints"}
_OUTCOMES = {"wins": "tab:green", "draws": "tab:gray", "losses": "tab:red"}
MAX_PANELS, PANEL_COLUMNS = 24, 4


def draw_curve(rows: Rows, path: Path | IO[bytes], title: str) -> None:
    """The return; below it a game's outcomes, and each agent's return on a scale of its own."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    opponents = [name for name in _OPPONENTS if f"eval/{name}/wins" in keys]
    agents = list(dict.fromkeys(k.split("/", 2)[2] for k in keys if k.startswith(("train/return/", "eval/return/"))))
    shown = agents if len(agents) <= MAX_PANELS else sorted(agents, key=lambda agent: _gain(rows, agent))[:MAX_PANELS]
    lines = [shown[start : start + PANEL_COLUMNS] for start in range(0, len(shown), PANEL_COLUMNS)]
    heights = [4.0, *[2.2] * bool(opponents), *[1.7] * len(lines)]
    figure = Figure(figsize=(7, sum(heights)), layout="constrained")
    strips = iter(figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0])

    axes = next(strips).subplots()
    _draw_returns(axes, rows, "", title)
    axes.set(xlabel="env steps", ylabel="return")
    if axes.lines:
        axes.legend(frameon=False)
    else:
        axes.text(0.5, 0.5, "No episode has ended", ha="center", transform=axes.transAxes)
    if opponents:
        for axes, opponent in zip(next(strips).subplots(1, len(opponents), squeeze=False)[0], opponents, strict=True):
            _draw_outcomes(axes, rows, opponent)
    for line in lines:
        strip = next(strips)
        if line is lines[0] and len(shown) < len(agents):
            strip.suptitle(f"The {len(shown)} of {len(agents):,} agents whose return has risen least")
        for column, agent in enumerate(line, 1):
            axes = strip.add_subplot(1, len(lines[0]), column)
            _draw_returns(axes, rows, f"/{agent}", agent)
            _shrink(axes)
    figure.savefig(path, dpi=110)


def _points(rows: Rows, key: str) -> list[tuple[float, float]]:
    return [(row["step"], row[key]) for row in rows if key in row]


def _gain(rows: Rows, agent: str) -> float:
    points = _points(rows, f"train/return/{agent}") or _points(rows, f"eval/return/{agent}")
    return points[-1][1] - points[0][1]


def _draw_returns(axes: Axes, rows: Rows, suffix: str, title: str) -> None:
    for key, style in _STYLES.items():
        if points := _points(rows, key + suffix):
            dots: dict[str, Any] = {"marker": "."} if len(points) < 20 else {}
            axes.plot(*zip(*points, strict=True), **dots | style)
    _dress(axes, title)


def _draw_outcomes(axes: Axes, rows: Rows, opponent: str) -> None:
    for outcome, color in _OUTCOMES.items():
        points = _points(rows, f"eval/{opponent}/{outcome}")
        axes.plot(*zip(*points, strict=True), label=outcome, color=color, marker=".")
    axes.set_ylim(-0.03, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1.0))
    axes.legend(frameon=False, fontsize="small")
    _dress(axes, _OPPONENTS[opponent])
    _shrink(axes)


def _dress(axes: Axes, title: str) -> None:
    axes.set_xlim(0, None)
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _shrink(axes: Axes) -> None:
    axes.title.set_fontsize("medium")
    axes.tick_params(labelsize="small")
