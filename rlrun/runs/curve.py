"""A run's learning curve."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

_STYLES: dict[str, dict[str, Any]] = {
    "train/return": {"label": "training episodes", "color": "tab:blue", "linewidth": 1.2},
    "eval/return": {"label": "evaluation", "color": "tab:orange", "marker": "o", "markersize": 4},
}


def draw_curve(rows: Sequence[Mapping[str, float]], path: Path, title: str) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for key, style in _STYLES.items():
        points = [(row["step"], row[key]) for row in rows if key in row]
        if points:
            dots: dict[str, Any] = {"marker": "."} if len(points) < 20 else {}
            axes.plot(*zip(*points, strict=True), **dots | style)
    if axes.lines:
        axes.legend(frameon=False)
    else:
        axes.text(0.5, 0.5, "No episode has ended", ha="center", transform=axes.transAxes)
    axes.set(xlabel="env steps", ylabel="return", xlim=(0, None))
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
