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
_TIME = re.compile(r"(?:(?:,?\s+|T)\d{1,2}:\d\d|(?<=\d)T\d{4}).*$")
_TIME_BEFORE_YEAR = re.compile(r"(?<=[A-Za-z]{3} )( ?\d{1,2}) \d\d:\d\d:\d\d(?: [A-Z]{3,4})?(?= \d{4}$)")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]*\s+", re.IGNORECASE)
_THREE_NUMBERS = re.compile(r"(\d{1,4})\s*[-/.年\s]\s*(\d{1,2})\s*[-/.月\s]\s*(\d{1,4})[.日]?")
_YEAR_MONTH = re.compile(r"(\d{4})[-/](\d\d)")
_PLAIN_NUMBER = re.compile(r"(\d+)(?:[.,]\d+)?")
_SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)
_UNIX_EPOCH = datetime.date(1970, 1, 1)


class _MonthNames(parser.parserinfo):
    """English, German, French, Spanish, Italian, Dutch and Portuguese month names."""

    MONTHS = [  # noqa: RUF012
        tuple(names.split())
        for names in (
            "jan january januar jän janv janvier ene enero gen gennaio januari janeiro",
            "feb february februar févr février febrero febbraio februari fev fevereiro",
            "mar march mär märz mrz mars marzo mrt maart março",
            "apr april avr avril abr abril aprile",
            "may mai mayo mag maggio mei maio",
            "jun june juni juin junio giu giugno junho",
            "jul july juli juil juillet julio lug luglio julho",
            "aug august août ago agosto augustus",
            "sep sept september septembre septiembre set settembre setembro",
            "oct october okt oktober octobre octubre ott ottobre out outubro",
            "nov november novembre noviembre novembro",
            "dec december dez dezember déc décembre dic diciembre dicembre dezembro",
        )
    ]
    JUMP = [*parser.parserinfo.JUMP, "de"]  # noqa: RUF012


_MONTH_NAMES = _MonthNames()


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


def _without_time(text: str) -> str:
    """Also without a weekday, or the apostrophe that marks text in a spreadsheet."""
    text = _WEEKDAY.sub("", unicodedata.normalize("NFKC", text).strip().strip("'"))
    return _TIME.sub("", _TIME_BEFORE_YEAR.sub(r"\1", text))


def _depends_on_order(text: str) -> bool:
    match = _THREE_NUMBERS.fullmatch(_without_time(text))
    return match is not None and len(match[1]) <= 2


def _read(text: str, order: str) -> datetime.date | None:
    text = _without_time(text)
    with contextlib.suppress(ValueError, OverflowError):
        if match := _THREE_NUMBERS.fullmatch(text):
            parts = dict(zip("ymd" if len(match[1]) > 2 else order, match.groups(), strict=True))
            if len(parts["y"]) not in (2, 4):
                return None
            return datetime.date(_full_year(int(parts["y"])), int(parts["m"]), int(parts["d"]))
        if match := _YEAR_MONTH.fullmatch(text):
            return datetime.date(int(match[1]), int(match[2]), 1)
        if match := _PLAIN_NUMBER.fullmatch(text):
            return _from_digits(match[1])
        return _from_month_name(text, order)
    return None


def _full_year(year: int) -> int:
    """Prices lie in the past, so a two-digit year is the latest one that is not in the future."""
    latest = datetime.date.today().year + 1
    return year if year >= 100 else latest - (latest - year) % 100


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


def _from_month_name(text: str, order: str) -> datetime.date | None:
    words, numbers = re.findall(r"[^\W\d]+", text), re.findall(r"\d+", text)
    months = [month for word in words if (month := _MONTH_NAMES.month(word))]
    known = (_MONTH_NAMES.month(w) or _MONTH_NAMES.jump(w) or _MONTH_NAMES.weekday(w) is not None for w in words)
    if len(months) != 1 or not all(known):
        return None
    if len(numbers) == 1 and len(numbers[0]) == 4:
        numbers = ["1", *numbers]
    if len(numbers) != 2:
        return None
    year_first = len(numbers[0]) == 4 or (order == "ymd" and len(numbers[1]) != 4)
    day, year = reversed(numbers) if year_first else numbers
    return datetime.date(_full_year(int(year)), months[0], int(day))
