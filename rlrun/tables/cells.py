"""A table of numbers as rows of cells, whatever its delimiter."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rlrun.tables.text import bad_file, read_text

DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 100
_SAMPLE_WIDTH = 79
_TWO_NUMBERS = re.compile(r"(?!# )\D*\d[^\s,;|]*[\s,;|]\D*\d")  # a row of data, not a title or a comment
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t|])\s*"[^",;\t|][^"]*$')

Row = tuple[int, list[str]]  # the line in the file, counted from 1, and its cells


@dataclass(frozen=True)
class Table:
    """The rows that hold anything, titles and headers included. Cells have no spaces around them."""

    path: Path
    delimiter: str
    rows: list[Row]


def read_table(path: Path, advice: str = "Save it as CSV.", max_rows: int | None = None) -> Table:
    """Reading stops after `max_rows`, so that a caller can refuse an oversized table quickly."""
    return split_table(path, read_text(path, advice), max_rows)


def split_table(path: Path, text: str, max_rows: int | None = None) -> Table:
    lines = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    numeric = (line for _, line in _join_quoted(lines) if _TWO_NUMBERS.match(line))
    delimiter = find_delimiter(list(islice(numeric, _SAMPLE_ROWS)))
    return Table(path, delimiter, list(islice(_rows(path, lines, delimiter), max_rows)))


def find_delimiter(lines: Sequence[str]) -> str:
    """CleverCSV's choice, or a space if most lines do without it."""
    import clevercsv

    shapes = [_shape(line) for line in lines]
    dialect = clevercsv.Sniffer().sniff("\n".join(shapes), DELIMITERS)
    delimiter = (dialect and dialect.delimiter) or ","
    return delimiter if 2 * sum(delimiter in shape for shape in shapes) >= len(shapes) else " "


def _shape(line: str) -> str:
    """The line's first cells, each as a 0. Quoted text and commas inside numbers and dates would mislead a sniffer."""
    line = re.sub('"[^"]*"', "0", line.strip())
    if re.search(r"[;\t|]", line):
        line = re.sub(r"(?<![^;\t|])[^,;\t|]+,[^,;\t|]+(?![^;\t|])", "0", line)
    line = re.sub(r"(?<!\S)-?\d+,\d+(?: +-?\d+,\d+)+(?!\S)", "0", line)
    return re.sub(r"[^,;\t|]+", "0", line)[:_SAMPLE_WIDTH]


def _rows(path: Path, lines: list[str], delimiter: str) -> Iterator[Row]:
    for number, line in _join_quoted(lines):
        if delimiter == " ":
            line = " ".join(line.split())
        try:
            quoted = '"' in line  # otherwise splitting is the same, and faster
            cells = (
                next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if quoted
                else line.split(delimiter)
            )
        except csv.Error as error:
            raise bad_file(path, f"this is not a CSV file: {error}.", number) from error
        cells = list(map(str.strip, cells))
        if any(cells):
            yield number, cells


def _join_quoted(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Numbered records. A quoted cell may span a few lines, but a stray quote swallows no rows."""
    index = 0
    while index < len(lines):
        end = index + 1
        if lines[index].count('"') % 2 and _OPEN_QUOTE.search(lines[index]):
            closing = (at for at in range(end, min(end + 5, len(lines))) if lines[at].count('"') % 2)
            last = next(closing, index)
            end = end if _OPEN_QUOTE.search(lines[last]) else last + 1
        yield index + 1, " ".join(lines[index:end])
        index = end
