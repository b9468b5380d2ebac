"""A CSV of points, as people and spreadsheets save it. It is a TSP with unrounded lengths."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from rlrun.domains.routing.files.text import bad_file, number, quoted, to_float, too_large
from rlrun.domains.routing.instance import MAX_NODES, Instance

Row = tuple[int, list[str]]

ROLES = {
    **{axis: axis for axis in "xyz"},
    **dict.fromkeys(["lat", "latitude"], "lat"),
    **dict.fromkeys(["lon", "lng", "long", "longitude"], "lon"),
    "easting": "x",
    "northing": "y",
    **dict.fromkeys(["id", "node", "index", "no", "number", "point"], "id"),
    **dict.fromkeys(["name", "label", "city"], "name"),
}
METRIC_OF_AXES = {("x", "y", "z"): "euclidean 3D", ("x", "y"): "euclidean", ("lat", "lon"): "great-circle km"}
ASK_FOR_HEADER = "Name the columns x and y, or lat and lon, in a header."
# 1,234 is one number in Berlin and another in Boston.
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"[-+]?\d{1,3}(,\d{3})+\.\d*|[-+]?\d{1,3}(,\d{3}){2,}")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d*|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Columns:
    metric: str
    axes: list[int]
    id: int | None = None
    name: int | None = None


def read_points(path: Path, lines: Iterable[str]) -> Instance:
    rows = _rows(path, lines)
    # pandas calls unnamed columns 0 and 1. With its index before them they are no point, and without it they may be.
    opening = rows[0][1] if rows else []
    if opening == ["", "0", "1"] and all(cells[0] for _, cells in rows[1:]):
        opening[1:] = "x", "y"
    notes = []
    if opening == ["0", "1"] and all("." in cell for _, cells in rows[1:] for cell in cells):
        notes.append("The first row, 0,1, is taken as a point. If it is a header, change it to x,y.")
    header = next((place for place, (_, cells) in enumerate(rows) if _named_columns(cells)), None)
    first = next((place for place, (_, cells) in enumerate(rows) if _numbers(cells)), len(rows))
    if header is not None and (header < first or _is_title(rows[first][1], rows[header][1])):
        titles, rows = rows[header][1], rows[header + 1 :]
        columns = _named_columns(titles)
        rows = [row for row in rows if row[1] != titles]
    else:
        titles, rows = rows[first - 1][1] if first else [], rows[first:]
        columns = _guess_columns(path, rows) if rows else None
    if not rows or columns is None:
        raise bad_file(path, "there are no points. Give one `x,y` pair a line.")
    if len(rows) > MAX_NODES:
        raise too_large(path, f"there are over {MAX_NODES:,}")
    if any(re.fullmatch(r"(grand )?(totals?|sum|average|mean):?", cell, re.I) for cell in rows[-1][1]):
        raise bad_file(path, "this row looks like a total, not a point. Remove or rename it.", rows[-1][0])
    width = max(len(titles), len(rows[0][1]) if not _named_columns(titles) else 0)
    for line, cells in rows:
        if len(cells) > width or len(cells) <= max(columns.axes):
            raise bad_file(path, f"expected {width} columns, not {len(cells)}: {quoted(','.join(cells))}.", line)
        cells.extend([""] * (width - len(cells)))
    points = _coordinates(path, rows, columns)
    ids = _ids(path, rows, columns.id)
    name = columns.name if columns.name is not None or ids else columns.id
    used = {*columns.axes, columns.id, columns.name}
    unused = [title for place, title in enumerate(titles) if title and place not in used]
    if unused:
        notes.append(f"These columns are not used: {', '.join(unused)}.")
    return Instance(
        name=path.stem,
        ids=tuple(ids or range(1, len(rows) + 1)),
        metric=columns.metric,
        coordinates=points,
        labels=None if name is None else tuple(cells[name] for _, cells in rows),
        notes=tuple(notes),
    )


def _is_title(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Whether a row with a number, such as `Points,3`, is a title above the header and no point."""
    return len(cells) < len(header) or _numbers(cells) < 2


def _rows(path: Path, lines: Iterable[str]) -> list[Row]:
    """The rows that hold something, without empty cells at their ends."""
    source = iter(lines)
    sample = list(islice(source, 200))
    delimiter = _delimiter(sample)
    text: Iterable[str] = chain(sample, source)
    if delimiter == " ":
        text = (" ".join(line.split()) for line in text)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not _is_comment(cells):
                rows.append((reader.line_num, cells))
            if len(rows) > MAX_NODES + len(sample):
                raise too_large(path, f"there are over {MAX_NODES:,}")
    except csv.Error as error:
        raise bad_file(path, f"this is not a CSV file: {error}.", reader.line_num) from error
    if delimiter == " ":
        rows = [(line, cells[1:] if cells[0] == "#" else cells) for line, cells in rows]
    return rows


def _is_comment(cells: Sequence[str]) -> bool:
    """Not `#N/A,3` or `#1 Shop,2,3`, which are rows, nor the header that NumPy's savetxt writes."""
    marked = re.match(r"#+(\s|$)", cells[0]) or (cells[0].startswith("#") and not _numbers(cells))
    return bool(marked) and not _named_columns(cells)


def _delimiter(sample: Sequence[str]) -> str:
    """The one that gives most rows two numbers. A comma comes late, as it may be a decimal mark."""

    def points(delimiter: str) -> int:
        rows = (re.findall(f'"[^"]*"|[^{delimiter}]+', line.strip()) for line in sample)
        return sum(_numbers([cell.strip('" ') for cell in row]) >= 2 for row in rows)

    counts = {delimiter: points(delimiter) for delimiter in ";\t|, "}
    return next((mark for mark, count in counts.items() if count and 2 * count > max(counts.values())), ",")


def _is_number(cell: str) -> bool:
    return to_float(cell) is not None or bool(_DECIMAL_COMMA.fullmatch(cell) or _GROUPED.fullmatch(cell))


def _numbers(cells: Sequence[str]) -> int:
    return sum(map(_is_number, cells))


def _named_columns(titles: Sequence[str]) -> Columns | None:
    """Titles such as `X`, `x_coord`, `Latitude (deg)` and `node id`."""
    places: dict[str, int] = {}
    for place, title in sorted(enumerate(titles), key=lambda entry: len(entry[1])):
        words = re.findall(r"[a-z]+", re.sub(r"coord(inate)?|\(.*\)|\[.*\]", " ", title.lower()))
        roles = [ROLES[word] for word in words if word in ROLES]
        if roles and len(words) <= 2:
            axes = [role for role in roles if role not in ("id", "name")]
            places.setdefault((axes or roles)[-1], place)
    for axes_needed, metric in METRIC_OF_AXES.items():
        if all(axis in places for axis in axes_needed):
            return Columns(metric, [places[axis] for axis in axes_needed], places.get("id"), places.get("name"))
    return None


def _guess_columns(path: Path, rows: Sequence[Row]) -> Columns:
    """Without a header: two columns of numbers, perhaps beside names or after ids that count up."""
    line, cells = rows[0]
    places = range(len(cells))

    def column(place: int) -> list[str]:
        return [row[place] if place < len(row) else "" for _, row in rows]

    numeric = [place for place in places if 2 * _numbers(column(place)) >= len(rows)]
    name = next((place for place in places if place not in numeric and any(column(place))), None)
    if len(numeric) == 2:
        return Columns("euclidean", numeric, name=name)
    if len(numeric) == 3:
        counted = [to_float(cell) for cell in column(numeric[0])]
        if any(set(counted) == set(range(start, start + len(rows))) for start in (0, 1)):
            return Columns("euclidean", numeric[1:], numeric[0], name)
    raise bad_file(path, f"expected two columns of numbers, not {len(numeric)}. {ASK_FOR_HEADER}", line)


def _coordinates(path: Path, rows: Sequence[Row], columns: Columns) -> np.ndarray:
    cells = [row[place] for _, row in rows for place in columns.axes]
    decimal_comma = any(_DECIMAL_COMMA.fullmatch(c) and not _THOUSANDS_OR_DECIMAL.fullmatch(c) for c in cells)
    decimal_point = any("." in cell and not _DECIMAL_COMMA.fullmatch(cell) for cell in cells)

    def value(cell: str, line: int) -> float:
        if decimal_comma and (_DECIMAL_COMMA.fullmatch(cell) or re.fullmatch(r"-?\d{1,3}(\.\d{3})+", cell)):
            cell = cell.replace(".", "").replace(",", ".")
        elif _GROUPED.fullmatch(cell) or (decimal_point and _THOUSANDS_OR_DECIMAL.fullmatch(cell)):
            cell = cell.replace(",", "")
        elif _THOUSANDS_OR_DECIMAL.fullmatch(cell):
            fix = f"Write {cell.replace(',', '')} or {cell.replace(',', '.')}."
            raise bad_file(path, f"the comma in {quoted(cell)} may mark thousands or decimals. {fix}", line)
        return number(cell, "a coordinate", path, line)

    points = np.array([[value(row[place], line) for place in columns.axes] for line, row in rows])
    if columns.metric == "great-circle km":
        for (line, _), (latitude, longitude) in zip(rows, points, strict=True):
            if abs(latitude) > 90 or abs(longitude) > 360:
                reason = f"latitude {latitude:g} and longitude {longitude:g} are no place in degrees."
                raise bad_file(path, reason, line)
    return points


def _ids(path: Path, rows: Sequence[Row], column: int | None) -> list[int] | None:
    """The id column, if it holds whole numbers."""
    if column is None or not all(re.fullmatch(r"\d+(\.0*)?", cells[column]) for _, cells in rows):
        return None
    lines: dict[int, int] = {}
    for line, cells in rows:
        node = int(cells[column].partition(".")[0])
        if lines.setdefault(node, line) != line:
            raise bad_file(path, f"the id {node} was already given on line {lines[node]}.", line)
    return list(lines)
