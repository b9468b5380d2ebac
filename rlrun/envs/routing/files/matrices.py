"""A CSV matrix of travel times. The cell in row i and column j is the way from i to j."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlrun.envs.routing.files.columns import CsvOptions, harmless_loads, load_columns, read_numbers, with_demands
from rlrun.envs.routing.files.constraints import UnreadConstraints, check_unused_columns
from rlrun.envs.routing.files.text import quoted
from rlrun.envs.routing.instance import MAX_DIRECTED_NODES, Instance
from rlrun.tables import Row, Table, bad_file, is_number, to_number

HEADER_SEARCH_ROWS = 30
OR_POINTS = "If these are points, name the columns x and y, or lat and lon, in a header."


def is_matrix(rows: Sequence[Row], has_axes: bool) -> bool:
    """Whether the rows are a matrix and no points. `has_axes` says that a header names coordinates."""
    rows = _without_index(_tidied(rows))
    if _header_of_names(rows) is not None:
        return True
    return not has_axes and (_is_wide(rows) or _has_numbered_header(rows) or _has_empty_diagonal(rows[1:]))


def _has_empty_diagonal(rows: Sequence[Row]) -> bool:
    return len(rows) > 2 and all(len(cells) == len(rows) and not cells[at] for at, (_, cells) in enumerate(rows))


def _has_numbered_header(rows: Sequence[Row]) -> bool:
    """Whether the first row numbers the columns, as pandas does, above rows whose diagonal is 0 or empty."""
    if len(rows) < 3 or len(titles := rows[0][1]) < 3:
        return False
    if not all((to_number(title) or 0.0).is_integer() and is_number(title) for title in titles) or len(
        set(titles)
    ) < len(titles):
        return False
    if len(rows) == len(titles) + 1 > 4:
        return True
    below = [cells for _, cells in rows[1:]]
    fits = len(below) <= len(titles) and all(len(cells) == len(titles) for cells in below)
    return fits and not any(to_number(cells[place]) for place, cells in enumerate(below))


def _tidied(rows: Sequence[Row]) -> Sequence[Row]:
    """Without comments, a final empty column or titles above a numbered header, and with the names first."""
    rows = [row for row in rows if not row[1][0].startswith("# ")] or rows
    if not rows:
        return rows
    last = rows[-1][1]
    if not any(any(cells[len(last) - 1 :]) for _, cells in rows):
        rows = [(line, cells[: len(last) - 1]) for line, cells in rows]
    first = next((index for index, (_, cells) in enumerate(rows) if sum(map(is_number, cells)) > 1), 0)
    if _has_numbered_header(rows[first:]):
        return rows[first:]
    words = [place for place, cell in enumerate(last) if cell and not is_number(cell)]
    if len(words) == 1 and (at := words[0]) and any(last[at] in cells for _, cells in rows[:first]):
        return [(line, [*cells[at : at + 1], *cells[:at], *cells[at + 1 :]]) for line, cells in rows]
    return rows


def _without_index(rows: Sequence[Row]) -> Sequence[Row]:
    """Without the numbers that pandas gives to the rows, or to the columns, if the other side has names or none."""
    if len(rows) > 2 and all(_is_numbered_row(cells, at, len(rows)) for at, (_, cells) in enumerate(rows)):
        return [(line, cells[1:]) for line, cells in rows]
    if len(rows) < 3 or rows[0][1][0]:
        return rows
    titles = rows[0][1][1:]
    index = [cells[0] for _, cells in rows[1:]]
    counts = [[str(start + place) for place in range(len(index))] for start in (0, 1)]
    if index in counts and not any(map(is_number, titles)):
        return [(line, cells[1:]) for line, cells in rows]
    return rows[1:] if titles in counts and not any(map(is_number, index)) else rows


def _is_numbered_row(cells: Sequence[str], place: int, count: int) -> bool:
    """Whether the cells are the number `place`, and then that row of a square with 0 on its diagonal."""
    return len(cells) == count + 1 and cells[0] == str(place) and to_number(cells[place + 1]) == 0


def _header_of_names(rows: Sequence[Row]) -> int | None:
    """The place of a header that names its columns as the rows below it are named."""
    for place, (_, cells) in enumerate(rows[:HEADER_SEARCH_ROWS]):
        names = {row[0].casefold() for _, row in rows[place + 1 :]} - {""}
        shared = names & {cell.casefold() for cell in cells}
        # A row of data can hold a few of the ids below it by chance, but not all of them after an empty corner.
        numbered = len(shared) >= 3 and not is_number(cells[0]) and shared == names
        if numbered or (len(shared) >= 2 and 2 * len(shared) > len(names) and not all(map(is_number, shared))):
            return place
    return None


def _is_wide(rows: Sequence[Row]) -> bool:
    """Whether the last row has more numbers than a point with an id, or the rows make a square with a 0 diagonal."""
    numbers = [[cell for cell in cells if is_number(cell)] for _, cells in rows[-3:]]
    numeric_rows = sum(any(map(is_number, cells)) for _, cells in rows[:HEADER_SEARCH_ROWS])
    if numeric_rows == 3 and [len(row) for row in numbers] == [3] * 3:
        counted = {row[0] for row in numbers} == {"0", "1", "2"}
        return not counted and all(row[place].strip("0.,") == "" for place, row in enumerate(numbers))
    return any(len(row) > 3 for row in numbers)


def read_matrix(table: Table, options: CsvOptions) -> Instance:
    """Names may stand above the numbers, beside them, both or nowhere."""
    path = table.path
    rows = _without_index(_tidied(table.rows))
    header = _header_of_names(rows)
    named_rows = header is not None or not any(is_number(cells[0]) or not cells[0] for _, cells in rows[-2:])
    while header is None and len(rows) > 1 and not any(map(is_number, rows[0][1] + rows[1][1])):
        rows = rows[1:]  # a title above the names
    if header is None and (not any(map(is_number, rows[0][1])) or _has_numbered_header(rows)):
        header = 0
    titles, rows = ([], rows) if header is None else (rows[header][1], rows[header + 1 :])
    if not rows:
        raise bad_file(path, "there are no travel times below the header.")
    if len(rows) > MAX_DIRECTED_NODES:
        raise bad_file(path, f"a CSV matrix may have {MAX_DIRECTED_NODES:,} rows, and this has more. {OR_POINTS}")
    names = [cells[0] for _, cells in rows] if named_rows else [title for title in titles if title]
    if named_rows and titles:
        if titles[0].casefold() == names[0].casefold() and titles[0] not in titles[1:]:
            titles = ["", *titles]  # as R writes it, without a corner
        places = _named_places(path, rows, titles)
    else:
        places = list(range(named_rows, named_rows + len(rows)))
    width = len(titles) if named_rows and titles else places[-1] + 1
    longest = max(len(cells) - next(n for n, cell in enumerate(reversed(cells)) if cell) for _, cells in rows)
    if longest > width or (names and len(names) != len(rows)) or (not titles and longest < width - 1):
        found = f"{len(rows):,} rows of up to {longest - named_rows:,} numbers"
        raise bad_file(path, f"a matrix of travel times is square, and this has {found}. {OR_POINTS}")
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    others = ["" if place in {0, *places} else title for place, title in enumerate(titles)]
    loads = load_columns(others) if options.demands else {}
    used = {0, *places, *harmless_loads(others, options)}
    instance = Instance(
        name=path.stem,
        ids=tuple(range(1, len(rows) + 1)),
        metric="EXPLICIT",
        matrix=_matrix(table, rows, places, names or [f"node {n + 1}" for n in range(len(rows))], options.decimal),
        labels=tuple(names) or None,
        notes=check_unused_columns(table, others, rows, used, names) if options.check_constraints else (),
    )
    return with_demands(instance, table, rows, loads, options) if "demand" in loads else instance


def _named_places(path: Path, rows: Sequence[Row], titles: Sequence[str]) -> list[int]:
    """The column of each row's name, in whatever order the columns stand."""
    names = [cells[0] for _, cells in rows]
    columns = list(titles[1:])
    if not set(names) <= set(columns):
        names = [name.casefold() for name in names]
        columns = [title.casefold() for title in columns]
    counts = Counter(names), Counter(columns)
    for (line, cells), name in zip(rows, names, strict=True):
        if not name or not counts[1][name]:
            raise bad_file(path, f"the row {quoted(cells[0])} has no column of that name. Spell both alike.", line)
        if max(count[name] for count in counts) > 1:
            raise bad_file(path, f"the name {quoted(cells[0])} is used twice.", line)
    loads = load_columns(columns).values()
    for place, title in enumerate(columns):
        filled = all(is_number(cells[place + 1]) for _, cells in rows if len(cells) > place + 1)
        if title and not counts[0][title] and place not in loads and filled:
            doubt = "Is the file cut short, or is it a constraint?"
            name = titles[place + 1]
            raise UnreadConstraints(path, f"the column {quoted(name)} has no row. {doubt}", [name])
    return [columns.index(name) + 1 for name in names]


def _matrix(table: Table, rows: Sequence[Row], places: Sequence[int], names: Sequence[str], decimal: str) -> np.ndarray:
    """The diagonal is not read. A triangle stands for both directions."""
    count = len(rows)
    cells = np.array([[row[place] for place in places] for _, row in rows], dtype=object)
    given = (cells != "") & ~np.eye(count, dtype=bool)
    upper = ~np.tri(count, dtype=bool)
    triangle = not (given & upper).any() or not (given & upper.T).any()
    for i, j in np.argwhere(~(given | given.T if triangle else given) & (upper | upper.T))[:1]:
        reason = f"there is no time from {names[i]} to {names[j]}. Where no road leads, give a large number."
        raise bad_file(table.path, reason, rows[i][0])
    lines = np.array([line for line, _ in rows])[np.nonzero(given)[0]].tolist()
    matrix = np.zeros((count, count))
    matrix[given] = read_numbers(table, cells[given].tolist(), lines, "a travel time", decimal)
    for i, j in np.argwhere(matrix < 0)[:1]:
        raise bad_file(table.path, f"the time from {names[i]} to {names[j]} is negative.", rows[i][0])
    return matrix + matrix.T if triangle else matrix
