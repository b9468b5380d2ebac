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
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.transforms import Bbox
from PIL import Image

from rlrun.tables import printable

MAX_COLUMNS = 3
MAX_LABELS = 200  # more would hide the tour
LABEL_LENGTH = 28
LABEL_DISTANCES = (5, 14, 26, 40, 56, 75, 100, 130)  # from the node, in points; the nearest free one is taken
COLOURS = 10  # of Matplotlib's cycle
DPI = 110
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
    labels = labels if len(labels) <= MAX_LABELS else ()
    # Many long names need more room.
    side = max(side, min(0.45 * math.sqrt(sum(min(len(label), LABEL_LENGTH) for label in labels)), 16.0))
    # A bare Figure needs no display and leaves pyplot's state alone.
    figure = Figure(figsize=(side * columns, side * rows), dpi=DPI, layout="constrained")
    for index, (xy, tour, title) in enumerate(zip(points, tours, titles, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        _draw_tour(axes, np.asarray(xy), [int(node) for node in tour], depot)
        if directed:
            _draw_arrows(axes, np.asarray(xy), [int(node) for node in tour])
        axes.margins(0.1 if labels else 0.05)
        axes.set_title(printable(title), fontsize=10, parse_math=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        if labels:
            if count == 1 and 1 < len(figure.axes[0].get_legend_handles_labels()[1]) <= COLOURS:
                figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize=8)
            figure.draw_without_rendering()  # which settles the layout
            figure.set_layout_engine("none")
            for axes, xy in zip(figure.axes, points, strict=True):
                _label_nodes(axes, np.asarray(xy), labels)
        figure.savefig(path, dpi=DPI, metadata={"Software": SOFTWARE})


def _label_nodes(axes: Axes, xy: np.ndarray, labels: Sequence[str]) -> None:
    """Put each label at the nearest place where it covers no node and no other label. A line leads to a far one."""
    scale = DPI / 72
    centres = axes.transData.transform(xy)
    taken = np.concatenate([centres - 3 * scale, centres + 3 * scale], axis=1)  # boxes: left, bottom, right, top
    surroundings = np.concatenate([centres - 9 * scale, centres + 9 * scale], axis=1)
    angles = np.radians([90, 270, 0, 180, 45, 135, 315, 225, 67, 113, 293, 247, 22, 158, 338, 202])
    ways = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    crowding = (np.linalg.norm(centres[:, None] - centres, axis=-1) < 40 * scale).sum(1)
    style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8 if len(xy) <= 60 else 7, "parse_math": False}
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.5}
    for node in np.argsort(crowding, kind="stable"):
        text = axes.text(xy[node, 0], xy[node, 1], _shortened(labels[node]), bbox=backing, zorder=5, **style)
        half = np.array(text.get_window_extent().size) / 2 + scale
        # From the middle of a label to its rim, in each direction.
        reach = (half / np.maximum(np.abs(ways), 1e-9)).min(1, keepdims=True)
        middles = np.concatenate([centres[node] + ways * (reach + gap * scale) for gap in LABEL_DISTANCES])
        boxes = np.concatenate([middles - half, middles + half], axis=1)
        # A label right beside another node would seem to be that node's.
        beside = _conflicts(boxes, np.delete(surroundings, node, axis=0), axes.bbox)
        best = int((10 * _conflicts(boxes, taken, axes.bbox) + beside).argmin())
        taken = np.concatenate([taken, boxes[best : best + 1]])
        to_data = axes.transData.inverted().transform
        text.set_position(tuple(to_data(middles[best])))
        if best >= len(ways):
            rim = to_data(middles[best] - (ways * reach)[best % len(ways)])
            axes.plot(*np.stack([xy[node], rim]).T, color="0.55", linewidth=0.5, scalex=False, scaley=False)


def _conflicts(boxes: np.ndarray, taken: np.ndarray, frame: Bbox) -> np.ndarray:
    """For each of `boxes` [K, 4], how many of `taken` [M, 4] it overlaps, and 1 more if it leaves the frame."""
    overlap = ((boxes[:, None, :2] < taken[:, 2:]) & (boxes[:, None, 2:] > taken[:, :2])).all(-1)
    return overlap.sum(1) + ((boxes[:, :2] < frame.min) | (boxes[:, 2:] > frame.max)).any(1)


def can_draw(text: str) -> bool:
    """Whether the font has most of these letters."""
    font = get_font(findfont(FontProperties()))
    return 2 * sum(not font.get_char_index(ord(letter)) for letter in printable(text)) <= len(text)


def _shortened(label: str) -> str:
    text = printable(label)
    return text if len(text) <= LABEL_LENGTH else f"{text[: LABEL_LENGTH - 9]}…{text[-8:]}"


def _draw_arrows(axes: Axes, xy: np.ndarray, tour: list[int]) -> None:
    tails = xy[tour]
    heads = xy[np.roll(tour, -1)]
    moved = (tails != heads).any(1)
    ways = (heads - tails)[moved] / np.linalg.norm((heads - tails)[moved], axis=1, keepdims=True)
    style: dict[str, Any] = {"scale": 55, "width": 0.003, "headwidth": 4, "headlength": 6, "headaxislength": 5}
    axes.quiver(*((tails + heads)[moved] / 2).T, *ways.T, angles="xy", pivot="mid", color="0.3", zorder=3, **style)


def _draw_tour(axes: Axes, xy: np.ndarray, tour: list[int], depot: bool) -> None:
    size = float(np.clip(40 / math.sqrt(len(xy)), 1.5, 4.5))
    axes.plot(*np.delete(xy, tour, 0).T, "o", color="0.75", markersize=size)
    if depot:
        first = tour.index(0) if 0 in tour else 0
        stops = [0, *tour[first:], *tour[:first], 0]
        visits = [place for place, node in enumerate(stops) if node == 0]
        routes = [stops[start : end + 1] for start, end in pairwise(visits) if end > start + 1]
        for number, route in enumerate(routes):
            colour = f"C{number % COLOURS}"
            # Faint legs to and from the depot keep many routes readable.
            axes.plot(*xy[route].T, color=colour, linewidth=0.7, linestyle="--", alpha=0.6)
            axes.plot(
                *xy[route[1:-1]].T, "o-", color=colour, linewidth=1.3, markersize=size, label=f"Route {number + 1}"
            )
        axes.plot(*xy[0], "ks", markersize=8)
    else:
        axes.plot(*xy[[*tour, tour[0]]].T, "o-", color="C0", linewidth=1.1, markersize=size)
        axes.plot(*xy[tour[0]], "o", color="C3", markersize=size + 2)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set(xticks=[], yticks=[])
