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
        if isinstance(row, dict) and "step" in row:
            rows.append(row)
    return rows


class MetricsFile:
    def __init__(self, path: Path, last_step: int) -> None:
        """Rows after `last_step` are dropped: a resumed run is about to write them again."""
        kept = [json.dumps(row) + "\n" for row in read_metrics(path) if row["step"] <= last_step]
        write_atomically(path, "".join(kept).encode())
        self._file = path.open("ab", buffering=0)

    def write(self, row: Mapping[str, float]) -> None:
        finite = {name: value for name, value in row.items() if math.isfinite(value)}
        self._file.write(json.dumps(finite).encode() + b"\n")

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
