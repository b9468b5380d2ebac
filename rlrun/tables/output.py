"""Users' text on its way out: no cell runs as a formula, and no name steers a terminal."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

# Spreadsheets run a cell that starts like this as a formula. Leading apostrophes count too, so that
# adding one can always be undone.
_FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r\n])")
# Control characters, line separators, bidirectional overrides and the surrogates of undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line of text with its control characters spelled out, as in `\\x1b`, since a terminal would obey them."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def inert(text: str) -> str:
    """The text with a leading apostrophe, if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> Path:
    """Write a CSV file that is safe to open in a spreadsheet. Give numbers as numbers, since text is made `inert`."""
    table = io.StringIO()
    csv.writer(table).writerow(map(inert, header))
    # Quotes keep a cell whole in a spreadsheet that splits at semicolons.
    csv.writer(table, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    text = table.getvalue()
    # Excel reads UTF-8 only after a byte-order mark.
    path.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig", errors="backslashreplace"))
    return path
