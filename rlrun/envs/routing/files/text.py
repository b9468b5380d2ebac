"""What the routing readers share: limits, and TSPLIB's plain numbers with errors that name their line."""

import math
from collections.abc import Iterator
from pathlib import Path

from rlrun.envs.routing.instance import MAX_MAGNITUDE, MAX_NODES
from rlrun.errors import UsageError
from rlrun.tables import bad_file, read_text, split_lines

MAX_BYTES = 400_000_000
"""Room for a full matrix of MAX_NODES nodes."""


def too_large(path: Path, count: str, line: int | None = None) -> UsageError:
    """The error for a file with more than MAX_NODES nodes."""
    return bad_file(path, f"{count} nodes; the limit is {MAX_NODES:,}. Try a solver such as LKH.", line)


def quoted(text: str) -> str:
    """The text in quotes, cut to fit a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def read_file(path: Path) -> str:
    """A routing file's text, with plain minus signs."""
    return read_text(path, "Give a TSPLIB, CVRPLIB or CSV file.", MAX_BYTES).replace("\x1a", "").replace("\u2212", "-")


def read_lines(path: Path) -> Iterator[str]:
    """A routing file's lines."""
    return lines_of(read_file(path))


def lines_of(text: str) -> Iterator[str]:
    """The lines, each ending in a plain newline."""
    return split_lines(text.replace("\r\n", "\n").replace("\r", "\n"))


def to_float(text: str) -> float | None:
    """The number in a TSPLIB word, or None."""
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def number(text: str, what: str, path: Path, line: int) -> float:
    """The finite number in `text`, which an error calls `what`."""
    return checked(to_float(text), text, what, path, line)


def checked(value: float | None, text: str, what: str, path: Path, line: int) -> float:
    """`value`, which was read from `text`, if it is a number within the limit."""
    if value is None or not math.isfinite(value):
        raise bad_file(path, f"{what} must be a finite number, not {quoted(text)}.", line)
    if abs(value) > MAX_MAGNITUDE:
        raise bad_file(path, f"{what} is {text}, beyond the limit of {MAX_MAGNITUDE:g}. Rescale it.", line)
    return value


def whole_number(text: str, what: str, path: Path, line: int) -> int:
    """The integer in `text`, which an error calls `what`."""
    value = number(text, what, path, line)
    if not value.is_integer():
        raise bad_file(path, f"{what} must be a whole number, not {quoted(text)}.", line)
    return int(value)
