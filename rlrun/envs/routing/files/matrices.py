"""A CSV matrix of travel times. The cell in row i and column j is the way from i to j."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rlrun.envs.routing.files.columns import CsvOptions, harmless_loads, load_columns, read_numbers, with_demands
from rlrun.envs.routing.files.constraints import UnreadConstraints, check_unused_columns
from rlrun.envs.routing.files.text import quoted
from rlrun.envs.routing.instance import MAX_DIRECTED_NODES, Instance
from rlrun.errors import UsageError
from rlrun.tables import HEADER_SEARCH_ROWS, Row, Table, bad_file, cell_at, column_at, is_number, to_number

OR_POINTS = "If these are points, name the columns x and y, or lat and lon, in a header."


@dataclass(frozen=True)
class MatrixCells:
    """A matrix without the titles, comments and numbering around it."""

    titles: list[str]  # the names above the numbers, if any
    rows: list[Row]
    named_rows: bool  # each row begins with its name


def find_matrix(table: Table, has_axes: bool) -> MatrixCells | None:
    """None if the rows are points. `has_axes` says that a header names coordinates."""
    rows = [row for row in table.rows if not row[1][0].startswith("# ")]
    named = _named_on_both_sides(rows) if rows else None
    bare = None if has_axes else _final_square(rows, labelled=False)
    ids = column_at(named.rows, 0) if named else []
    if named and bare and all(map(is_number, ids)) and _is_empty(_diagonal(bare.rows)):
        # The first row and column of a symmetric matrix with an empty diagonal look like ids.
        if bare.titles or named.titles[0] == "-":
            return bare
        is_symmetric = column_at(named.rows, 1)[1:] == named.rows[0][1][2 : len(ids) + 1]
        if is_symmetric and ids != sorted(ids, key=lambda cell: to_number(cell) or 0):
            line, _ = bare.rows[0]
            raise bad_file(table.path, "this row may hold ids or travel times. Write 0 on the diagonal.", line)
    if named or has_axes:
        return named
    found = _final_square(rows, labelled=True) or bare
    if not found and any(_numbers(cells) > 3 for _, cells in rows[-3:]):  # more than a point with an id has
        raise _not_square(table.path, rows)
    return found


def _named_on_both_sides(rows: list[Row]) -> MatrixCells | None:
    """Under a header that names its columns as the rows are named, in the first column or the only one of words."""
    words = [place for place, cell in enumerate(rows[-1][1]) if cell and not is_number(cell)]
    for at in (0, *words) if len(words) == 1 and words[0] else (0,):
        for index, (_, cells) in enumerate(rows[:HEADER_SEARCH_ROWS]):
            if at and _numbers(cells) > 1:
                break
            names = {name.casefold() for name in column_at(rows[index + 1 :], at)} - {""}
            shared = names & {cell.casefold() for cell in cells}
            # A row of data can hold a few of the ids below it by chance, but not all of them after an empty corner.
            numbered = len(shared) >= 3 and not is_number(cells[0]) and shared == names
            if numbered or (len(shared) >= 2 and 2 * len(shared) > len(names) and not all(map(is_number, shared))):
                moved = [(line, [cell_at(row, at), *row[:at], *row[at + 1 :]]) for line, row in rows[index:]]
                return MatrixCells(moved[0][1], moved[1:], True)
    return None


def _final_square(rows: list[Row], labelled: bool) -> MatrixCells | None:
    """The square that the rows end with, if only titles and a header are above it. `labelled` rows have a cell more."""
    size = _width(rows) - labelled
    if not 3 <= size <= len(rows):
        return None
    square = [(line, cells[labelled:]) for line, cells in rows[-size:]]
    side = column_at(rows[-size:], 0)
    named_rows = labelled and all(side) and not _numbers(side[-2:])
    above = [list(filter(None, cells)) for _, cells in rows[:-size]]
    titles = above.pop()[-size:] if above and _is_header(above[-1], size, labelled) else []
    if any(_numbers(cells) > 1 for cells in above) or (labelled and not named_rows and not _counts_up(side)):
        return None
    diagonal = _diagonal(square)
    is_full = all(_numbers(cells[:at] + cells[at + 1 :]) == size - 1 for at, (_, cells) in enumerate(square))
    # A few points can make a square too, so one with values on its diagonal needs other evidence.
    if len(set(diagonal)) == 1:
        is_clear = size > 3 or (labelled and bool(titles))
    else:
        is_cut_short = _is_empty(_diagonal(square[1:]))  # under a numbered header
        is_clear = size > 3 and is_full and not is_cut_short and (named_rows or bool(titles) or not labelled)
    if not (is_clear or _is_empty(diagonal)):
        return None
    has_ids = is_full and not labelled and not _numbers(titles) and sorted(side) == ["0", "1", "2"]
    if has_ids and side != square[0][1][:3]:
        return None  # three points
    if named_rows:
        return MatrixCells(["", *titles] if _numbers(titles) < len(titles) else [], rows[-size:], True)
    return MatrixCells(titles, square, False)


def _is_header(filled: list[str], size: int, labelled: bool) -> bool:
    """Whether a row's filled cells are `size` names or ids, perhaps after a corner. Beside labels, ids count up."""
    titles = filled[1:] if len(filled) > size and not is_number(filled[0]) else filled
    are_ids = _counts_up(titles) if labelled else len({to_number(cell) for cell in titles if _is_whole(cell)}) == size
    return len(titles) == size and (are_ids or not _numbers(titles))


def _is_whole(cell: str) -> bool:
    return (value := to_number(cell)) is not None and value.is_integer()


def _numbers(cells: Sequence[str]) -> int:
    return sum(map(is_number, cells))


def _counts_up(cells: list[str]) -> bool:
    return any(cells == [str(start + place) for place in range(len(cells))] for start in (0, 1))


def _width(rows: Sequence[Row]) -> int:
    """Up to the last cell that any row fills."""
    return max((place for _, cells in rows for place, cell in enumerate(cells, 1) if cell), default=0)


def _diagonal(rows: Sequence[Row]) -> list[str]:
    return [cell_at(cells, place) for place, (_, cells) in enumerate(rows)]


def _is_empty(cells: Sequence[str]) -> bool:
    return all(cell in ("", "-") or to_number(cell) == 0 for cell in cells)


def _not_square(path: Path, rows: Sequence[Row]) -> UsageError:
    counts = [count for _, cells in rows if (count := _numbers(cells))]
    found = f"{len(counts):,} rows of up to {max(counts, default=0):,} numbers"
    return bad_file(path, f"a matrix is square, with 0 on its diagonal, and this has {found}. {OR_POINTS}")


def read_matrix(table: Table, found: MatrixCells, options: CsvOptions) -> Instance:
    """Names may stand above the numbers, beside them, both or nowhere."""
    path = table.path
    titles = found.titles
    rows = found.rows
    if len(rows) > MAX_DIRECTED_NODES:
        raise bad_file(path, f"a CSV matrix may have {MAX_DIRECTED_NODES:,} rows, and this has more. {OR_POINTS}")
    names = column_at(rows, 0) if found.named_rows else titles
    places = list(range(found.named_rows, found.named_rows + len(rows)))
    if found.named_rows and titles:
        if titles[0].casefold() == names[0].casefold() and titles[0] not in titles[1:]:
            titles = ["", *titles]  # as R writes it, without a corner
        places = _named_places(path, rows, titles)
        if _width(rows) > len(titles):
            raise _not_square(path, rows)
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
    cells = np.array([[cell_at(row, place) for place in places] for _, row in rows], dtype=object)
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
