"""Chosen columns of a long table of numbers, read a few thousand lines at a time."""

import fnmatch
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from rlrun.errors import did_you_mean
from rlrun.tables.cells import Row, find_delimiter, split_rows
from rlrun.tables.numbers import decimal_mark, to_number
from rlrun.tables.records import HEADER_SEARCH_LINES
from rlrun.tables.text import bad_file, stream_lines

CHUNK_CHARACTERS = 200_000
SHOWN_NAMES = 12
# The first cell of a comment or of a spreadsheet's last line. Its errors, such as #DIV/0!, are no comments.
_NO_DATA = re.compile(r"^ *(#(?![A-Z][A-Z/0]+[!?]? *$)|(?i:(grand )?totals?|sum|summe|mean|average):? *$)", re.M)
# A spreadsheet saves them in its own language.
_TRUTH = dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), 1.0)
_TRUTH |= dict.fromkeys(("false", "no", "falsch", "faux", "falso", "onwaar"), 0.0)
_FROM_COMMA = str.maketrans(",.", ".?")  # a point then groups thousands, which `float` must not take for decimals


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
    lines = stream_lines(path)
    line, delimiter, header = _find_header(path, lines, [name for names in wanted.values() for name in names])
    places = {group: [place for name in names for place in _matches(name, header)] for group, names in wanted.items()}
    for group, names in usual.items():
        if group not in places and (found := [place for name in names for place in _matches(name, header)]):
            places[group] = found[:1]
    chosen = [place for own in places.values() for place in own]
    if repeated := [header[place] for place in chosen if header.count(header[place]) > 1]:
        raise bad_file(path, f"two columns are called {repeated[0]!r}.", line)
    reader = _Reader(path, delimiter, header, places, labels)
    for rows in _chunks(path, lines, line, delimiter):
        reader.add(rows)
    if not reader.lines:
        raise bad_file(path, "there are no rows under the header.", line)
    return Columns(
        {group: [header[place] for place in own] for group, own in places.items()},
        {group: np.frombuffer(reader.values[group], np.float32).reshape(-1, len(own)) for group, own in places.items()},
        np.frombuffer(reader.lines, np.uintc),
    )


def _matches(name: str, header: Sequence[str]) -> list[int]:
    """The places of a column, or else of all that fit it as a pattern. Brackets, as in `obs[0]`, are no pattern."""
    if name in header:
        return [header.index(name)]
    pattern = name.strip().lower().replace("[", "[[]")
    return [place for place, cell in enumerate(header) if cell and fnmatch.fnmatchcase(cell.lower(), pattern)]


def _find_header(path: Path, lines: Iterator[str], names: Sequence[str]) -> tuple[int, str, list[str]]:
    """Its line, the delimiter and its cells. `lines` is left at the line after it."""
    candidates = []
    for line, text in enumerate(islice(lines, HEADER_SEARCH_LINES), 1):
        if text := text.strip("\n\ufeff# "):
            delimiter = find_delimiter([text])
            cells = [cell.strip() for cell in next(split_rows(path, _spaced([text], delimiter), delimiter))[1]]
            missing = [name for name in names if not _matches(name, cells)]
            if not missing:
                return line, delimiter, cells
            candidates.append((len(missing), -sum(map(bool, cells)), line, missing[0], cells))
    if not candidates:
        raise bad_file(path, "it is empty.")
    *_, line, name, cells = min(candidates)
    shown = ", ".join(repr(cell[:30]) for cell in cells[:SHOWN_NAMES]) + ", ..." * (len(cells) > SHOWN_NAMES)
    advice = did_you_mean(name, cells) or " Name the columns as the header does."
    raise bad_file(path, f"there is no column {name!r}. The header has {shown}.{advice}", line)


def _spaced(lines: list[str], delimiter: str) -> list[str]:
    return [" ".join(line.split()) for line in lines] if delimiter == " " else lines


def _chunks(path: Path, lines: Iterator[str], above: int, delimiter: str) -> Iterator[list[Row]]:
    """The rows after line `above`, a few thousand at a time."""
    while chunk := list(islice(lines, 1)):
        chunk += islice(lines, CHUNK_CHARACTERS // max(len(chunk[0]), 50))
        if "".join(chunk).count('"') % 2:  # a cell of several lines may lie across the cut
            for text in islice(lines, HEADER_SEARCH_LINES):
                chunk.append(text)
                if text.count('"') % 2:
                    break
        yield [(above + line, cells) for line, cells in split_rows(path, _spaced(chunk, delimiter), delimiter)]
        above += len(chunk)


class _Reader:
    """Turns rows of cells into numbers, which grow in place."""

    def __init__(
        self, path: Path, delimiter: str, header: list[str], places: dict[str, list[int]], labels: str
    ) -> None:
        self.path = path
        self.delimiter = delimiter
        self.header = header
        self.places = places
        self.labels = labels
        self.values = {group: array("f") for group in places}
        self.lines = array("I")
        self._numeric = [place for group, own in places.items() if group != labels for place in own]
        self._needed = max(place for own in places.values() for place in own) + 1
        self._mark = ""  # the decimal mark, once a cell has one
        self._codes = {"": np.nan}

    def add(self, rows: list[Row]) -> None:
        """Most chunks hold nothing but whole rows of numbers, so the others alone are looked at row by row."""
        try:
            is_whole = all(len(cells) == len(self.header) for _, cells in rows)
            if not is_whole or _NO_DATA.search("\n".join(cells[0] for _, cells in rows)):
                raise ValueError
            self._convert(rows, careful=False)
        except ValueError:
            if rows := [row for position, row in enumerate(rows) if self._is_data(row, position)]:
                self._convert(rows, careful=True)

    def _is_data(self, row: Row, position: int) -> bool:
        """Empty rows, comments, totals, a repeated header and a row of units under the header are not."""
        line, cells = row
        cells = [cell.strip("\ufeff\x1a \t") for cell in cells]
        if not any(cells) or _NO_DATA.match(cells[0]) or cells == self.header:
            return False
        if len(cells) < self._needed or any(cells[len(self.header) :]):
            fix = f"Give each row the header's columns, with double quotes around a cell that holds {self.delimiter!r}."
            raise bad_file(
                self.path, f"the header has {len(self.header)} cells, and this row {len(cells)}. {fix}", line
            )
        is_first = not (position or self.lines)
        return not is_first or any(_number(cells[place], None) is not None for place in self._numeric)

    @np.errstate(over="ignore")  # what becomes infinite is for the caller to refuse
    def _convert(self, rows: list[Row], careful: bool) -> None:
        lines, table = zip(*rows, strict=True)
        columns = list(zip(*table, strict=False))
        if not self._mark and any(set(",.") & set("".join(columns[place])) for place in self._numeric):
            fix = "Write the numbers without grouping their thousands, and with a point before their decimals."
            cells = ([cell.strip() for cell in columns[place]] for place in self._numeric)
            self._mark = decimal_mark(cells, self.delimiter, lambda row: f"{self.path}, line {lines[row]}", fix)
        converted = {place: self._numbers(columns[place], place, lines, careful) for place in self._numeric}
        for place in self.places.get(self.labels, ()):
            converted[place] = np.array([self._code(cell.strip()) for cell in columns[place]])
        for group, own in self.places.items():
            self.values[group].frombytes(np.stack([converted[place] for place in own], 1).astype(np.float32).tobytes())
        self.lines.extend(lines)

    def _numbers(self, cells: Sequence[str], place: int, lines: Sequence[int], careful: bool) -> np.ndarray:
        try:
            plain = "\n".join(cells).translate(_FROM_COMMA).split("\n") if self._mark == "," else cells
            return np.fromiter(map(float, plain), float, len(cells))
        except ValueError:
            known = {cell: _number(cell, self._mark or ".") for cell in set(cells)}
        values = [known[cell] for cell in cells]
        if None in values:
            if not careful:
                raise ValueError
            row = values.index(None)
            found = f"{cells[row].strip()[:40]!r}, not a number" if cells[row].strip() else "empty"
            raise bad_file(self.path, f"column {self.header[place]!r} is {found}. Mend or delete that row.", lines[row])
        return np.array(values)

    def _code(self, cell: str) -> float:
        if cell not in self._codes:
            number = _number(cell, None)
            self._codes[cell] = number if number is not None and number in (0, 1) else len(self._codes) + 2
        return self._codes[cell]


def _number(cell: str, mark: str | None) -> float | None:
    word = cell.strip("\ufeff\x1a \t").lower()
    return _TRUTH[word] if word in _TRUTH else to_number(word, mark)
