"""Says which columns of a table hold whose closes: wide, long, Yahoo and yfinance layouts.

Where the names do not tell, the numbers show whether columns are one asset's open, high, low and close.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from rlrun.domains.portfolio.prices.table import DatedTable, holds_numbers, plain_name
from rlrun.errors import UsageError
from rlrun.tables import to_number, to_numbers

# Best first. Adjusted closes include splits and dividends.
_CLOSES = (
    *("adjclose", "adjustedclose", "adjusted", "closeadj", "closeadjusted", "adjprice", "adjustedprice"),
    *("close", "closelast", "closeprice", "closingprice", "pxlast", "lastprice"),
    *("schluss", "schlusskurs", "clôture", "cierre", "收盘", "終値"),
)
# These could also be tickers, so they count only where the other columns agree.
_LOOSE_CLOSES = ("price", "last", "prc", "value", "nav", "kurs")
_OTHER_FIELDS = ("open", "high", "low", "volume", "vol", "change", "dividends", "stocksplits")
_TICKER_NAMES = (
    *("ticker", "tickers", "symbol", "symbols", "tic", "sym", "asset", "stock", "security", "instrument"),
    *("code", "tscode", "isin", "permno", "name", "company"),
)
_ROW_NUMBER_NAMES = ("index", "row", "unnamed0")
_FRACTION = re.compile(r"\d[.,]\d*[1-9]")
_MIN_DAYS = 15  # over fewer, separate assets too often stay in order by chance
_MIN_DAYS_AMONG_MANY = 40
MAX_DAYS = 500  # enough to judge by
_NEIGHBOURS = 8  # in order of price; an asset's fields are next to each other there
_MAX_RANGE = 8  # in daily moves; a day's range is about two


@dataclass(frozen=True)
class Series:
    """Columns of closes, best first, for one ticker or for a ticker per row."""

    tickers: str | Sequence[str]
    columns: list[int]


def find_series(table: DatedTable) -> tuple[list[Series], list[str]]:
    """The table's series, and notes on the columns that were left out."""
    if series := _under_two_headers(table) or _under_joined_names(table):
        return series, []

    names = _column_names(table)
    fields = {column: plain_name(name) for column, name in enumerate(names) if column != table.date_column}
    numeric = [column for column in fields if holds_numbers(table.columns[column])]
    assets = [c for c in numeric if any(table.columns[c]) and not _numbers_rows(fields[c], table.columns[c])]
    ticker_column = _find_ticker_column(table, fields, numeric)
    closes = _best_first({column: fields[column] for column in fields}, _CLOSES)
    like_fields = [column for column in assets if fields[column] in _LOOSE_CLOSES + _OTHER_FIELDS]
    are_tickers = _are_tickers(table, like_fields, fields)
    has_bars = not are_tickers and sum(field in _OTHER_FIELDS for field in fields.values()) >= 3
    if not closes and (ticker_column is not None or has_bars or (like_fields == assets and not are_tickers)):
        closes = _best_first(fields, _LOOSE_CLOSES)
    if ticker_column is not None:
        others = [column for column in assets if column != ticker_column]
        if not closes and len(others) == 1 and fields[others[0]] not in _OTHER_FIELDS:
            closes = others
        if closes:
            return [Series(table.columns[ticker_column], closes)], []
    if closes:
        return [Series(_file_ticker(table), closes)], []
    if has_bars or not assets or (ticker_column is not None and _dates_repeat(table)):
        listed = ", ".join(name for name in names if name)
        raise UsageError(f"{table.path} has no column of closing prices among: {listed}. Name one Close.")
    _refuse_fields(table, [names[column] for column in assets], _values(table, assets))

    notes = []
    for column in sorted(fields.keys() - set(assets)):
        if names[column]:
            notes.append(f"{table.path.name}: left out the column {names[column]}, which holds no prices.")
        elif column > table.date_column and any(table.columns[column]):
            notes.append(f"{table.path.name}: left out column {column + 1}, which has no name.")
    return [Series(names[column], [column]) for column in assets], notes


def _refuse_fields(table: DatedTable, names: list[str], values: np.ndarray) -> None:
    """Refuse columns that are about to be traded, if `values` [days, columns] show them to be one asset's fields."""
    if bar := find_bar(values):
        kind = "low, high and prices between them"
    elif bar := find_open_and_close(values):
        kind = "open and close"
    elif (volume := find_volume(values)) is not None:
        raise UsageError(
            f"{table.path}: the column {names[volume]} moves like a volume, not like a price. Delete it, or name "
            "the closing price Close, or TICKER.Close for each of several assets."
        )
    else:
        return
    raise UsageError(
        f"{table.path}: the columns {', '.join(names[place] for place in bar)} move like one asset's {kind}, "
        "not like separate assets. Name the closing price Close, or TICKER.Close for each of several assets. "
        "If they are separate assets, name each TICKER.Close."
    )


def _column_names(table: DatedTable) -> list[str]:
    """One field cut from a yfinance table has `Ticker,AAPL,MSFT` above `Date,,`."""
    names = table.headers[table.names_row]
    above = table.headers[max(0, table.names_row - 1)]
    return above if sum(map(bool, names)) == 1 and plain_name(above[table.date_column]) in _TICKER_NAMES else names


def _has_fractions(cells: Sequence[str]) -> bool:
    """Row numbers and numeric tickers have none, which tells them from the prices of INDEX or SYM."""
    return any(map(_FRACTION.search, cells))


def _numbers_rows(field: str, cells: Sequence[str]) -> bool:
    return not field or (field in _ROW_NUMBER_NAMES and not _has_fractions(cells))


def _best_first(fields: dict[int, str], ranking: Sequence[str]) -> list[int]:
    return [column for wanted in ranking for column, field in fields.items() if field == wanted]


def _values(table: DatedTable, columns: list[int]) -> np.ndarray:
    """[days, columns], for judging how the columns move."""
    cells = [table.columns[column] for column in columns]
    comma = any(to_number(cell, ".") is None and to_number(cell, ",") for column in cells for cell in column[-20:])
    return np.array([to_numbers(column[-MAX_DAYS:], "," if comma else ".") for column in cells]).T


def _are_tickers(table: DatedTable, columns: list[int], fields: dict[int, str]) -> bool:
    """LOW and NAV are names of fields, and of shares too."""
    priced = all(fields[column] != "volume" and _has_fractions(table.columns[column]) for column in columns)
    return len(columns) > 1 and priced and are_separate_assets(_values(table, columns))


def _file_ticker(table: DatedTable) -> str:
    return re.sub(r"(\.(csv|tsv|txt|dat))?(\.gz)?$", "", table.path.name, flags=re.IGNORECASE)


def _dates_repeat(table: DatedTable) -> bool:
    dates = table.columns[table.date_column]
    return 3 * len(set(dates)) <= 2 * len(dates)


def _find_ticker_column(table: DatedTable, fields: dict[int, str], numeric: list[int]) -> int | None:
    """A column named like "symbol", or else a column of text that tells a date's rows apart."""
    for column in _best_first(fields, _TICKER_NAMES):
        has_close = any(field in _CLOSES + _LOOSE_CLOSES for field in fields.values())
        cells = table.columns[column]
        if any(cells) and (column not in numeric or _dates_repeat(table) or (has_close and not _has_fractions(cells))):
            return column
    texts = [column for column in fields if column not in numeric and len(set(table.columns[column])) > 1]
    return texts[0] if texts and _dates_repeat(table) else None


def _by_ticker(tickers: dict[int, str], fields: dict[int, str]) -> list[Series]:
    columns: dict[str, list[int]] = {}
    for column in _best_first(fields, _CLOSES):
        columns.setdefault(tickers[column], []).append(column)
    return [Series(ticker, closes) for ticker, closes in columns.items()]


def _under_two_headers(table: DatedTable) -> list[Series]:
    """yfinance: a row of fields and a row of tickers, in either order. Merged cells leave blanks."""
    rows = table.headers[max(0, table.names_row - 2) :]
    for index, row in reversed(list(enumerate(rows))):
        fields = {c: plain_name(name) for c, name in enumerate(_spread(row)) if c != table.date_column}
        fields = {c: field for c, field in fields.items() if field in _CLOSES and any(table.columns[c])}
        if not fields:
            continue
        several = len(set(fields.values())) < len(fields)
        for other in rows[index + 1 : index + 2] + rows[max(0, index - 1) : index]:
            labelled = plain_name(other[table.date_column]) in _TICKER_NAMES and plain_name(row[0]) != "date"
            tickers = dict(enumerate(_spread(other)))
            pairs = {(tickers[column], field) for column, field in fields.items() if tickers[column]}
            if (labelled or several) and len(pairs) == len(fields):
                return _by_ticker(tickers, fields)
    return []


def _spread(row: list[str]) -> list[str]:
    spread = row[:1]
    for cell in row[1:]:
        spread.append(cell or spread[-1])
    return spread


def _mentions(name: str, ticker: str) -> bool:
    return re.search(rf"(?<![^\W_]){re.escape(ticker)}(?![^\W_])", name) is not None


def _under_joined_names(table: DatedTable) -> list[Series]:
    """One header row with names such as AAPL.Close, Close_AAPL or ('Close', 'AAPL')."""
    names = table.headers[table.names_row]
    if any(plain_name(name) in _CLOSES for name in names if "(" not in name):
        return []
    field = r"(?P<field>adj(?:usted)?[ ._]*close|adjusted|close)"
    patterns = (
        rf"[('\s]*{field}[ ._,'(:-]+(?P<ticker>.+?)[')]*",
        rf"[(']*(?P<ticker>.+?)[ ._,'(:-]+{field}[')]*",
    )
    tickers = {}
    fields = {}
    for column, name in enumerate(names):
        for pattern in patterns:
            if match := re.fullmatch(pattern, name, re.IGNORECASE):
                tickers[column] = match["ticker"]
                fields[column] = plain_name(match["field"])
    found = set(tickers.values())
    # One ticker's close counts only beside its other fields, as in XYZ.Close and XYZ.Volume.
    others = [name for column, name in enumerate(names) if name and column != table.date_column]
    alone = len(others) > 1 and all(_mentions(name, ticker) for ticker in found for name in others)
    return _by_ticker(tickers, fields) if len(found) > 1 or alone else []


def find_bar(values: np.ndarray) -> list[int]:
    """The columns of `values` [days, columns] that behave as one asset's low, high and what lies between."""
    logs = _logs(values)
    by_level, needed = _by_level(logs)
    for place, low in enumerate(by_level):
        above = by_level[place + 1 : place + _NEIGHBOURS]
        above = [column for column in above if not np.mean(logs[:, column] < logs[:, low]) > 0.02]
        for high in reversed(above):
            if inner := [c for c in above if c != high and _lies_in_range(logs[:, [low, c, high]], needed)]:
                return sorted([low, *inner, high])
    return []


def find_open_and_close(values: np.ndarray) -> list[int]:
    """Two columns of `values` [days, columns], of which one starts each day where the other ended the day before."""
    logs = _logs(values)
    by_level, needed = _by_level(logs)
    for pair in pairwise(by_level):
        both = logs[:, pair][np.isfinite(logs[:, pair]).all(axis=1)]
        for follower, leader in (both.T, both.T[::-1]):
            moves = np.diff(follower)
            wanders = min((moves > 0).sum(), (moves < 0).sum()) >= needed / 2
            if wanders and np.abs(follower[1:] - leader[:-1]).mean() < 0.7 * np.abs(moves).mean():
                return sorted(pair)
    return []


def find_volume(values: np.ndarray) -> int | None:
    """A column of `values` [days, columns] with large whole numbers that leap every day, as no price does."""
    for place, column in enumerate(values.T):
        counts = column[(column > 0) & np.isfinite(column)]
        large_and_whole = len(counts) >= _MIN_DAYS and np.median(counts) >= 1000 and not (counts % 1).any()
        if large_and_whole and np.median(np.abs(np.diff(np.log(counts)))) > 0.12:
            return place
    return None


def are_separate_assets(values: np.ndarray) -> bool:
    """Whether each column of `values` [days, columns] moves like a price, and lies far from the others."""
    logs = _logs(values)
    logs = logs[np.isfinite(logs).all(axis=1)]
    if min(logs.shape) < 2:
        return False
    moves = np.abs(np.diff(logs, axis=0)).mean(axis=0)
    gaps = [np.abs(first - second).mean() for first, second in combinations(logs.T, 2)]
    return bool(moves.max() < 0.15 and min(gaps) > 3 * moves.max())


def _logs(values: np.ndarray) -> np.ndarray:
    return np.log(np.where((values > 0) & np.isfinite(values), values, np.nan))


def _by_level(logs: np.ndarray) -> tuple[list[int], int]:
    """The columns with enough prices, cheapest first, and the days that it takes to judge so many."""
    usable = np.flatnonzero(np.isfinite(logs).sum(axis=0) >= _MIN_DAYS).tolist()
    needed = _MIN_DAYS if len(usable) <= _NEIGHBOURS else _MIN_DAYS_AMONG_MANY
    return sorted(usable, key=lambda column: np.nanmean(logs[:, column])), needed


def _lies_in_range(logs: np.ndarray, needed: int) -> bool:
    """`logs` [days, 3] is a low, a price and a high. A few rows may be wrong, as in real files."""
    low, price, high = logs[np.isfinite(logs).all(axis=1)].T
    wide = high > low
    if wide.sum() < needed or np.mean((price < low) | (price > high)) > 0.02:
        return False
    narrow = np.mean(high - low) < _MAX_RANGE * np.abs(np.diff(price)).mean()
    # A close lands anywhere in each day's range, while an asset between two others stays near where it was.
    position = ((price - low)[wide] / (high - low)[wide]).clip(0, 1)
    return bool(narrow and np.diff(position).var() + 1e-3 >= position.var())
