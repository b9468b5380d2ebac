"""What the readers share: decoding a file, and numbers with errors that name their line."""

import io
import math
from collections.abc import Iterator
from pathlib import Path

from rlrun.domains.routing.instance import MAX_MAGNITUDE, MAX_NODES
from rlrun.envs.text_files import encoding_of, open_bytes
from rlrun.errors import UsageError

MAX_BYTES = 400_000_000
"""Room for a full matrix of MAX_NODES nodes."""


def bad_file(path: Path, reason: str, line: int | None = None) -> UsageError:
    return UsageError(f"{path}{f', line {line}' if line else ''}: {reason}")


def too_large(path: Path, count: str, line: int | None = None) -> UsageError:
    return bad_file(path, f"{count} nodes; the limit is {MAX_NODES:,}. Try a solver such as LKH.", line)


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


def read_lines(path: Path) -> Iterator[str]:
    """Lines one at a time, so that an oversized problem is refused before it is read."""
    with open_bytes(path) as raw:
        encoding = encoding_of(path, raw.read(65536), "Give a TSPLIB, CVRPLIB or CSV file.")
        raw.seek(0)
        left = MAX_BYTES
        with io.TextIOWrapper(raw, encoding, errors="replace") as file:
            while line := file.readline(left + 1):
                left -= len(line)
                if left < 0:
                    raise bad_file(path, f"it is larger than the limit of {MAX_BYTES // 10**6} MB.")
                yield line.replace("\x1a", "").replace("\u2212", "-")


def to_float(text: str) -> float | None:
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def number(text: str, what: str, path: Path, line: int) -> float:
    value = to_float(text)
    if value is None or not math.isfinite(value):
        raise bad_file(path, f"{what} must be a finite number, not {quoted(text)}.", line)
    if abs(value) > MAX_MAGNITUDE:
        raise bad_file(path, f"{what} is {text}, beyond the limit of {MAX_MAGNITUDE:g}. Rescale it.", line)
    return value


def whole_number(text: str, what: str, path: Path, line: int) -> int:
    value = number(text, what, path, line)
    if not value.is_integer():
        raise bad_file(path, f"{what} must be a whole number, not {quoted(text)}.", line)
    return int(value)
