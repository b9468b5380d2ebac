"""Finds constraints that the solver would ignore, in the columns and keys of a file that it does not read.

A route that breaks an unread constraint looks as good as any other, so only what is evidently a description
is left out unasked.
"""

import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from rlrun.errors import UsageError
from rlrun.tables import HEADER_SEARCH_ROWS, Row, Table, bad_file, cell_at, column_at, is_number, to_number

SUPPORTED = "Only TSP, asymmetric TSP and capacitated VRP with one depot are supported."
ALL_UNUSED = "*"  # among the names to ignore: whatever is not read

_CONSTRAINT_TITLE = re.compile(
    r"\b(window|tw|ready|due|deadline|earliest|latest|open|opening|close|closing|time(?! zone)|hour|slot|shift|day"
    r"|weekday|service|duration|prio|priority|urgent|vehicle|truck|van|driver|fleet|skill|pickup|dropoff|precedence"
    r"|predecessor|before|after)s?\b"
)
_DESCRIPTIVE_TITLE = re.compile(
    r"\b(phone|telephone|telefon|tel|mobile|fax|zip|zipcode|postcode|postal|plz|postleitzahl|address|street|population|pop"
    r"|inhabitants|elevation|altitude|year|rating|unnamed|version|best known|optimum|optimal|bound|seed)\b"
    r"|\b(id|no|nr|number|code|index)$"
)
_CLOCK_TIME = re.compile(
    r"(?<![\d:])([01]?\d|2[0-4])(:[0-5]\d(?!\d)|h[0-5]\d\b|([.,][0-5]\d)? ?([ap]\.?m|uhr|o'clock)\b)", re.I
)
_PART_OF_DAY = re.compile(
    r"(early |late |before |after |by |until )?(morning|noon|midday|lunch|afternoon|evening|night)s?"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)days?|PT(\d+[HMS])+",
    re.I,
)
_QUANTITY = re.compile(r"[-+\[(<>=≤≥$€£ ]*(\d[\d\W]*([^\W\d]{1,7}\W*)?){1,2}")  # 15, 10 min, 8-12, [480, 600]
_STOP_KIND = re.compile(r"pick[- ]?up|drop[- ]?off|delivery|linehaul|backhaul|optional|required", re.I)
# One of these alone may be a name or a code, so a column must have nothing else.
_SHORT_TIMES = {"am", "pm", "a.m.", "p.m.", "mon", "tue", "wed", "thu", "fri", "sat", "sun"}
_FLAGS = {"yes", "no", "y", "n", "true", "false", "x", ""}
_STATED_LIMIT = re.compile(r"\b(vehicles|trucks|vans|drivers|fleet|max(imum)?)(\b|_)[^\d:=,]*[:=,][\s,]*\d", re.I)
_LONGEST_QUANTITY = 30
_SECONDS_OF_DAY = range(86_401)
_UNIX_SECONDS = range(10**9, 2**31)


class UnreadConstraints(UsageError):
    """A file's columns or keys that may be constraints. `without_fix` is the message up to how to ignore `names`."""

    def __init__(self, path: Path, reason: str, names: Collection[str], line: int | None = None) -> None:
        them = "it" if len(names) == 1 else "them"
        choice = f"If the routes need not obey {them}, delete {them}, or"
        self.names = list(names)
        self.without_fix = str(bad_file(path, f"{reason} {SUPPORTED} {choice}", line))
        super().__init__(f"{self.without_fix} give solve --ignore={shlex.quote(','.join(names))}")


def names_constraint(title: str) -> bool:
    """Whether a title such as `service_min` or `DueDate` names a constraint."""
    return _CONSTRAINT_TITLE.search(_words(title)) is not None


def holds_times(cells: Sequence[str]) -> bool:
    """Whether most cells begin with a time of day, as names of places do not."""
    return 2 * sum(bool(_CLOCK_TIME.match(cell)) for cell in cells) > sum(map(bool, cells))


def constraint_in(title: str, cells: Sequence[str], stops: Sequence[str] = ()) -> str | None:
    """What makes a column look like a constraint, or None for a description. `stops` has each row's name."""
    filled = [cell for cell in cells if cell.casefold() not in ("", "-", "nan", "n/a", "none", "null")]
    distinct = {cell.casefold() for cell in filled}
    if all(to_number(cell) == 0 for cell in distinct):
        return None
    if distinct <= _SHORT_TIMES or any(_CLOCK_TIME.search(cell) or _PART_OF_DAY.fullmatch(cell) for cell in distinct):
        return "times"
    if names_constraint(title):
        return "by its name"
    if _DESCRIPTIVE_TITLE.search(_words(title)) or _are_identifiers(cells):
        return None
    quantities = sum(len(cell) <= _LONGEST_QUANTITY and bool(_QUANTITY.fullmatch(cell)) for cell in filled)
    if 2 * quantities >= len(filled):
        return "numbers"
    names = set(stops)
    references = sum(cell != own and cell in names for cell, own in zip(cells, stops, strict=False) if cell)
    if 2 * references > len(filled):
        return "names of other stops"
    if sum(cell.casefold() == "depot" for cell in filled) > 1:
        return "several depots"
    if len({cell.casefold() for cell in cells} - {"depot"}) > 1:
        if distinct <= _FLAGS:
            return "yes or no"
        if sum(bool(_STOP_KIND.fullmatch(cell)) for cell in distinct) > 1:
            return "kinds of stop"
    return None


def check_unused_columns(
    table: Table, titles: Sequence[str], rows: Sequence[Row], used: Collection[int | None], stops: Sequence[str] = ()
) -> tuple[str, ...]:
    """Refuse the columns beyond `used` that look like constraints, and return a note on the others."""
    _check_title_rows(table, rows[0][0])
    suspects: dict[str, str] = {}
    descriptions = []
    for place in range(max(len(cells) for _, cells in rows)):
        if place in used:
            continue
        title = cell_at(titles, place)
        if reason := constraint_in(title, column_at(rows, place), stops):
            argument = title if title and "," not in title and title.isprintable() else str(place + 1)
            suspects[argument] = f"{title or f'column {place + 1}'} ({reason})"
        elif title:
            descriptions.append(title)
    if suspects:
        listed = ", ".join(suspects.values())
        raise UnreadConstraints(table.path, f"the routes would ignore what may be constraints: {listed}.", suspects)
    return (f"These columns are not used: {', '.join(descriptions)}.",) if descriptions else ()


def without_columns(table: Table, names: Sequence[str]) -> tuple[Table, tuple[str, ...]]:
    """The table with these columns emptied, and the names that it had. A name is a title, or a place from 1."""
    if not names or not table.rows:
        return table, ()
    wanted = {name.casefold() for name in names}
    head = [[cell.casefold() for cell in cells] for _, cells in table.rows[:HEADER_SEARCH_ROWS]]
    titles = max(head, key=lambda cells: (sum(cell in wanted and not is_number(cell) for cell in cells), len(cells)))
    places: set[int] = set()
    found = []
    for name in names:
        if name.isdecimal():
            matches = {int(name) - 1} & set(range(len(titles)))
        else:
            matches = {place for place, title in enumerate(titles) if title == name.casefold()}
        if matches:
            places |= matches
            found.append(name)
    # An empty first cell has a meaning in a matrix, so leading columns are cut off.
    first = next(place for place in range(len(titles) + 1) if place not in places)
    rows = [
        (line, ["" if place in places else cell for place, cell in enumerate(cells)][first:])
        for line, cells in table.rows
    ]
    return Table(table.path, table.delimiter, [row for row in rows if any(row[1])]), tuple(found)


def _check_title_rows(table: Table, first_line: int) -> None:
    """Refuse a limit such as `Vehicles: 3` that stands above the table."""
    for line, cells in table.rows:
        if line >= first_line:
            return
        if match := _STATED_LIMIT.search(",".join(cells)):
            reason = f"the routes would ignore this limit on {match[1]!r}. {SUPPORTED} If they may, delete the line."
            raise bad_file(table.path, reason, line)


def _words(title: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", title)).lower()


def _are_identifiers(cells: Sequence[str]) -> bool:
    """Row numbers, or long codes of one width such as postcodes, unless they may be times in seconds."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    values = [int(cell) for cell in cells]
    if values[0] <= 1 and values == list(range(values[0], values[0] + len(values))):
        return True
    could_be_times = any(all(value in span for value in values) for span in (_SECONDS_OF_DAY, _UNIX_SECONDS))
    if could_be_times and not any(cell.startswith("0") for cell in cells):
        return False
    width = len(cells[0])
    return width >= 5 and all(len(cell) == width for cell in cells) and any(value % 10 for value in values)
