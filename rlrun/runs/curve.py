"""A run's learning curve."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

Rows = Sequence[Mapping[str, float]]

FINAL = "final"  # no metric: the caller adds a row with the final evaluation's return
TRAINING = "train/return"
CUT = "eval/cut_episodes"
_STYLES: dict[str, dict[str, Any]] = {
    TRAINING: {"label": "training episodes", "color": "tab:blue", "linewidth": 1.2},
    "eval/return": {"label": "evaluation", "color": "tab:orange", "marker": "o", "markersize": 4},
    FINAL: {"label": "final evaluation", "color": "tab:red", "marker": "*", "markersize": 10, "linestyle": ""},
}
_YARDSTICKS: dict[str, dict[str, Any]] = {
    "random play": {"color": "tab:gray", "linestyle": "--"},
    "best constant action": {"color": "tab:purple", "linestyle": ":"},
    "baseline": {"color": "tab:green", "linestyle": "-."},
}
FAR_BELOW = 4  # times the curves' range
_OPPONENTS = {"random": "against random play", "earlier": "against earlier checkpoints"}
_OUTCOMES = {"wins": "tab:green", "draws": "tab:gray", "losses": "tab:red"}
MAX_PANELS = 24
PANEL_COLUMNS = 4
# In inches.
WIDTH = 7.0
RIGHT_MARGIN = 0.2
MAIN_HEIGHT = 4.5
OUTCOME_HEIGHT = 2.2
PANEL_HEIGHT = 1.7
TITLE_HEIGHT = 0.35
CAPTION_HEIGHT = 0.3


def draw_curve(
    rows: Rows,
    path: Path | IO[bytes],
    title: str,
    names: Sequence[str] = ("return",),
    yardsticks: Mapping[str, float] | None = None,
) -> None:
    """The return against its `yardsticks`; below it a game's outcomes, and each agent's return on a scale of its own.

    `names` are of the evaluation's return, and of training's if that is another quantity, which gets its own axes.
    """
    keys = list(dict.fromkeys(key for row in rows for key in row))
    opponents = [name for name in _OPPONENTS if f"eval/{name}/wins" in keys]
    is_split = len(names) > 1
    agents = list(dict.fromkeys(k.split("/", 2)[2] for k in keys if k.startswith(("train/return/", "eval/return/"))))
    shown = agents if len(agents) <= MAX_PANELS else sorted(agents, key=lambda agent: _gain(rows, agent))[:MAX_PANELS]
    lines = [shown[start : start + PANEL_COLUMNS] for start in range(0, len(shown), PANEL_COLUMNS)]
    is_selection = len(shown) < len(agents)
    strips = OUTCOME_HEIGHT * (bool(opponents) + is_split)
    page = _Page(MAIN_HEIGHT + strips + CAPTION_HEIGHT * is_selection + PANEL_HEIGHT * len(lines))

    (axes,) = page.strip(MAIN_HEIGHT, 1, left=0.95, bottom=1.05)
    evaluated = [key for key in _STYLES if not (is_split and key == TRAINING)]
    _draw_returns(axes, rows, evaluated, title)
    _mark_cut(axes, rows)
    axes.set_xlabel("env steps")
    axes.set_ylabel(names[0], parse_math=False)
    axes.xaxis.set_label_coords(0.5, -0.1)
    axes.yaxis.set_label_coords(-0.13, 0.5)
    if axes.lines:
        draw_yardsticks(axes, yardsticks or {})
        axes.legend(frameon=False, fontsize="small", loc="upper center", bbox_to_anchor=(0.47, -0.15), ncols=3)
    else:
        axes.text(0.5, 0.5, "No episode has ended", ha="center", transform=axes.transAxes)
    if is_split:
        (axes,) = page.strip(OUTCOME_HEIGHT, 1, left=0.95)
        _draw_returns(axes, rows, [TRAINING], names[1])
        _shrink(axes)
    if opponents:
        for axes, opponent in zip(page.strip(OUTCOME_HEIGHT, len(opponents)), opponents, strict=True):
            _draw_outcomes(axes, rows, opponent)
    if is_selection:
        page.caption(f"The {len(shown)} of {len(agents):,} agents whose return has risen least")
    for line in lines:
        for axes, agent in zip(page.strip(PANEL_HEIGHT, len(line), len(lines[0])), line, strict=True):
            _draw_returns(axes, rows, evaluated if f"eval/return/{agent}" in keys else [TRAINING], agent, f"/{agent}")
            _shrink(axes)
    page.figure.savefig(path, dpi=110, pil_kwargs={"compress_level": 2})


def draw_yardsticks(axes: Axes, yardsticks: Mapping[str, float]) -> None:
    """A level line for each. A constant action so far below that it would flatten the curves is left to the legend."""
    low, high = axes.dataLim.intervaly
    floor = low - FAR_BELOW * (high - low) if high > low else -math.inf
    for name, level in yardsticks.items():
        style = {"linewidth": 1.1, **_YARDSTICKS.get(name, _YARDSTICKS["random play"])}
        if name == "best constant action" and level < floor:
            axes.plot([], [], label=f"{name}: {level:.4g}, far below", **style)
        else:
            axes.axhline(level, label=f"{name}: {level:.4g}", zorder=1.5, **style)


class _Page:
    """A figure that is filled from the top, in inches. Matplotlib's layout engines would draw it twice more."""

    def __init__(self, height: float) -> None:
        self.figure = Figure(figsize=(WIDTH, height))
        self.height = height
        self.top = height

    def strip(self, height: float, count: int, columns: int = 0, left: float = 0.6, bottom: float = 0.3) -> list[Axes]:
        """`count` axes side by side, in the first of `columns` places."""
        self.top -= height
        place = (WIDTH - RIGHT_MARGIN) / (columns or count)
        size = (place - left) / WIDTH, (height - bottom - TITLE_HEIGHT) / self.height
        corners = [((column * place + left) / WIDTH, (self.top + bottom) / self.height) for column in range(count)]
        return [self.figure.add_axes((*corner, *size)) for corner in corners]

    def caption(self, text: str) -> None:
        self.top -= CAPTION_HEIGHT
        self.figure.text(0.5, self.top / self.height, text, ha="center", size="large")


def _points(rows: Rows, key: str) -> list[tuple[float, float]]:
    return [(row["step"], row[key]) for row in rows if key in row]


def _gain(rows: Rows, agent: str) -> float:
    points = _points(rows, f"train/return/{agent}") or _points(rows, f"eval/return/{agent}")
    return points[-1][1] - points[0][1]


def _draw_returns(axes: Axes, rows: Rows, keys: Sequence[str], title: str, suffix: str = "") -> None:
    for key in keys:
        if points := _points(rows, key + suffix):
            dots: dict[str, Any] = {"marker": "."} if len(points) < 20 else {}
            axes.plot(*zip(*points, strict=True), **dots | _STYLES[key])
    _dress(axes, title)


def _mark_cut(axes: Axes, rows: Rows) -> None:
    """Cross out the evaluations whose return is not of whole episodes."""
    cut = [row for row in rows if row.get(CUT)]
    if points := _points(cut, "eval/return") + _points(cut, FINAL):
        axes.plot(*zip(*points, strict=True), "kx", markersize=9, label="with episodes cut short")


def _draw_outcomes(axes: Axes, rows: Rows, opponent: str) -> None:
    for outcome, color in _OUTCOMES.items():
        points = _points(rows, f"eval/{opponent}/{outcome}")
        axes.plot(*zip(*points, strict=True), label=outcome, color=color, marker=".")
    axes.set_ylim(-0.03, 1.03)
    axes.legend(frameon=False, fontsize="small")
    _dress(axes, _OPPONENTS[opponent])
    axes.yaxis.set_major_formatter(PercentFormatter(1.0))
    _shrink(axes)


def _dress(axes: Axes, title: str) -> None:
    axes.set_xlim(0, None)
    axes.set_title(title, y=1, parse_math=False)  # with no `y`, it would measure every tick to find its place
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(nbins=5)
    axes.ticklabel_format(axis="y", scilimits=(-3, 5))  # longer numbers would not fit the margin
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _shrink(axes: Axes) -> None:
    axes.title.set_fontsize("medium")
    axes.tick_params(labelsize="small")
    axes.locator_params(nbins=3)
