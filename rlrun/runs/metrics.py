"""metrics.jsonl: one JSON object a line, at rising steps."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

from rlrun.runs.files import write_atomically


def read_metrics(path: Path) -> list[dict[str, float]]:
    """The rows, without a last one that a crash cut short."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            row = json.loads(line)
        except ValueError:
            continue
        if isinstance(row, dict) and isinstance(row.get("step"), int | float):
            rows.append(row)
    return rows


class MetricsFile:
    """The open metrics.jsonl of a run that goes on from `last_step`."""

    def __init__(self, path: Path, last_step: int) -> None:
        """Later rows are dropped, since the run is about to write them again, and so are damaged ones."""
        lines = len(path.read_bytes().splitlines()) if path.exists() else 0
        kept = [json.dumps(row) + "\n" for row in read_metrics(path) if row["step"] <= last_step]
        self.dropped = lines - len(kept)
        self.missing = last_step > 0 and not kept
        write_atomically(path, "".join(kept).encode())
        self._path = path
        self._file = path.open("a+b", buffering=0)

    def write(self, row: Mapping[str, float]) -> None:
        """Append a row, without its values that are not finite."""
        finite = {name: value for name, value in row.items() if math.isfinite(value)}
        self._file.write(json.dumps(finite).encode() + b"\n")

    def sync(self) -> None:
        """Put the rows on the disk, and the file back if it was deleted."""
        os.fsync(self._file.fileno())
        # If the file was deleted or replaced, as by an editor, the rows would go on into one that has no name.
        if not self._path.exists() or not os.path.samestat(self._path.stat(), os.fstat(self._file.fileno())):
            self._file.seek(0)
            write_atomically(self._path, self._file.read())
            self._file.close()
            self._file = self._path.open("a+b", buffering=0)

    def close(self) -> None:
        """Close the file."""
        self._file.close()
