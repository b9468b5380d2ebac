"""Results that hold users' text, for spreadsheets and for programs."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from rlrun.tables import write_csv


def write_sheet(rows: Sequence[Mapping[str, str | float]], path: Path) -> Path:
    """Write a CSV file for spreadsheets, and beside it a .jsonl file with the exact text, for programs."""
    path.with_suffix(".jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    rounded = ([cell if isinstance(cell, str) else float(f"{cell:.9g}") for cell in row.values()] for row in rows)
    return write_csv(path, list(rows[0]), rounded)
