"""Finds the dated table in a price file, between its titles and its footer, and reads its columns of prices."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rlrun.domains.portfolio.prices.dates import is_written_date
from rlrun.errors import UsageError
from rlrun.tables import Row, cell_at, column_at, is_number, read_text, split_table, to_numbers

_DATE_NAMES = (
    *("date", "datetime", "tradedate", "tradingdate", "pricedate", "datum", "fecha", "data", "dates"),
    *("day", "timestamp", "time", "opentime", "dt", "ds", "month", "period", "日期", "日付", "дата"),
)
_MISSING = {"", "-", "--", ".", "?", "–", "—", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "nd", "<na>"}
_FIX = "Correct it, or leave the cell empty to mark a gap."
_HEAD_ROWS = 60
_EXAMPLE = "A price file has a header such as date,AAPL,MSFT and then one row a day."


@dataclass(frozen=True)
class DatedTable:
    """Text cells, all rows padded to one width. `headers[names_row]` holds the column names."""

    path: Path
    delimiter: str
    headers: list[list[str]]
    names_row: int
    date_column: int
    columns: list[Sequence[str]]
    lines: Sequence[int]
    notes: list[str]

    def where(self, index: int) -> str:
        """The file and the row of a column's cell, for a message."""
        return f"{self.path}, row {self.lines[index]}"


def plain_name(text: str) -> str:
    """A column name without case, punctuation, a number or a unit: "5. Adj. Close (USD)" gives "adjclose"."""
    return re.sub(r"[\W_]", "", re.sub(r"^\d\w?\. |(?<=\w)\W*[(\[].*[)\]]$", "", text).casefold())


def read_dated_table(path: Path) -> DatedTable:
    """The rows of a price file that have a date, by column, with the headers above them."""
    table = split_table(path, read_text(path, "Save the prices as CSV."))
    rows = table.rows
    if len(rows) < 2:
        raise UsageError(f"{path} has no rows of prices. {_EXAMPLE}")
    date_column = _find_date_column(path, rows)
    names_row, start = _find_header(path, rows, date_column)
    headers = [cells for _, cells in rows[:start]]
    body, notes = _dated_rows(path, rows[start:], headers, date_column)
    if not body:
        raise UsageError(f"{path} has no rows of prices. {_EXAMPLE}")

    # The row that names the dates is short in yfinance's layout, where the rows above name the rest.
    width = max(date_column + 1, len(headers[names_row]))
    if sum(map(bool, headers[names_row])) == 1:
        width = max(width, *map(len, headers[-3:]))
    short = []
    for line, cells in body:
        if any(cells[width:]):
            raise UsageError(
                f"{path}, row {line}: {len(cells)} cells under a header of {width}. "
                f"Name every column, and quote numbers that contain {table.delimiter!r}."
            )
        if any(headers[names_row][len(cells) :]):
            short.append(line)
    if short:
        notes.append(f"{path.name}: {_name_rows(short)} ended early; the last columns count as gaps there.")
    headers = [[*cells, *[""] * width][:width] for cells in headers]
    columns: list[Sequence[str]] = [column_at(body, column) for column in range(width)]
    return DatedTable(
        path, table.delimiter, headers, names_row, date_column, columns, [line for line, _ in body], notes
    )


def _find_date_column(path: Path, rows: list[Row]) -> int:
    """The column of written dates; failing that, a column of numbers under a name such as "date"."""
    sample = [cells for _, cells in rows[:: max(1, len(rows) // 30)]]
    ranks: dict[int, int] = {}
    for _, cells in rows[:_HEAD_ROWS]:
        for column, cell in enumerate(cells):
            if cell and not cell[0].isdigit() and (name := plain_name(cell)) in _DATE_NAMES:
                ranks[column] = min(_DATE_NAMES.index(name), ranks.get(column, len(_DATE_NAMES)))
    written = []
    numbered = []
    for column in range(max(map(len, sample))):
        with_digits = [text for cells in sample if re.search(r"\d", text := cell_at(cells, column))]
        dates = [text for text in with_digits if is_written_date(text)]
        if 2 * len(dates) > len(with_digits) and 4 * len(dates) >= len(sample):
            written.append((ranks.get(column, len(_DATE_NAMES)), -len(set(dates)), column))
        elif column in ranks and with_digits:
            numbered.append((ranks[column], 0, column))
    if not written and not numbered:
        if not any(map(is_number, rows[-1][1])):
            raise UsageError(f"{path} has no rows of prices. {_EXAMPLE}")
        raise UsageError(f"{path} has no column of dates. {_EXAMPLE}")
    return min(written + [entry for entry in numbered if entry[0] == 0] or numbered)[2]


def _find_header(path: Path, rows: list[Row], date_column: int) -> tuple[int, int]:
    """The index of the row of column names, and of the first row of data."""
    names_row = None
    for index, (line, cells) in enumerate(rows):
        date = cell_at(cells, date_column)
        others = [cell for column, cell in enumerate(cells) if column != date_column]
        if plain_name(date) in _DATE_NAMES and not any(map(is_written_date, others)):
            names_row = index
        elif names_row is not None:
            if re.search(r"\d", date) or (any(map(is_number, others)) and plain_name(date) != "ticker"):
                return names_row, index
        elif is_written_date(date) and any(map(is_number, others)):
            while index and re.match(r"\d", cell_at(rows[index - 1][1], date_column)):
                index -= 1
            if index == 0:
                raise UsageError(f"{path}, row {line}: prices begin with no header above them. {_EXAMPLE}")
            return index - 1, index
    raise UsageError(f"{path} has no rows of prices. {_EXAMPLE}")


def _dated_rows(path: Path, rows: list[Row], headers: list[list[str]], date_column: int) -> tuple[list[Row], list[str]]:
    """Leave out remarks, repeated headers and a footer. A row of prices needs its date."""
    body: list[Row] = []
    skipped: list[int] = []
    undated: list[int] = []
    has_digit = re.compile(r"\d").search
    for row in rows:
        line, cells = row
        date = cell_at(cells, date_column)
        usual = date[:1].isdigit() and len(cells) - cells.count("") > 1
        if usual or (has_digit(date) and (is_written_date(date) or any(map(is_number, cells)))):
            if undated:
                raise UsageError(f"{path}, row {undated[0]}: prices without a date. Add it, or delete the row.")
            body.append(row)
        elif cells not in headers:
            skipped.append(line)
            if any(map(is_number, cells)):
                undated.append(line)
    return body, [f"{path.name}: left out {_name_rows(skipped)}, with no date."] if skipped else []


def _name_rows(lines: list[int]) -> str:
    return f"row {lines[0]}" + (f" and {len(lines) - 1} more" if len(lines) > 1 else "")


def is_missing(text: str) -> bool:
    """Empty, a word for no value, or a spreadsheet error such as #N/A."""
    return text.lower() in _MISSING or text.startswith("#")


def holds_numbers(cells: Sequence[str]) -> bool:
    """Whether a column is one of numbers, stray cells aside."""
    filled = list(filter(None, cells))
    sample = [cell for cell in filled[:: max(1, len(filled) // 50)] if not is_missing(cell)]
    return 2 * sum(map(is_number, sample)) >= len(sample)


def parse_prices(cells: Sequence[str], mark: str, where: Callable[[int], str]) -> np.ndarray:
    """The cells as positive float64 values, with NaN where one is missing."""
    values = np.array(to_numbers(cells, mark))
    for index in np.flatnonzero(np.isnan(values)).tolist():
        if not is_missing(cells[index]):
            raise UsageError(f"{where(index)}: {cells[index]!r} is not a price like 1234{mark}5. {_FIX}")
    for index in np.flatnonzero((values <= 0) | np.isinf(values))[:1]:
        problem = "at or below zero" if values[index] <= 0 else "not finite"
        raise UsageError(f"{where(index)}: the price {cells[index]} is {problem}. {_FIX}")
    return values
