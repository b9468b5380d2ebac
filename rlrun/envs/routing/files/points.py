"""A CSV of points, as people and spreadsheets save it. It is a TSP or a CVRP with unrounded lengths."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rlrun.envs.routing.files.columns import CsvOptions, harmless_loads, load_columns, read_numbers, with_demands
from rlrun.envs.routing.files.constraints import check_unused_columns, holds_times, names_constraint
from rlrun.envs.routing.files.text import checked, quoted, to_float, too_large
from rlrun.envs.routing.instance import MAX_NODES, Instance
from rlrun.tables import TOTAL, Row, Table, bad_file, cell_at, column_at, is_ambiguous, is_number, to_number

ROLES = {
    **{axis: axis for axis in "xyz"},
    **dict.fromkeys(["lat", "latitude"], "lat"),
    **dict.fromkeys(["lon", "lng", "long", "longitude"], "lon"),
    "easting": "x",
    "northing": "y",
    **dict.fromkeys(["id", "node", "index", "no", "number", "point"], "id"),
    **dict.fromkeys(["name", "label", "city", "customer", "stop", "site", "place", "location", "address"], "name"),
}
METRIC_OF_AXES = {("x", "y", "z"): "euclidean 3D", ("x", "y"): "euclidean", ("lat", "lon"): "great-circle km"}
ASK_FOR_HEADER = "Name the columns x and y, or lat and lon, in a header."


@dataclass(frozen=True)
class PointColumns:
    """The places of the columns that are used."""

    metric: str
    axes: list[int]
    id: int | None = None
    name: int | None = None


def names_axes(rows: Sequence[Row]) -> bool:
    """Whether some row is a header that names the coordinates."""
    return any(_named_columns(cells) for _, cells in rows)


def read_points(table: Table, options: CsvOptions) -> Instance:
    """The points under a header that names their coordinates, or else in the table's two columns of numbers."""
    path = table.path
    rows, notes = _without_comments(table)
    # pandas calls unnamed columns 0 and 1. With its index before them they are no point, and without it they may be.
    opening = rows[0][1] if rows else []
    if opening == ["", "0", "1"] and all(cells[0] for _, cells in rows[1:]):
        opening[1:] = "x", "y"
    if opening == ["0", "1"] and all("." in cell for _, cells in rows[1:] for cell in cells):
        notes.append("The first row, 0,1, is taken as a point. If it is a header, change it to x,y.")
    header = next((place for place, (_, cells) in enumerate(rows) if _named_columns(cells)), None)
    first = next((place for place, (_, cells) in enumerate(rows) if _numbers(cells)), len(rows))
    if header is not None and (header < first or _is_title(rows[first][1], rows[header][1])):
        titles = rows[header][1]
        rows = rows[header + 1 :]
        columns = _named_columns(titles)
        rows = [row for row in rows if row[1] != titles]
    else:
        titles = rows[first - 1][1] if first else []
        rows = rows[first:]
        columns = _guess_columns(path, rows) if rows else None
        if columns and (titles or len(rows[0][1]) > 2):
            x, y = (cell_at(titles, place) or f"column {place + 1}" for place in columns.axes)
            notes.append(f"Taken as x and y on a plane: {x} and {y}. If they are degrees, name them lat and lon.")
    if not rows or columns is None:
        raise bad_file(path, "there are no points. Give one `x,y` pair a line.")
    if len(rows) > MAX_NODES:
        raise too_large(path, f"there are over {MAX_NODES:,}")
    if any(map(TOTAL.fullmatch, rows[-1][1])):
        raise bad_file(path, "this row looks like a total, not a point. Remove or rename it.", rows[-1][0])
    width = max(len(titles), len(rows[0][1]) if not _named_columns(titles) else 0)
    for line, cells in rows:
        if len(cells) > width or len(cells) <= max(columns.axes):
            raise bad_file(path, f"expected {width} columns, not {len(cells)}: {quoted(','.join(cells))}.", line)
        cells.extend([""] * (width - len(cells)))
    points = _coordinates(table, rows, columns, options.decimal, notes)
    ids = _ids(path, rows, columns.id)
    name = columns.name if columns.name is not None or ids else columns.id
    loads = load_columns(titles) if options.demands else {}
    if set(loads.values()) & set(columns.axes):
        raise bad_file(path, f"beside its demands, it needs two columns of coordinates. {ASK_FOR_HEADER}")
    labels = () if name is None else tuple(column_at(rows, name))
    used = {*columns.axes, *harmless_loads(titles, options)}
    for place in (columns.id, columns.name):
        if place is not None and not holds_times(column_at(rows, place)):
            used.add(place)
    if options.check_constraints:
        notes += check_unused_columns(table, titles, rows, used, labels)
    if not options.demands and (unread := load_columns(titles)):
        notes.append(f"The column {titles[min(unread.values())]} is not used: a TSP has one tour, and no capacity.")
    instance = Instance(
        name=path.stem,
        ids=tuple(ids or range(1, len(rows) + 1)),
        metric=columns.metric,
        coordinates=points,
        labels=labels or None,
        notes=tuple(notes),
    )
    return with_demands(instance, table, rows, loads, options) if "demand" in loads else instance


def _is_title(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Whether a row with a number, such as `Points,3`, is a title above the header and no point."""
    return len(cells) < len(header) or _numbers(cells) < 2


def _without_comments(table: Table) -> tuple[list[Row], list[str]]:
    """The rows without empty cells at their ends, and notes on those that may be either comments or points."""
    for _, cells in table.rows:
        while not cells[-1]:
            cells.pop()
    points = [cells for _, cells in table.rows if _numbers(cells) >= 2 and not cells[0].startswith("#")]
    names_first = table.delimiter != " " and not any(_is_number(cells[0]) for cells in points[-1:])
    header = next((line for line, cells in table.rows if _named_columns(cells) and not _numbers(cells)), 0)
    rows = []
    notes = []
    for line, cells in table.rows:
        # `#N/A,3` and `#1 Shop,2,3` are rows, and NumPy's savetxt writes its header as a comment.
        marked = re.match(r"#+(\s|$)", cells[0]) or (cells[0].startswith("#") and not _numbers(cells))
        if not marked or (_named_columns(cells) and not _numbers(cells)):
            rows.append((line, cells[1:] if table.delimiter == " " and cells[0] == "#" else cells))
        elif names_first and line > header and _numbers(cells[1:]) >= 2:
            rows.append((line, cells))
            notes.append(f"Line {line}, {quoted(cells[0])}, is taken as a point. If it is a comment, delete it.")
        elif line > header and _numbers([cell.lstrip("# ") for cell in cells]) >= 2:
            notes.append(f"Line {line} starts with #, and is left out as a comment.")
    return rows, notes[:3] + [f"{len(notes) - 3:,} more lines start with #."] * (len(notes) > 3)


def _is_number(cell: str) -> bool:
    """Also `nan` and `inf`, whose rows must be refused, not skipped as titles."""
    return to_float(cell) is not None or is_number(cell)


def _numbers(cells: Sequence[str]) -> int:
    return sum(map(_is_number, cells))


def _named_columns(titles: Sequence[str]) -> PointColumns | None:
    """Titles such as `X`, `x_coord`, `Latitude (deg)` and `node id`."""
    places: dict[str, int] = {}
    for place, title in sorted(enumerate(titles), key=lambda entry: len(entry[1])):
        words = re.findall(r"[a-z]+", re.sub(r"coord(inate)?|\(.*\)|\[.*\]", " ", title.lower()))
        roles = [ROLES[word] for word in words if word in ROLES]
        if roles and len(words) <= 2 and not load_columns([title]) and not names_constraint(title):
            axes = [role for role in roles if role not in ("id", "name")]
            places.setdefault((axes or roles)[-1], place)
    for axes_needed, metric in METRIC_OF_AXES.items():
        if all(axis in places for axis in axes_needed):
            return PointColumns(metric, [places[axis] for axis in axes_needed], places.get("id"), places.get("name"))
    return None


def _guess_columns(path: Path, rows: Sequence[Row]) -> PointColumns:
    """Without a header: two columns of numbers, perhaps beside names or after ids that count up."""
    line, cells = rows[0]
    columns = [column_at(rows, place) for place in range(len(cells))]
    numeric = [place for place, column in enumerate(columns) if 2 * _numbers(column) >= len(rows)]
    name = next((place for place, column in enumerate(columns) if place not in numeric and any(column)), None)
    if len(numeric) == 2:
        return PointColumns("euclidean", numeric, name=name)
    if len(numeric) == 3:
        counted = [to_float(cell) for cell in columns[numeric[0]]]
        if any(set(counted) == set(range(start, start + len(rows))) for start in (0, 1)):
            return PointColumns("euclidean", numeric[1:], numeric[0], name)
    raise bad_file(path, f"expected two columns of numbers, not {len(numeric)}. {ASK_FOR_HEADER}", line)


def _coordinates(
    table: Table, rows: Sequence[Row], columns: PointColumns, decimal: str, notes: list[str]
) -> np.ndarray:
    path = table.path
    lines = [line for line, _ in rows for _ in columns.axes]
    cells = [row[place] for _, row in rows for place in columns.axes]
    in_degrees = columns.metric == "great-circle km"
    if in_degrees and decimal == "auto":  # which never reach a thousand
        written = zip(cells, lines, strict=True)
        numbers = [
            checked(to_number(cell.replace(",", ".")), cell, "a coordinate", path, line) for cell, line in written
        ]
    else:
        numbers = read_numbers(table, cells, lines, "a coordinate", decimal)
        if decimal == "auto" and table.delimiter == ";" and all(map(is_ambiguous, cells)):
            notes.append(f"The point in {cells[0]} is taken to mark decimals. For thousands, add --decimal comma.")
    points = np.reshape(numbers, (len(rows), -1))
    if in_degrees:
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
