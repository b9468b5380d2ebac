"""Tables of users' text, written so that no cell can run as a formula."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

# Spreadsheets run a cell that starts like this as a formula. Leading apostrophes count too, so that
# adding one can always be undone.
FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r\n])")


def inert(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text


def write_sheet(rows: Sequence[Mapping[str, str | float]], path: Path) -> Path:
    """Write a CSV file for spreadsheets, and beside it a .jsonl file with the exact text, for programs."""
    path.with_suffix(".jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    table = io.StringIO()
    table.write(",".join(rows[0]) + "\r\n")
    csv.writer(table, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [inert(cell) if isinstance(cell, str) else float(f"{cell:.9g}") for cell in row.values()] for row in rows
    )
    text = table.getvalue()
    # Excel reads UTF-8 only after a byte-order mark.
    path.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig", errors="backslashreplace"))
    return path
