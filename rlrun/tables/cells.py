"""Splits CSV text into rows of cells, whatever its delimiter."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rlrun.tables.text import bad_file, read_text, split_lines

DELIMITERS = ",;\t|"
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


def read_table(path: Path, advice: str = "Save it as CSV.", max_rows: int | None = None) -> Table:
    """A file of numbers. Reading stops after `max_rows`, so that a caller can refuse an oversized table quickly."""
    return split_table(path, read_text(path, advice), max_rows)


def split_table(path: Path, text: str, max_rows: int | None = None) -> Table:
    """The table in a file's text. Its delimiter is that of the lines that hold numbers."""
    lines = list(split_lines(text.replace("\ufeff", "")))
    numeric = list(islice(filter(_NUMBER.match, lines), _SAMPLE_ROWS))
    data = list(filter(_TWO_NUMBERS.match, numeric))
    delimiter = find_delimiter(data if 2 * len(data) >= len(numeric) else numeric)  # an edge list has one in a row
    if delimiter == " ":
        lines = [" ".join(line.split()) + "\n" for line in lines]
    rows = ((line, list(map(str.strip, cells))) for line, cells in split_rows(path, lines, delimiter))
    return Table(path, delimiter, list(islice((row for row in rows if any(row[1])), max_rows)))


def split_rows(
    path: Path, lines: Sequence[str], delimiter: str, start: int = 0, exact: bool = False, spaced: bool = True
) -> Iterator[Row]:
    """The CSV rows of `lines[start:]`. `spaced` skips the spaces after a delimiter.

    Broken quoting is refused where the text must be `exact`. Otherwise such a row ends with its line.
    """
    index = start
    while index < len(lines):
        if '"' not in lines[index]:  # the same as the csv module's cells, and faster
            cells = lines[index].rstrip("\r\n").split(delimiter)
            yield index + 1, [cell.lstrip(" ") for cell in cells] if spaced and exact else cells
            index += 1
            continue
        end = len(lines) if exact else min(index + _MAX_CELL_LINES, len(lines))
        rest = map(lines.__getitem__, range(index, end))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=spaced, strict=True)
        try:
            cells = next(reader)
            length = reader.line_num
        except csv.Error as error:
            if exact or len(lines[index]) > csv.field_size_limit():
                fix = 'Close each quoted field, and write " inside it as "".'
                raise bad_file(path, f"the quoting is broken ({error}). {fix}", index + 1) from None
            cells = next(csv.reader([lines[index]], delimiter=delimiter, skipinitialspace=spaced))
            length = 1
        yield index + 1, cells if exact else [" ".join(cell.splitlines()) for cell in cells]
        index += length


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
