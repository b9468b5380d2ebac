"""Dates as people and spreadsheets write them. A day-month order is never guessed."""

import contextlib
import datetime
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
from dateutil import parser

from rlrun.errors import UsageError

ORDERS = ("dmy", "mdy", "ymd")

# The day is taken as written: converting zones would move a midnight stamp to the day before.
_THREE_NUMBERS = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]*\s+)?"
    r"(\d{1,4})\s*[-/.年\s]\s*(\d{1,2})\s*[-/.月\s]\s*(\d{1,4})[.日]?"
    r"(?:(?:,?\s+|T)\d{1,2}:?\d\d.*)?",
    re.IGNORECASE,
)
_SHORT_ISO = re.compile(r"\d{4}[-/]\d\d|\d{8}[T ]\d\d.*")
_PLAIN_NUMBER = re.compile(r"(\d+)(?:[.,]\d+)?")
_SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)
_UNIX_EPOCH = datetime.date(1970, 1, 1)
_NO_YEAR = datetime.datetime(4, 1, 1)  # a leap year


class _PastYears(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """Prices lie in the past, so a two-digit year is the latest one that is not in the future."""
        latest = datetime.date.today().year + 1
        return year if year >= 100 else latest - (latest - year) % 100


_CALENDAR = _PastYears()


def is_written_date(text: str) -> bool:
    """Whether the text is a date in some order. Plain numbers do not count: they may be prices."""
    return not _PLAIN_NUMBER.fullmatch(text) and any(_read(text, order) for order in ORDERS)


def parse_dates(cells: Sequence[str], order: str, where: Callable[[int], str]) -> np.ndarray:
    """The cells as datetime64[D]. `order` is "auto" or one of ORDERS; `where(i)` names cell i's row."""
    texts = list(dict.fromkeys(cells))
    orders = ORDERS if order == "auto" else (order,)
    readings = {name: _read_until_failure(texts, name) for name in orders[:1]}
    if len(orders) > 1 and any(map(_depends_on_order, texts)):
        readings |= {name: _read_until_failure(texts, name) for name in orders[1:]}
    complete = {name: days for name, days in readings.items() if len(days) == len(texts)}
    if not complete:
        best = max(readings, key=lambda name: len(readings[name]))
        text = texts[len(readings[best])]
        problem = "is not a date. Write it like 2024-01-31"
        if re.search(r"[^\W\d]{3}", text):
            problem += ", or with an English name for the month"
        if is_written_date(text):
            source = "the rows above" if order == "auto" else "env.date_order"
            problem = f"does not fit the order {best} of {source}. Write all dates in one order"
        raise UsageError(f"{where(cells.index(text))}: {text!r} {problem}.")

    # 31/01/24 is also a valid year-first date, but daily rows read that way leap about by years.
    if "ymd" in complete and _distance(complete["ymd"]) > min(map(_distance, complete.values())):
        del complete["ymd"]
    (name, days), *others = complete.items()
    for other_name, other_days in others:
        for text, day, other in zip(texts, days, other_days, strict=True):
            if day != other:
                raise UsageError(
                    f"{where(cells.index(text))}: the date {text!r} is ambiguous, and no other row "
                    f"settles it. Set env.date_order={name} for {day:%d %B %Y}, "
                    f"or env.date_order={other_name} for {other:%d %B %Y}."
                )
    numbers = {text: (day - _UNIX_EPOCH).days for text, day in zip(texts, days, strict=True)}
    return np.array([numbers[cell] for cell in cells], dtype=np.int64).astype("datetime64[D]")


def _read_until_failure(texts: Sequence[str], order: str) -> list[datetime.date]:
    days = []
    for text in texts:
        if (day := _read(text, order)) is None:
            break
        days.append(day)
    return days


def _distance(days: Sequence[datetime.date]) -> int:
    return int(np.abs(np.diff([day.toordinal() for day in days])).sum())


def _bare(text: str) -> str:
    """Without the apostrophe that marks text in a spreadsheet."""
    return unicodedata.normalize("NFKC", text).strip().strip("'")


def _depends_on_order(text: str) -> bool:
    match = _THREE_NUMBERS.fullmatch(_bare(text))
    return match is not None and len(match[1]) <= 2


def _read(text: str, order: str) -> datetime.date | None:
    text = _bare(text)
    with contextlib.suppress(ValueError, OverflowError):
        # dateutil would swap a day and a month that do not fit the order, so it gets only what has no doubt.
        if match := _THREE_NUMBERS.fullmatch(text):
            parts = dict(zip("ymd" if len(match[1]) > 2 else order, match.groups(), strict=True))
            if len(parts["y"]) in (2, 4):
                return datetime.date(_CALENDAR.convertyear(int(parts["y"])), int(parts["m"]), int(parts["d"]))
        elif match := _PLAIN_NUMBER.fullmatch(text):
            return _from_digits(match[1])
        elif _SHORT_ISO.fullmatch(text) or any(map(_CALENDAR.month, re.findall(r"[^\W\d]+", text))):
            moment = parser.parse(text, _CALENDAR, default=_NO_YEAR, ignoretz=True, yearfirst=order == "ymd")
            return moment.date() if moment.year != _NO_YEAR.year else None
    return None


def _from_digits(digits: str) -> datetime.date | None:
    """A spreadsheet serial, YYYYMMDD, or Unix time in seconds or milliseconds."""
    if len(digits) == 5:
        return _SPREADSHEET_EPOCH + datetime.timedelta(days=int(digits))
    if len(digits) == 8:
        return datetime.date(int(digits[:4]), int(digits[4:6]), int(digits[6:]))
    if len(digits) in (9, 10, 12, 13):
        per_day = 86_400 if len(digits) <= 10 else 86_400_000
        return _UNIX_EPOCH + datetime.timedelta(days=int(digits) // per_day)
    return None
