"""Splits CSV text into rows of cells, whatever its delimiter, and finds the header that names given columns."""

import csv
import fnmatch
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from rlrun.tables.text import bad_file, split_lines

HEADER_SEARCH_ROWS = 30
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|mean|average):?", re.I)  # labels a spreadsheet's last row
_SAMPLE_ROWS = 100
_SAMPLE_WIDTH = 79
_NUMBER = re.compile(r"(?!# )\D*\d")
_TWO_NUMBERS = re.compile(r"\D*\d[^\s,;|]*[\s,;|]\D*\d")  # a row of data, not a title
_MAX_CELL_LINES = 6  # in a table of numbers, so that a stray quote swallows no rows

Row = tuple[int, list[str]]  # the line in the file, counted from 1, and its cells


@dataclass(frozen=True)
class Table:
    """The rows that hold anything, titles and headers included. Cells have no spaces around them."""

    path: Path
    delimiter: str
    rows: list[Row]


@dataclass(frozen=True)
class Header:
    """A line that may name the columns."""

    line: int
    delimiter: str
    names: list[str]

    def places(self, name: str) -> list[int]:
        """The place of a column, or else of all that fit it as a pattern in any case. `obs[0]` is no pattern."""
        if name in self.names:
            return [self.names.index(name)]
        pattern = name.strip().lower().replace("[", "[[]")
        return [place for place, cell in enumerate(self.names) if cell and fnmatch.fnmatchcase(cell.lower(), pattern)]

    def missing(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that it lacks."""
        return [name for name in names if not self.places(name)]


def find_header(path: Path, head: Sequence[str], *choices: Sequence[str], spaces: bool = False) -> Header:
    """The first line that has all names of the first of `choices` that any has, or else the nearest to the first.

    With `spaces`, those may separate the names. The rows are no guide to the delimiter, since they may be free text.
    """
    headers = []
    for line, raw in enumerate(head, 1):
        if text := raw.strip("\r\n\ufeff# "):
            delimiter = find_delimiter([text]) if spaces else find_delimiter([text]).replace(" ", ",")
            _, cells = next(split_rows(path, [text], delimiter, line))
            headers.append(Header(line, delimiter, [cell.strip() for cell in cells]))
    if not headers:
        raise bad_file(path, "it is empty.")
    nearest = min(headers, key=lambda header: (len(header.missing(choices[0])), -sum(map(bool, header.names))))
    return next((header for names in choices for header in headers if not header.missing(names)), nearest)


def cell_at(cells: Sequence[str], place: int) -> str:
    """A row's cell, which is empty if the row ends before it."""
    return cells[place] if place < len(cells) else ""


def column_at(rows: Iterable[Row], place: int) -> list[str]:
    """Each row's `cell_at` that place."""
    return [cells[place] if place < len(cells) else "" for _, cells in rows]


def listed(names: Sequence[str], most: int = 12) -> str:
    """Names of columns, for a message."""
    return ", ".join(repr(name[:30]) for name in names[:most]) + ", ..." * (len(names) > most)


def split_table(path: Path, text: str, max_rows: int | None = None) -> Table:
    """The table in a file's text, up to `max_rows`. Its delimiter is that of the lines that hold numbers."""
    lines = list(split_lines(text.replace("\ufeff", "")))
    numeric = list(islice(filter(_NUMBER.match, lines), _SAMPLE_ROWS))
    data = list(filter(_TWO_NUMBERS.match, numeric))
    delimiter = find_delimiter(data if 2 * len(data) >= len(numeric) else numeric)  # an edge list has one in a row
    rows = ((line, list(map(str.strip, cells))) for line, cells in split_rows(path, lines, delimiter))
    return Table(path, delimiter, list(islice((row for row in rows if any(row[1])), max_rows)))


def split_rows(
    path: Path, lines: Iterable[str], delimiter: str, line: int = 1, exact: bool = False, spaced: bool = True
) -> Iterator[Row]:
    """The CSV rows of `lines`, of which the first is `line` in the file. `spaced` skips the spaces after a delimiter.

    Broken quoting is refused where the text must be `exact`. Otherwise such a row ends with its line.
    """
    rest = (" ".join(text.split()) + "\n" for text in lines) if delimiter == " " else iter(lines)
    ahead: deque[str] = deque()  # the lines that a quoted cell may span
    while text := ahead.popleft() if ahead else next(rest, ""):
        if not exact and '"' not in text:  # the same as the csv module's cells, and faster
            yield line, text.rstrip("\r\n").split(delimiter)
            line += 1
            continue
        ahead.extend(islice(rest, None if exact else _MAX_CELL_LINES - 1 - len(ahead)))
        reader = csv.reader(chain([text], ahead), delimiter=delimiter, skipinitialspace=spaced, strict=True)
        try:
            cells = next(reader)
        except csv.Error as error:
            if exact or len(text) > csv.field_size_limit():
                fix = 'Close each quoted field, and write " inside it as "".'
                raise bad_file(path, f"the quoting is broken ({error}). {fix}", line) from None
            reader = csv.reader([text], delimiter=delimiter, skipinitialspace=spaced)
            cells = next(reader)
        yield line, cells if exact else [" ".join(cell.splitlines()) for cell in cells]
        line += reader.line_num
        for _ in range(reader.line_num - 1):
            ahead.popleft()


def find_delimiter(lines: Sequence[str]) -> str:
    """CleverCSV's choice, or a space if most lines do without it."""
    import clevercsv

    shapes = [_shape(line) for line in lines]
    dialect = clevercsv.Sniffer().sniff("\n".join(shapes), ",;\t|")
    delimiter = (dialect and dialect.delimiter) or ","
    return delimiter if 2 * sum(delimiter in shape for shape in shapes) >= len(shapes) else " "


def _shape(line: str) -> str:
    """The line's first cells, each as a 0. Quoted text and commas inside numbers and dates would mislead a sniffer."""
    line = re.sub('"[^"]*"', "0", line.strip())
    if re.search(r"[;\t|]", line):
        line = re.sub(r"(?<![^;\t|])[^,;\t|]+,[^,;\t|]+(?![^;\t|])", "0", line)
    line = re.sub(r"(?<!\S)-?\d+,\d+(?: +-?\d+,\d+)+(?!\S)", "0", line)
    return re.sub(r"[^,;\t|]+", "0", line)[:_SAMPLE_WIDTH]
