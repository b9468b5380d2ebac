"""Reads daily closes from a file, or from a folder of files, and says what was odd about them."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rlrun.domains.portfolio.prices.dates import parse_dates
from rlrun.domains.portfolio.prices.layouts import Series, find_series
from rlrun.domains.portfolio.prices.table import DatedTable, parse_prices, read_dated_table
from rlrun.errors import UsageError, did_you_mean
from rlrun.tables import MARKS, decimal_mark, printable

_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz")
_SAME_PRICE = 1e-6  # relative; one export may round what another keeps
_JUMP = 1.9  # just under the smallest common split


@dataclass(frozen=True)
class Prices:
    """`closes` [days, assets] is NaN where an asset has no price. `dates` [days] rise."""

    dates: np.ndarray
    tickers: tuple[str, ...]
    closes: np.ndarray
    notes: tuple[str, ...] = ()


def read_prices(path: str | Path, date_order: str = "auto", decimal: str = "auto") -> Prices:
    """Tickers come out sorted, so that the order of rows, columns and files does not matter.

    Control characters in tickers, notes and errors are spelled out, since all of them reach the terminal.
    """
    try:
        prices = _read(Path(path).expanduser(), date_order, decimal)
    except UsageError as error:
        raise UsageError(printable(str(error))) from error.__cause__
    return replace(prices, tickers=tuple(map(printable, prices.tickers)), notes=tuple(map(printable, prices.notes)))


def _read(path: Path, date_order: str, decimal: str) -> Prices:
    files = _files(path)
    notes: list[str] = []
    spellings: dict[str, str] = {}
    parts = []
    written_days = []
    for number, file in enumerate(files):
        table = read_dated_table(file)
        series, left_out = find_series(table)
        notes += table.notes + left_out
        days = parse_dates(table.columns[table.date_column], date_order, table.where)
        written_days.append(days)
        for part in _quotes(table, series, days.astype(np.int64), decimal, notes):
            for ticker in part["ticker"].unique():
                spellings.setdefault(_identity(ticker), unicodedata.normalize("NFKC", ticker))
            parts.append(part.assign(file=number))
    if not spellings:
        raise UsageError(f"{path} holds no prices: all its price cells are empty.")

    quotes = pd.concat(parts, ignore_index=True)
    keys = sorted(spellings)
    codes, written = pd.factorize(quotes["ticker"])
    asset = np.searchsorted(keys, [_identity(ticker) for ticker in written])[codes]
    dates, day = np.unique(quotes["day"].to_numpy(), return_inverse=True)
    closes = _fill(quotes, day, asset, files, notes)
    tickers = tuple(spellings[key] for key in keys)
    dates = dates.astype("datetime64[D]")
    if len(empty := np.setdiff1d(np.concatenate(written_days), dates)):
        notes.append(f"Gaps in every asset, left out: {_count_days(len(empty))}, first {empty[0]}.")
    return Prices(dates, tickers, closes, (*notes, *_describe(dates, tickers, closes)))


def _identity(ticker: str) -> str:
    """Spellings that differ only in case, Unicode form or a final point are one asset."""
    return unicodedata.normalize("NFKC", ticker).casefold().rstrip(".")


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        files = [
            file
            for file in sorted(path.iterdir())
            if file.name.lower().endswith(_SUFFIXES)
            and not file.name.lower().startswith((".", "~$", "readme", "license"))
            and not file.is_dir()
        ]
        if not files:
            raise UsageError(f"The folder {path} holds no price files ({', '.join(_SUFFIXES)}).")
        return files
    if not path.exists():
        siblings = [file.name for file in path.parent.glob("*")]
        raise UsageError(f"env.prices: {path} does not exist.{did_you_mean(path.name, siblings)}")
    return [path]


def _quotes(
    table: DatedTable, series: list[Series], days: np.ndarray, decimal: str, notes: list[str]
) -> Iterator[pd.DataFrame]:
    """A frame per series, with a row for each price: ticker, day, close and line."""
    lines = np.asarray(table.lines)
    columns = [table.columns[column] for one in series for column in one.columns]
    fix = "Set env.decimal=point or env.decimal=comma."
    mark = MARKS.get(decimal) or decimal_mark(columns, table.delimiter, table.where, fix, any_scale=True)
    for one in series:
        tickers = np.broadcast_to(np.array(one.tickers, dtype=object), len(days))

        def where(index: int, tickers: np.ndarray = tickers) -> str:
            return f"{table.where(index)}, {tickers[index]}"

        closes = np.full(len(days), np.nan)
        codes, _ = pd.factorize(tickers)
        for column in one.columns:
            # A ticker takes all its prices from one column: mixing adjusted and raw closes makes jumps.
            unserved = ~np.isin(codes, codes[~np.isnan(closes)])
            closes[unserved] = parse_prices(table.columns[column], mark, where)[unserved]
        known = ~np.isnan(closes)
        for index in np.flatnonzero(known & (tickers == ""))[:1]:
            raise UsageError(f"{table.where(index)}: a price without a ticker. Add it, or delete the row.")
        for ticker in sorted(set(tickers) - set(tickers[known]) - {""}):
            notes.append(f"{table.path.name}: left out {ticker}, which has no prices.")
        named = pd.Series(tickers[known], dtype=object)
        yield pd.DataFrame({"ticker": named, "day": days[known], "close": closes[known], "line": lines[known]})


def _fill(quotes: pd.DataFrame, day: np.ndarray, asset: np.ndarray, files: list[Path], notes: list[str]) -> np.ndarray:
    """The [days, assets] grid. A repeated quote must agree with the first."""
    closes = np.full((day.max() + 1, asset.max() + 1), np.nan)
    values = quotes["close"].to_numpy()
    cells, firsts, cell = np.unique(day * closes.shape[1] + asset, return_index=True, return_inverse=True)
    for index in np.flatnonzero(np.abs(values / values[firsts[cell]] - 1) > _SAME_PRICE)[:1]:
        first = quotes.iloc[firsts[cell[index]]]
        second = quotes.iloc[index]
        other_file = "" if first["file"] == second["file"] else f" of {files[first['file']].name}"
        raise UsageError(
            f"{files[second['file']]}, row {second['line']}: conflicting duplicate. {second['ticker']} on "
            f"{np.datetime64(int(second['day']), 'D')} is {second['close']:.10g} here and "
            f"{first['close']:.10g} in row {first['line']}{other_file}. Keep one close a day for each asset; "
            "a file that lists several assets row by row needs a Symbol column."
        )
    if len(cells) < len(values):
        notes.append(f"Repeated prices, counted once: {len(values) - len(cells)}.")
    closes.flat[cells] = values[firsts]
    return closes


def _count_days(count: int) -> str:
    return "1 day" if count == 1 else f"{count} days"


def _describe(dates: np.ndarray, tickers: tuple[str, ...], closes: np.ndarray) -> Iterator[str]:
    late = []
    gaps = []
    ended = []
    jumps = []
    for ticker, column in zip(tickers, closes.T, strict=True):
        days = np.flatnonzero(~np.isnan(column))
        if days[0] > 0:
            late.append(f"{ticker} ({dates[days[0]]})")
        if missing := days[-1] - days[0] + 1 - len(days):
            first = days[np.argmax(np.diff(days) > 1)] + 1
            gaps.append(f"{ticker} ({_count_days(missing)}, first {dates[first]})")
        if days[-1] < len(dates) - 1:
            ended.append(f"{ticker} ({dates[days[-1]]})")
        moves = np.diff(np.log(column[days]))
        if len(moves) and abs(moves[largest := np.abs(moves).argmax()]) > np.log(_JUMP):
            jumps.append(f"{ticker} (×{np.exp(moves[largest]):.3g} on {dates[days[largest + 1]]})")
    for title, entries in (
        ("Late listings, traded from their first price", late),
        ("Gaps, valued at the last price and not traded", gaps),
        ("Prices that end early", ended),
        ("Jumps that may be typing errors or unadjusted splits, used as they are", jumps),
    ):
        if entries:
            more = f" and {len(entries) - 20} more" if len(entries) > 20 else ""
            yield f"{title}: {', '.join(entries[:20])}{more}."
