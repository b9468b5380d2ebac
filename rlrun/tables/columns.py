"""Chosen columns of a long table of numbers, read a few thousand lines at a time."""

import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from rlrun.errors import did_you_mean
from rlrun.tables.cells import HEADER_SEARCH_ROWS, TOTAL, Header, Row, column_at, find_header, listed, split_rows
from rlrun.tables.numbers import TRUTH, decimal_mark, is_number, to_number, to_numbers
from rlrun.tables.text import bad_file, stream_lines

CHUNK_CELLS = 20_000
_COMMENT = re.compile(r"#(?![A-Z][A-Z/0]+[!?]?$)")  # a spreadsheet's errors, such as #DIV/0!, are none
_PADDING = "\ufeff\x1a \t"


@dataclass(frozen=True)
class Columns:
    """The rows under a header, as float32 [rows, columns] for each group of columns."""

    names: dict[str, list[str]]
    values: dict[str, np.ndarray]
    lines: np.ndarray  # of each row in the file, counted from 1


def read_columns(
    path: Path, wanted: Mapping[str, Sequence[str]], usual: Mapping[str, Sequence[str]], labels: str = ""
) -> Columns:
    """The `wanted` groups of columns, by name or by a pattern such as `x_*`, whatever their case.

    A group that `wanted` lacks is the first of its `usual` names that the header has, if any. The group `labels` may
    hold any text, and gives equal numbers for equal cells: 0 and 1 for those numbers and for false and true, and NaN
    for an empty one.
    """
    header, rows = _open(path, [name for names in wanted.values() for name in names])
    places = {group: [place for name in names for place in header.places(name)] for group, names in wanted.items()}
    for group, names in usual.items():
        if group not in places and (found := [place for name in names for place in header.places(name)]):
            places[group] = found[:1]
    titles = {group: [header.names[place] for place in own] for group, own in places.items()}
    if repeated := [name for name in chain(*titles.values()) if header.names.count(name) > 1]:
        raise bad_file(path, f"two columns are called {repeated[0]!r}.", header.line)
    numeric = [place for group, own in places.items() if group != labels for place in own]
    rows = _data_rows(path, header, rows, max(chain(*places.values())) + 1)
    first = [row for row in islice(rows, 1) if any(_is_value(row[1][place]) for place in numeric)]  # or else units
    rows = chain(first, rows)

    values = {group: array("f") for group in places}  # these grow in place
    lines = array("I")
    mark = ""  # until a cell has one
    codes = {"": np.nan}
    while chunk := list(islice(rows, 1 + CHUNK_CELLS // len(header.names))):
        mark = mark or _decimal_mark(path, header, chunk, numeric)
        columns = {place: _numbers(path, header, chunk, place, mark or ".") for place in numeric}
        for place in places.get(labels, ()):
            columns[place] = np.array([_code(cell.strip(), codes) for cell in column_at(chunk, place)])
        with np.errstate(over="ignore"):  # what becomes infinite is for the caller to refuse
            for group, own in places.items():
                values[group].frombytes(np.stack([columns[place] for place in own], 1, dtype=np.float32).tobytes())
        lines.extend(line for line, _ in chunk)
    if not lines:
        raise bad_file(path, "there are no rows under the header.", header.line)
    arrays = {group: np.frombuffer(flat, np.float32).reshape(len(lines), -1) for group, flat in values.items()}
    return Columns(titles, arrays, np.frombuffer(lines, np.uintc))


def _open(path: Path, names: Sequence[str]) -> tuple[Header, Iterator[Row]]:
    """The header that has these names, and the rows under it."""
    lines = stream_lines(path)
    head = list(islice(lines, HEADER_SEARCH_ROWS))
    header = find_header(path, head, names, spaces=True)
    for name in header.missing(names):
        advice = did_you_mean(name, header.names) or " Name the columns as the header does."
        reason = f"there is no column {name!r}. The header has {listed(header.names)}.{advice}"
        raise bad_file(path, reason, header.line)
    return header, split_rows(path, chain(head[header.line :], lines), header.delimiter, header.line + 1)


def _data_rows(path: Path, header: Header, rows: Iterator[Row], needed: int) -> Iterator[Row]:
    """Without empty rows, comments, totals and repeated headers. Each must have the `needed` first cells."""
    width = len(header.names)
    for line, cells in rows:
        is_plain = len(cells) == width and cells[0].lstrip("-")[:1].isdigit() and cells != header.names
        if not is_plain:
            cells = [cell.strip(_PADDING) for cell in cells]
            if not any(cells) or _COMMENT.match(cells[0]) or TOTAL.fullmatch(cells[0]) or cells == header.names:
                continue
            if len(cells) < needed or any(cells[width:]):
                fix = f"Give each row its columns, with double quotes around a cell that holds {header.delimiter!r}."
                raise bad_file(path, f"the header has {width} cells, and this row {len(cells)}. {fix}", line)
        yield line, cells


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell.strip().lower() in TRUTH


def _decimal_mark(path: Path, header: Header, rows: Sequence[Row], places: Sequence[int]) -> str:
    """Empty if no cell has a point or a comma."""
    columns = [column_at(rows, place) for place in places]
    if not set(",.") & set("".join(chain(*columns))):
        return ""
    fix = "Write the numbers without grouping their thousands, and with a point before their decimals."
    return decimal_mark(columns, header.delimiter, lambda row: f"{path}, line {rows[row][0]}", fix)


def _numbers(path: Path, header: Header, rows: Sequence[Row], place: int, mark: str) -> np.ndarray:
    """A column of numbers or truth values. A written NaN is for the caller to refuse."""
    cells = column_at(rows, place)
    values = np.array(to_numbers(cells, mark))
    for row in np.flatnonzero(np.isnan(values)).tolist():
        word = cells[row].strip(_PADDING)
        if word.lower() in TRUTH:
            values[row] = TRUTH[word.lower()]
        elif word.lower() != "nan":
            found = f"{word[:40]!r}, not a number" if word else "empty"
            raise bad_file(path, f"column {header.names[place]!r} is {found}. Mend or delete that row.", rows[row][0])
    return values


def _code(cell: str, codes: dict[str, float]) -> float:
    if cell not in codes:
        number = TRUTH.get(cell.lower(), to_number(cell))
        codes[cell] = number if number is not None and number in (0, 1) else len(codes) + 2
    return codes[cell]
