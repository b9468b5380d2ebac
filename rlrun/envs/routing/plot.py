"""Pictures of tours."""

import math
import warnings
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

MAX_COLUMNS = 3
MAX_LABELS, LABEL_LENGTH = 200, 28  # more would hide the tour
SOFTWARE = "rlrun"


def is_own_picture(path: Path) -> bool:
    """Whether `draw_tours` wrote this file."""
    try:
        with Image.open(path) as image:
            return image.info.get("Software") == SOFTWARE
    except OSError:
        return False


def draw_tours(
    path: Path,
    points: Sequence[np.ndarray],
    tours: Sequence[Sequence[int]],
    titles: Sequence[str],
    depot: bool,
    labels: Sequence[str] = (),
    directed: bool = False,
) -> None:
    """Save one panel per tour.

    Each of `points` is [N, 2]. A tour is a cycle of node indices, with or without its first node
    repeated at the end. With `depot`, node 0 is the depot and each route has its own colour.
    `labels` name the nodes, and `directed` adds arrows.
    """
    count = len(tours)
    columns = 2 if count == 4 else min(count, MAX_COLUMNS)
    rows = math.ceil(count / columns)
    side = 7.0 if count == 1 else 3.6
    # A bare Figure needs no display and leaves pyplot's state alone.
    figure = Figure(figsize=(side * columns, side * rows), layout="constrained")
    for index, (xy, tour, title) in enumerate(zip(points, tours, titles, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        _draw_tour(axes, np.asarray(xy), [int(node) for node in tour], depot)
        _annotate(axes, np.asarray(xy), [int(node) for node in tour], labels, directed)
        axes.set_title(title, fontsize=10, parse_math=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(path, dpi=110, metadata={"Software": SOFTWARE})


def _annotate(axes: Axes, xy: np.ndarray, tour: list[int], labels: Sequence[str], directed: bool) -> None:
    for label, point in zip(labels if len(xy) <= MAX_LABELS else (), xy, strict=False):
        text = label if len(label) <= LABEL_LENGTH else label[: LABEL_LENGTH - 1] + "…"
        size = 8 if len(xy) <= 40 else 6
        axes.annotate(text, point, (0, 4), textcoords="offset points", ha="center", fontsize=size, parse_math=False)
    if directed:
        tails, heads = xy[tour], xy[np.roll(tour, -1)]
        moved = (tails != heads).any(1)
        ways = (heads - tails)[moved] / np.linalg.norm((heads - tails)[moved], axis=1, keepdims=True)
        style: dict[str, Any] = {"scale": 55, "width": 0.003, "headwidth": 4, "headlength": 6, "headaxislength": 5}
        axes.quiver(*((tails + heads)[moved] / 2).T, *ways.T, angles="xy", pivot="mid", color="0.3", zorder=3, **style)
    axes.margins(0.08 if labels else 0.05)


def _draw_tour(axes: Axes, xy: np.ndarray, tour: list[int], depot: bool) -> None:
    size = float(np.clip(40 / math.sqrt(len(xy)), 1.5, 4.5))
    axes.plot(*np.delete(xy, tour, 0).T, "o", color="0.75", markersize=size)
    if depot:
        first = tour.index(0) if 0 in tour else 0
        stops = [0, *tour[first:], *tour[:first], 0]
        visits = [place for place, node in enumerate(stops) if node == 0]
        routes = [stops[start : end + 1] for start, end in pairwise(visits) if end > start + 1]
        for number, route in enumerate(routes):
            colour = f"C{number % 10}"
            # Faint legs to and from the depot keep many routes readable.
            axes.plot(*xy[route].T, color=colour, linewidth=0.7, linestyle="--", alpha=0.6)
            axes.plot(*xy[route[1:-1]].T, "o-", color=colour, linewidth=1.3, markersize=size)
        axes.plot(*xy[0], "ks", markersize=8)
    else:
        axes.plot(*xy[[*tour, tour[0]]].T, "o-", color="C0", linewidth=1.1, markersize=size)
        axes.plot(*xy[tour[0]], "o", color="C3", markersize=size + 2)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set(xticks=[], yticks=[])
